"""Masks and drawn areas that restrict where nuclei are counted."""

import os
import weakref
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.core.shapes import Shape
from nucseg.io.framing import get_single_frame
from nucseg.io.label_images import to_labels
from nucseg.io.lazy import Box, LazyArray, get_box_shape
from nucseg.io.opening import is_image, open_image
from nucseg.io.shape_files import read_drawn_shapes
from nucseg.io.shapes import check_coordinates, select_areas

if TYPE_CHECKING:
    from nucseg.analysis import Annotation


class Region(LazyArray):
    """A lazy boolean (Y, X) array that is true inside a mask or the drawn areas."""

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        self.path = path
        areas = _read_areas(path)
        source = _ShapeMask(areas, path, shape) if areas else _ImageMask(path, shape)
        super().__init__(shape, bool, source.read_box, path.name)

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers read the file themselves.
        return Region, (self.path, self.shape)


def read_region(path: str | os.PathLike[str], shape: tuple[int, ...]) -> Region:
    """Read the region in which to count nuclei, for an image whose `shape` ends in (Y, X).

    Parameters
    ----------
    path : path
        An image of that shape that is not 0 inside; or areas, which are joined: ImageJ ROIs (.roi, .zip, or a TIFF's
        overlay), QuPath GeoJSON or a napari shapes CSV. Areas of class "ignore", "Ignore*" or "background" are
        subtracted.
    """
    return Region(Path(path).absolute(), (shape[-2], shape[-1]))


def read_annotated_regions(path: str | os.PathLike[str]) -> list[Annotation]:
    """Read the areas that `read_region` joins, each with its class and a unique name. A mask image has none."""
    from nucseg.analysis import Annotation

    areas = [shape for shape in _read_areas(Path(path)) if shape.is_nucleus]
    counts = Counter(shape.name for shape in areas)
    return [
        Annotation(
            shape.name if shape.name and counts[shape.name] == 1 else f"{shape.name or 'region'} #{number}",
            shape.class_name,
            shape.rings,
        )
        for number, shape in enumerate(areas, 1)
    ]


def _read_areas(path: Path) -> list[Shape]:
    """Read the drawn areas in a file; none if it is a mask image."""
    shapes = read_drawn_shapes(path, for_training=False)
    if is_image(path):
        if not any(shape.is_area for shape in shapes or ()):
            return []
        # ImageJ saves the current selection in a binary mask too.
        with open_image(path) as file:
            values = file.scenes[0].pixels[...]
        if values.any() and ((values == 0) | (values == values.max())).all():
            return []
    if shapes is None:
        raise NucsegError(f"{path.name}: this is not a mask image, ImageJ ROIs, GeoJSON or napari shapes")
    check_coordinates(shapes, path)
    return select_areas(shapes, path)


class _ImageMask:
    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        file = open_image(path)
        weakref.finalize(self, file.close)
        frame = get_single_frame(to_labels(file))
        if frame.shape != shape:
            raise NucsegError(f"{path.name}: the mask's shape {frame.shape} is not the image's, {shape}")
        if file.format == "JPEG":
            raise NucsegError(f"{path.name}: JPEG compression changes a mask's zeros; save it as PNG or TIFF")
        self.pixels = frame.pixels

    def read_box(self, box: Box) -> np.ndarray:
        values = self.pixels[box]
        inside = (values != 0) & ~np.isnan(values) if values.dtype.kind == "f" else values != 0
        return inside.any(2) if inside.ndim == 3 else inside


class _ShapeMask:
    """The union of the shapes, or else the whole image, less the shapes of a negative class."""

    def __init__(self, shapes: list[Shape], path: Path, image_shape: tuple[int, int]) -> None:
        self.shapes = sorted(shapes, key=lambda shape: not shape.is_nucleus)
        boxes = np.array([shape.box for shape in self.shapes])
        self.low = np.floor(boxes[:, 1::-1]).astype(np.int64)
        self.high = np.ceil(boxes[:, 1::-1] + boxes[:, :1:-1]).astype(np.int64)
        if not ((self.low < image_shape) & (self.high > 0)).all(1).any():
            raise NucsegError(
                f"{path.name}: all its areas lie outside the image of {image_shape[1]} x {image_shape[0]} px"
            )

    def read_box(self, box: Box) -> np.ndarray:
        inside = np.full(get_box_shape(box), not self.shapes[0].is_nucleus)
        origin = np.array([span.start for span in box])
        low, high = np.maximum(self.low, origin), np.minimum(self.high, origin + inside.shape)
        for index in np.flatnonzero((low < high).all(1)):
            shape = self.shapes[index]
            window = tuple(map(slice, low[index] - origin, high[index] - origin, strict=True))
            np.copyto(inside[window], shape.is_nucleus, where=shape.rasterize(*low[index], *high[index]))
        return inside
