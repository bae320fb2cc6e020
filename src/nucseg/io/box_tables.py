"""Tables of boxes and points: nucseg's own, and ImageJ's Results."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.shapes import Shape, create_box_ring
from nucseg.io.calibration import PIXEL_UNITS, Calibration, get_unit_scale
from nucseg.io.table_reader import TextTable, normalize_column_name
from nucseg.io.tables import write_table

_RESULTS = ("bx", "by", "width", "height")
_SIZE_LAYOUTS = (
    _RESULTS,
    ("x", "y", "width", "height"),
    ("x", "y", "w", "h"),
    ("box_x", "box_y", "box_width", "box_height"),
)
_CORNER_LAYOUTS = (("x1", "y1", "x2", "y2"), ("x0", "y0", "x1", "y1"), ("xmin", "ymin", "xmax", "ymax"))
_POINTS = ("x", "y")
_SIZE_COLUMNS = {"width", "height", "w", "h", "bx", "by", "area"}
_CLASS_COLUMNS = ("class", "classification", "class_name", "category")
_IMAGE_COLUMNS = ("image", "file", "filename", "file_name", "path")
_STATISTICS = ("mean", "sd", "min", "max", "total")
_ROUNDING_TOLERANCE = 0.00051  # ImageJ writes 3 decimals
_MIN_LIKELIHOOD_RATIO = 1000


@dataclass(frozen=True)
class TableBoxes:
    """One image's rows, in the table's units.

    Attributes
    ----------
    values : ndarray, shape (n, 4)
        x, y, width and height.
    scales : ndarray, shape (n, 4)
        Micrometres in each value's unit; 0 for pixels, and NaN where ImageJ did not state it.
    attributes : list of Shape
        The kind, class, plane and time of each row, without coordinates.
    """

    path: Path
    lines: list[int]
    values: np.ndarray
    scales: np.ndarray
    has_corners: bool
    attributes: list[Shape]

    def to_shapes(self, calibration: Calibration) -> list[Shape]:
        """Return each row as a shape in pixel coordinates."""
        return [
            replace(shape, rings=[box[None, :2] if shape.kind == "point" else create_box_ring(*box)])
            for shape, box in zip(self.attributes, self.to_pixels(calibration), strict=True)
        ]

    def to_pixels(self, calibration: Calibration) -> np.ndarray:
        """Return x, y, width and height in pixels."""
        pixel_sizes = np.array([calibration.x, calibration.y] * 2, float)
        if np.isnan(self.scales).all():
            return self._infer_unit_and_convert(pixel_sizes)
        physical = self.scales > 0
        if physical.any() and calibration.pixel_size is None:
            raise NucsegError(
                t"{self.path.name}: its boxes are in micrometres, but the image has no pixel size: "
                t"give {Parameter('pixel_size')}"
            )
        boxes = np.where(physical, np.round(self.values * self.scales / pixel_sizes, 6), self.values)
        if self.has_corners:
            boxes[:, 2:] -= boxes[:, :2]
        return boxes

    def _infer_unit_and_convert(self, pixel_sizes: np.ndarray) -> np.ndarray:
        """ImageJ's bounds are whole pixels, so the grid that the values lie on determines their unit."""
        is_integer = np.array_equal(self.values, np.rint(self.values))
        if np.isnan(pixel_sizes).any():
            if is_integer:
                return self.values
            raise NucsegError(
                t"{self.path.name}: its boxes are not whole pixels, and the image has no pixel size: "
                t"give {Parameter('pixel_size')}, or rename the BX column to BX_px"
            )
        converted = self.values / pixel_sizes
        on_grid = np.abs(converted - np.rint(converted)) * pixel_sizes <= _ROUNDING_TOLERANCE + 1e-6 * np.abs(
            self.values
        )
        if not is_integer:
            return np.where(on_grid, np.rint(converted), converted)
        if not on_grid.all() or np.allclose(pixel_sizes, 1):
            return self.values
        # The values lie on both grids. By chance that happens only to the finer one, unless there are very few.
        if abs(np.log(pixel_sizes).mean()) * np.count_nonzero(np.unique(self.values)) < np.log(_MIN_LIKELIHOOD_RATIO):
            raise NucsegError(
                f"{self.path.name}: its boxes may be in pixels or micrometres: rename the BX column to BX_px or BX_um"
            )
        return self.values if pixel_sizes.mean() < 1 else np.rint(converted)


def is_box_or_point_header(keys: list[str]) -> bool:
    return _find_layout(keys) is not None


