"""Construct and validate the shapes of annotation files."""

import warnings
from pathlib import Path

import numpy as np

from nucseg.core.errors import NucsegError, NucsegWarning
from nucseg.core.shapes import Shape, ShapeKind

SHAPE_LIMIT = 10_000
"""The maximum number of training annotations in a table, ROI set or GeoJSON file."""

_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)
UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def create_ellipse_ring(corners: np.ndarray) -> np.ndarray:
    """Return the ellipse inscribed in a rectangle, which may be rotated."""
    return corners.mean(0) + UNIT_CIRCLE @ ((corners[[1, 3]] - corners[0]) / 2)


def classify_polygon(rings: list[np.ndarray]) -> ShapeKind:
    """Return "box" for an axis-aligned rectangle, and otherwise "outline"."""
    is_box = len(rings) == 1 and len(rings[0]) in (4, 5) and len(vertices := set(map(tuple, rings[0].tolist()))) == 4
    return "box" if is_box and all(len(set(values)) == 2 for values in zip(*vertices, strict=True)) else "outline"


def check_shape_count(count: int, path: Path) -> None:
    if count > SHAPE_LIMIT:
        raise NucsegError(f"{path.name}: it holds more annotations than the limit of {SHAPE_LIMIT:,}")


def check_coordinates(shapes: list[Shape], path: Path) -> None:
    if not all(ring.size and np.abs(ring).max() < 2**31 for shape in shapes for ring in shape.rings):
        raise NucsegError(f"{path.name}: some of its coordinates are missing, not finite, or beyond 2**31")


def select_areas(shapes: list[Shape], path: Path) -> list[Shape]:
    """Return the boxes and outlines, with a warning if there are other shapes."""
    areas = [shape for shape in shapes if shape.is_area]
    if not areas:
        raise NucsegError(f"{path.name}: it holds {'only points or lines, and ' * bool(shapes)}no box or outline")
    if len(areas) < len(shapes):
        warnings.warn(f"{path.name}: {len(shapes) - len(areas)} points or lines are skipped", NucsegWarning, 2)
    return areas
