"""Read the bounding boxes of annotated nuclei, for training."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.settings import DIAMETER_LIMITS
from nucseg.core.shapes import Shape
from nucseg.io.annotations import open_annotated_files, read_patches
from nucseg.io.calibration import UNCALIBRATED, Calibration
from nucseg.io.selection import AS_STORED, Selection
from nucseg.io.shape_files import ShapeSource, read_shape_sources, select_shape_source
from nucseg.io.shapes import select_areas

_ONLY_NEGATIVES = "all its annotations are of class ignore or background: add some around nuclei"


@dataclass(frozen=True)
class Examples:
    """Images with boxes around nuclei. Every list has one item for each image, or for each patch of a slide.

    Attributes
    ----------
    boxes : list of ndarray, shape (n, 4)
        x, y, width and height in pixels.
    pixel_sizes : list of float or None
        In micrometres.
    choices : list of str
        How each file was interpreted.
    """

    paths: list[Path]
    images: list[np.ndarray]
    boxes: list[np.ndarray]
    pixel_sizes: list[float | None]
    choices: list[str]

    @property
    def pixel_size(self) -> float | None:
        """The pixel size, if the images share one."""
        return self.pixel_sizes[0] if len(set(self.pixel_sizes)) == 1 else None


def read_examples(
    path: str | os.PathLike[str], image: str | os.PathLike[str] | None = None, selection: Selection = AS_STORED
) -> Examples:
    """Read the bounding boxes of annotated nuclei, and their images. The parameters are those of `read_annotations`.

    Points, and shapes of the classes "ignore", "Ignore*" and "background", are omitted.
    """
    path, examples = Path(path), Examples([], [], [], [], [])
    for image_path, image_frames, source, shapes in open_annotated_files(path, image, selection):
        if image_frames[0].is_volume:
            raise NucsegError(
                t"{image_path.name}: templates are 2D, and this is a z-stack: "
                t"give {Parameter('z', 'max')} or {Parameter('z', 'planes')}"
            )
        for patch in read_patches(image_path, image_frames, source, _select_nuclei(shapes, source)):
            examples.paths.append(patch.path)
            examples.images.append(patch.image)
            examples.boxes.append(np.array([shape.box for shape in patch.shapes]))
            examples.pixel_sizes.append(patch.calibration.pixel_size)
            examples.choices.append(patch.description)
    if not examples.paths:
        raise NucsegError(f"{path.name}: {_ONLY_NEGATIVES}")
    return examples


def read_boxes(
    path: str | os.PathLike[str], shape: tuple[int, ...], calibration: Calibration = UNCALIBRATED, name: str = ""
) -> np.ndarray:
    """Read the (n, 4) boxes for an open image of `shape` (Y, X). `name` selects it in a table of several images."""
    path = Path(path)
    source = select_shape_source(read_shape_sources(path), name, path)
    if nuclei := _select_nuclei(source.to_shapes(tuple(shape), calibration, name or "the image"), source):
        return np.array([nucleus.box for nucleus in nuclei])
    raise NucsegError(f"{path.name}: {_ONLY_NEGATIVES}")


def _select_nuclei(shapes: list[Shape], source: ShapeSource) -> list[Shape]:
    nuclei = [shape for shape in shapes if shape.is_nucleus]
    if shapes and not nuclei:
        return []
    areas = select_areas(nuclei, source.path)
    if source.label_shape:  # Single pixels, and slivers at the border, are too small to train on.
        return [shape for shape in areas if min(shape.box[2:]) >= DIAMETER_LIMITS[0]] or areas
    return areas
