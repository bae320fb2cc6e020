"""Read the shapes of any annotation file, without opening the image that they were drawn on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.core.outlines import trace_outlines
from nucseg.core.shapes import Shape
from nucseg.io.box_tables import TableBoxes, group_rows_by_image, is_box_or_point_header
from nucseg.io.calibration import Calibration
from nucseg.io.imagej_shapes import read_roi_file, read_tiff_overlay
from nucseg.io.label_images import read_labels, validate_labels
from nucseg.io.napari_tables import VERTEX_LIMIT, is_napari_header, parse_napari_shapes
from nucseg.io.opening import is_image
from nucseg.io.qupath_shapes import read_geojson_shapes
from nucseg.io.shapes import SHAPE_LIMIT, check_coordinates
from nucseg.io.table_reader import read_table


@dataclass(frozen=True)
class ShapeSource:
    """The shapes that the file at `path` has for one image. `label_shape` is set if the file is a label image."""

    path: Path
    content: list[Shape] | TableBoxes
    label_shape: tuple[int, ...] | None = None

    def to_shapes(self, image_shape: tuple[int, ...], calibration: Calibration, image_name: str) -> list[Shape]:
        """Return the shapes in pixels. Raise if one is empty or outside an image of `image_shape` (Y, X)."""
        if self.label_shape and self.label_shape[-2:] != image_shape:
            raise NucsegError(
                f"{self.path.name}: its shape {self.label_shape} is not that of {image_name}, {image_shape}"
            )
        shapes = self.content.to_shapes(calibration) if isinstance(self.content, TableBoxes) else self.content
        check_coordinates(shapes, self.path)
        height, width = image_shape
        for index, shape in enumerate(shapes):
            if not shape.rings:
                continue
            x, y, box_width, box_height = shape.box.tolist()
            if shape.is_area and not (box_width and box_height):
                problem = "has no area"
            elif x >= width or y >= height or min(x + box_width, y + box_height) < (1e-9 if shape.is_area else 0):
                problem = f"lies outside {image_name}, which is {width} x {height} px"
            else:
                continue
            line = f", line {self.content.lines[index]}" if isinstance(self.content, TableBoxes) else ""
            bounds = f"x={x:g}, y={y:g}" + f", {box_width:g} x {box_height:g}" * shape.is_area
            raise NucsegError(f"{self.path.name}{line}: {shape.kind} {index + 1} ({bounds}) {problem}")
        return shapes


def read_drawn_shapes(path: Path, for_training: bool) -> list[Shape] | None:
    """Read ImageJ ROIs, GeoJSON, a TIFF overlay or a napari table. Return None for any other file."""
    if path.suffix.lower() in (".roi", ".zip"):
        return read_roi_file(path, for_training)
    if path.suffix.lower() in (".geojson", ".json"):
        return read_geojson_shapes(path, for_training)
    if is_image(path):
        return read_tiff_overlay(path) or None
    table = read_table(path, is_napari_header, VERTEX_LIMIT)
    return parse_napari_shapes(table) if table else None


def read_shape_sources(path: Path) -> dict[str, ShapeSource]:
    """Read training annotations, by the name of their image, which is empty if the file gives none."""
    if (shapes := read_drawn_shapes(path, for_training=True)) is not None:
        return {path.name if is_image(path) else "": ShapeSource(path, shapes)}
    if is_image(path):
        labels = validate_labels(read_labels(path))
        return {"": ShapeSource(path, _trace_labels(labels, path), labels.shape)}
    table = read_table(path, is_box_or_point_header, SHAPE_LIMIT)
    if table is None:
        raise NucsegError(
            f"{path.name}: no line names the columns x, y, width and height "
            '(for an ImageJ table, tick "Bounding rectangle" in Set Measurements)'
        )
    return {name: ShapeSource(path, rows) for name, rows in group_rows_by_image(table).items()}


def select_shape_source(sources: dict[str, ShapeSource], image_name: str, path: Path) -> ShapeSource:
    """Return the only source, or the one whose image has the file name `image_name`."""
    matches = [source for key, source in sources.items() if len(sources) == 1 or parse_path(key).name == image_name]
    if len(matches) != 1:
        raise NucsegError(
            f"{path.name}: it has boxes for {len(sources)} images, and {len(matches)} are called {image_name!r}"
        )
    return matches[0]


def parse_path(text: str) -> Path:
    """Parse a path that may have been written on Windows."""
    return Path(text.replace("\\", "/"))


def _trace_labels(labels: np.ndarray, path: Path) -> list[Shape]:
    """Return an outline for each label in each plane; of a binary mask, for each connected component."""
    planes = [trace_outlines(plane) for plane in (labels if labels.ndim == 3 else [labels])]
    is_binary = len(np.unique(np.concatenate([outlines.ids for outlines in planes]))) == 1
    shapes = []
    for z, outlines in enumerate(planes):
        if len(outlines.starts) > 16 + 8 * len(outlines.ids) > 24:
            raise NucsegError(f"{path.name}: this is an intensity image with no ImageJ overlay, not a label image")
        for index, label in enumerate(outlines.ids.tolist()):
            for ring_index, ring in enumerate(outlines.get_rings(index)):
                if ring_index == 0 or (is_binary and outlines.shells[ring_index]):
                    name = "" if is_binary else str(label)
                    shapes.append(Shape("outline", [], name, plane=z if labels.ndim == 3 else None))
                shapes[-1].rings.append(ring.astype(float))
    return shapes
