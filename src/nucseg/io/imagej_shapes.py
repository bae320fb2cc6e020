"""Read ImageJ ROIs as shapes."""

import itertools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.core.shapes import NEGATIVE_CLASS, Shape, create_box_ring
from nucseg.io.scene import translate_read_errors
from nucseg.io.shapes import UNIT_CIRCLE, check_shape_count, create_ellipse_ring
from nucseg.io.table_reader import TEXT_LIMIT

_BEZIER_STEPS = np.linspace(0, 1, 17)[1:, None]
_PATH_POINT_COUNTS = {0: 1, 1: 1, 2: 2, 3: 3, 4: 0}  # move, line, quadratic, cubic, close


def read_roi_file(path: Path, limit_count: bool) -> list[Shape]:
    """Read a .roi file, or a .zip of them. With `limit_count`, raise for more than `SHAPE_LIMIT` ROIs."""
    with translate_read_errors(path):
        if path.suffix.lower() == ".roi":
            return list(_decode_roi(path.read_bytes()))
        with zipfile.ZipFile(path) as archive:
            # Zipping on macOS adds a "._" resource fork for every file.
            entries = [
                entry
                for entry in archive.infolist()
                if entry.filename.lower().endswith(".roi") and not Path(entry.filename).name.startswith("._")
            ]
            check_shape_count(len(entries) * limit_count, path)
            if sum(entry.file_size for entry in entries) > TEXT_LIMIT:
                raise NucsegError(f"{path.name}: its ROIs expand beyond the limit of {TEXT_LIMIT:,} bytes")
            return [shape for entry in entries for shape in _decode_roi(archive.read(entry))]


def read_tiff_overlay(path: Path) -> list[Shape]:
    """Read the overlay of an ImageJ TIFF, or else its selection. Any other image has none."""
    import tifffile

    if path.suffix.lower() not in (".tif", ".tiff"):
        return []
    with translate_read_errors(path), tifffile.TiffFile(path) as tiff:
        metadata = tiff.imagej_metadata or {}
        stored = metadata.get("Overlays") or metadata.get("ROI") or []
        return [shape for data in ([stored] if isinstance(stored, bytes) else stored) for shape in _decode_roi(data)]


def _decode_roi(data: bytes) -> Iterator[Shape]:
    from roifile import ROI_OPTIONS, ROI_SUBTYPE, ROI_TYPE, ImagejRoi

    roi: Any = ImagejRoi.frombytes(data)
    # A ROI stores only the number of its group, so "ignore" and "background" are taken from its name.
    stem = re.sub(r"[\s_-]*\d+$", "", roi.name)
    class_name = stem if NEGATIVE_CLASS.fullmatch(stem) else f"group {roi.group}" if roi.group else ""
    if roi.t_position > 0:
        plane, time = max(roi.z_position - 1, 0), roi.t_position - 1
    else:
        plane, time = (number - 1 if (number := roi.z_position or roi.position) > 0 else None), None
    shape = Shape("outline", [], roi.name, class_name, plane, time)

    if roi.composite:
        yield replace(shape, rings=_flatten_path(roi.multi_coordinates))
    elif roi.roitype == ROI_TYPE.POINT:
        for index, point in enumerate(roi.coordinates() + 0.5):  # ImageJ's points are pixel indices.
            counter, position = (0, 0) if roi.counters is None else (roi.counters[index], roi.counter_positions[index])
            point_class = class_name or (f"counter {counter}" if counter else "")
            point_plane, point_time = (int(position) - 1, None) if position else (plane, time)
            yield Shape("point", [point[None].astype(float)], roi.name, point_class, point_plane, point_time)
    elif roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
        ring = roi.coordinates().astype(float)
        yield replace(shape, rings=[_fit_spline(ring) if roi.options & ROI_OPTIONS.SPLINE_FIT else ring])
    elif roi.roitype not in (ROI_TYPE.RECT, ROI_TYPE.OVAL) or roi.subtype in (ROI_SUBTYPE.TEXT, ROI_SUBTYPE.IMAGE):
        yield Shape("line", [])
    else:
        bounds = roi.left, roi.top, roi.right - roi.left, roi.bottom - roi.top
        corners = create_box_ring(*((roi.xd, roi.yd, roi.widthd, roi.heightd) if roi.subpixelrect else bounds))
        if roi.roitype == ROI_TYPE.OVAL:
            yield replace(shape, rings=[create_ellipse_ring(corners)])
        elif roi.rounded_rect_arc_size > 0:
            yield replace(shape, rings=[_round_corners(corners, roi.rounded_rect_arc_size)])
        else:
            yield replace(shape, kind="box", rings=[corners])


def _fit_spline(vertices: np.ndarray) -> np.ndarray:
    """Sample the closed centripetal cubic spline through `vertices`, at ImageJ's spacing of about 2 pixels."""
    from scipy.interpolate import CubicSpline

    closed = np.vstack([vertices, vertices[:1]])
    lengths = np.hypot(*np.diff(closed, axis=0).T)
    knots = np.concatenate([[0], np.cumsum(np.maximum(np.sqrt(lengths), 1e-3))])
    count = int(np.clip(lengths.sum() / 2, 100, 100_000))
    return CubicSpline(knots, closed, bc_type="periodic")(np.linspace(0, knots[-1], count))


def _round_corners(corners: np.ndarray, diameter: float) -> np.ndarray:
    radii = np.minimum(diameter, corners[2] - corners[0]) / 2
    quarter = len(UNIT_CIRCLE) // 4
    arcs = UNIT_CIRCLE.take(np.arange(quarter + 1) + quarter * np.arange(4)[:, None], 0, mode="wrap")
    centers = corners[[2, 3, 0, 1]] + radii * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    return (centers[:, None] + radii * arcs).reshape(-1, 2)


def _flatten_path(path: np.ndarray) -> list[np.ndarray]:
    """Return the rings of a Java 2D path, in which each segment's type precedes its points."""
    rings: list[list[np.ndarray]] = []
    offset = 0
    while offset < len(path):
        segment_type = int(path[offset])
        count = _PATH_POINT_COUNTS[segment_type]
        points = path[offset + 1 : offset + 1 + 2 * count].astype(float).reshape(count, 2)
        offset += 1 + 2 * count
        if segment_type == 0:
            rings.append([])
        if count > 1:  # de Casteljau's algorithm
            controls = [rings[-1][-1], *points]
            for _ in range(count):
                controls = [a + _BEZIER_STEPS * (b - a) for a, b in itertools.pairwise(controls)]
            points = controls[0]
        rings[-1].extend(points)
    return [np.array(ring) for ring in rings]