def group_rows_by_image(table: TextTable) -> dict[str, TableBoxes]:
    """Return the rows of each image that the table names; under "" if it names none."""
    layout = _find_layout(table.keys)
    assert layout is not None
    names, units = zip(*map(_split_unit, table.keys), strict=True)
    if duplicates := [name for name in layout if names.count(name) > 1]:
        raise NucsegError(f"{table.path.name}: there are two columns called {duplicates[0]}")
    columns = [names.index(name) for name in layout]
    stated = [units[column] for column in columns if units[column] is not None]
    default_scale = stated[0] if stated else np.nan if layout == _RESULTS else 0
    image_column = table.find_column(*_IMAGE_COLUMNS, *["label"] * (layout == _RESULTS))
    class_column, plane_column = table.find_column(*_CLASS_COLUMNS), table.find_column("slice", "plane", "z")
    time_column = table.find_column("time", "frame")

    def parse_index(line: int, cells: list[str], column: int | None) -> int | None:
        """z is a coordinate, from 0. The other columns count from 1."""
        if column is None or not cells[column]:
            return None
        return round(table.parse_number(line, table.keys[column], cells[column])) - (table.keys[column] != "z")

    grouped: dict[str, list[tuple[int, list[tuple[float, float]], Shape]]] = {}
    for line, cells in table.rows:
        if any(cell.lower() in _STATISTICS for index, cell in enumerate(cells[:2]) if index != class_column):
            continue  # from ImageJ's Summarize, or a spreadsheet
        name = "" if image_column is None else cells[image_column]
        if image_column is not None and table.keys[image_column] == "label":
            name = name.partition(":")[0]  # The title precedes the names of the ROI and the slice.
        is_point = layout not in _CORNER_LAYOUTS and not any(cells[column] for column in columns[2:])
        row = [
            _parse_length(table, line, cells, column, default_scale if units[column] is None else units[column])
            for column in columns[: 2 if is_point else 4]
        ]
        shape = Shape(
            "point" if is_point else "box",
            [],
            class_name="" if class_column is None else cells[class_column],
            plane=parse_index(line, cells, plane_column),
            time=parse_index(line, cells, time_column),
        )
        grouped.setdefault(name, []).append((line, row + [(0, row[0][1])] * (4 - len(row)), shape))
    if not grouped:
        raise NucsegError(f"{table.path.name}: the table holds no boxes")
    if "" in grouped and len(grouped) > 1:
        raise NucsegError(f"{table.path.name}, line {grouped[''][0][0]}: the image is not named")
    result = {}
    for name, rows in grouped.items():
        lines, lengths, shapes = zip(*rows, strict=True)
        values, scales = np.moveaxis(np.array(lengths), -1, 0)
        result[name] = TableBoxes(table.path, list(lines), values, scales, layout in _CORNER_LAYOUTS, list(shapes))
    return result


def write_boxes(path: str | os.PathLike[str], boxes: Mapping[str | os.PathLike[str], ArrayLike]) -> None:
    """Write each image's (n, 4) boxes of x, y, width and height in pixels, with its path relative to the table."""
    rows = {image: np.asarray(values, float).reshape(-1, 4).tolist() for image, values in boxes.items()}
    _write_rows(path, {image: [(row, Shape("box", [])) for row in own] for image, own in rows.items()})


def write_annotations(path: str | os.PathLike[str], shapes: Mapping[str | os.PathLike[str], Sequence[Shape]]) -> None:
    """Write each image's shapes as the table that `read_annotations` reads. An outline becomes its bounding box."""
    _write_rows(path, {image: [(shape.box.tolist(), shape) for shape in own] for image, own in shapes.items()})


def _write_rows(
    path: str | os.PathLike[str], rows: Mapping[str | os.PathLike[str], list[tuple[list[float], Shape]]]
) -> None:
    directory = Path(path).parent.resolve()
    names = []
    for image, own in rows.items():
        absolute = Path(image).parent.resolve() / Path(image).name
        relative = Path(os.path.relpath(absolute, directory)) if absolute.anchor == directory.anchor else absolute
        # "./" avoids the apostrophe that would escape a name that starts like a formula.
        names += [re.sub(r"^(?=[\s=+@#-])", "./", relative.as_posix())] * len(own)
    shapes = [shape for own in rows.values() for _, shape in own]
    boxes = np.array([box for own in rows.values() for box, _ in own], float).reshape(-1, 4)
    boxes[[shape.kind == "point" for shape in shapes], 2:] = np.nan
    optional = {
        "class": [shape.class_name for shape in shapes],
        "plane": ["" if shape.plane is None else str(shape.plane + 1) for shape in shapes],
        "time": ["" if shape.time is None else str(shape.time + 1) for shape in shapes],
    }
    columns = {"image": names, **dict(zip(("x", "y", "width", "height"), boxes.T, strict=True))}
    write_table(path, columns | {name: cells for name, cells in optional.items() if any(cells)})


def _find_layout(keys: list[str]) -> tuple[str, ...] | None:
    names = {_split_unit(key)[0] for key in keys}
    layout = next((layout for layout in (*_SIZE_LAYOUTS, *_CORNER_LAYOUTS) if names >= set(layout)), None)
    # In a Results table, whose first column has no name, X and Y are the centroid in an unstated unit.
    if layout is None and names >= set(_POINTS) and keys[0] and not names & _SIZE_COLUMNS:
        return _POINTS
    return None if layout == _SIZE_LAYOUTS[1] and names & {"bx", "by"} else layout


def _split_unit(key: str) -> tuple[str, float | None]:
    name, _, unit = key.rpartition("_")
    scale = _get_scale(unit)
    return (name, scale) if name and scale is not None else (key, None)


def _get_scale(unit: str) -> float | None:
    return 0.0 if unit in PIXEL_UNITS else get_unit_scale(unit)


def _parse_length(table: TextTable, line: int, cells: list[str], column: int, scale: float) -> tuple[float, float]:
    """Parse a cell. Return its number, and the scale of its own unit if it has one, or else `scale`."""
    cell = cells[column]
    match = re.fullmatch(r"(.*\d)\s*([^\d\s.,\"]+)", cell)
    cell_scale = _get_scale(normalize_column_name(match[2]) or "?") if match else None
    if match and cell_scale is not None:
        cell, scale = match[1], cell_scale
    return table.parse_number(line, table.keys[column], cell), scale
