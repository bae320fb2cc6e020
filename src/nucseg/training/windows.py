"""Cut the annotated parts out of training images, so that time and model size do not depend on the images' size."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nucseg.core.examples import ExampleImage
from nucseg.core.settings import DIAMETER_LIMITS, Settings
from nucseg.core.shapes import Shape
from nucseg.methods.learned.appearance import estimate_appearance
from nucseg.methods.learned.normalize import resample_image
from nucseg.ops.padding import fill_black_padding
from nucseg.training.inputs import TrainingImage, compute_image_digest

DIAMETER_PER_BOX_SIZE = 0.8  # the width of the nucleus in a box, until that is measured
MIN_TYPICAL_COUNT = 4
_MIN_STORED_DIAMETER = 32  # pixels, down to which windows are binned
_MIN_SIDE, _MAX_SIDE, _MARGIN = 14, 44, 3  # in diameters
_MIN_WINDOW_DIAMETER = 12
_MAX_TRUTH_PLANES = 8  # of one stack
_MAX_TRUTH_WINDOWS = 48
_ESTIMATE_SIDE = 1024

type Bounds = tuple[int, int, int, int]
"""Top, left, bottom and right."""


def cut_examples(inputs: Sequence[TrainingImage]) -> list[ExampleImage]:
    """Return windows round the shapes of `inputs`, and windows that tile their planes with truth."""
    truth_planes = [_select_truth_planes(image) for image in inputs]
    truth_count = sum(map(len, truth_planes))
    examples = []
    for image, complete in zip(inputs, truth_planes, strict=True):
        digest = compute_image_digest(image.pixels)
        for z in sorted({*complete, *(shape.plane or 0 for shape in image.shapes)}):
            pixels, plane = fill_black_padding(image.pixels[z]), z if image.is_stack else None
            shapes = [shape for shape in image.shapes if shape.plane == plane]
            outlines = [] if image.truth is None else Shape.from_labels(image.truth[z], plane=plane)
            diameters = _guess_diameters(pixels, outlines or shapes)
            binning = max(int(min(diameters) / _MIN_STORED_DIAMETER), 1)
            unit = max(*diameters, _MIN_WINDOW_DIAMETER)
            windows = (
                _group_shapes(pixels.shape, shapes, unit)
                if image.truth is None
                else _tile_plane(pixels.shape, shapes, outlines, unit, truth_count)
            )
            for (top, left, bottom, right), members in windows:
                window = _bin_pixels(pixels[top:bottom, left:right], binning)
                is_complete = image.truth is not None
                examples.append(
                    ExampleImage(window, tuple(members), is_complete, digest, (top, left), binning, image.pixel_size)
                )
    return examples


def measure_diameter(areas: np.ndarray) -> float:
    """Return the typical diameter of objects with these `areas`. Small fragments count little."""
    diameters = 2 * np.sqrt(areas[areas > 0] / np.pi)
    return float(np.exp(np.average(np.log(diameters), weights=diameters)))


def _select_truth_planes(image: TrainingImage) -> list[int]:
    if image.truth is None:
        return []
    planes = np.flatnonzero(image.truth.any(axis=(1, 2)))
    groups = np.array_split(planes, min(len(planes), _MAX_TRUTH_PLANES)) if len(planes) else [[len(image.truth) // 2]]
    return [int(group[len(group) // 2]) for group in groups]


def _guess_diameters(pixels: np.ndarray, shapes: list[Shape]) -> list[float]:
    """Return the diameter that `shapes` show, and the default method's if they are too few to be typical."""
    sizes = [math.sqrt(shape.box[2:].prod()) for shape in shapes if shape.is_area and shape.is_nucleus]
    diameters = [float(np.clip(DIAMETER_PER_BOX_SIZE * np.quantile(sizes, 0.6), *DIAMETER_LIMITS))] if sizes else []
    if len(sizes) >= MIN_TYPICAL_COUNT:
        return diameters
    left, top = (shapes[0].box[:2] - _ESTIMATE_SIDE / 2).clip(0).astype(int) if shapes else (0, 0)
    window = np.ascontiguousarray(pixels[top : top + _ESTIMATE_SIDE, left : left + _ESTIMATE_SIDE])
    return [*diameters, estimate_appearance(window, Settings()).diameter]


def _group_shapes(size: tuple[int, ...], shapes: list[Shape], unit: float) -> Iterator[tuple[Bounds, list[Shape]]]:
    """Yield a window round the shapes of each cell of a grid. `unit` is the nuclei's diameter."""
    limits = np.array(size[1::-1])
    groups: dict[tuple[float, ...], list[Shape]] = {}
    cell = limits / np.ceil(limits / (_MAX_SIDE * unit))
    for shape in shapes:
        groups.setdefault(tuple((shape.box[:2] + shape.box[2:] / 2).clip(0, limits - 1) // cell), []).append(shape)
    for members in groups.values():
        boxes = np.array([shape.box for shape in members])
        low, high = boxes[:, :2].min(axis=0).clip(0), np.minimum((boxes[:, :2] + boxes[:, 2:]).max(axis=0), limits)
        # Of a large region to ignore, the centre is enough.
        sides = np.minimum(np.clip(high - low + 2 * _MARGIN * unit, _MIN_SIDE * unit, 2 * _MAX_SIDE * unit), limits)
        left, top = ((low + high - sides) / 2).clip(0, limits - sides).astype(int).tolist()
        yield (top, left, top + math.ceil(sides[1]), left + math.ceil(sides[0])), members


def _tile_plane(
    size: tuple[int, ...], shapes: list[Shape], outlines: list[Shape], unit: float, plane_count: int
) -> Iterator[tuple[Bounds, list[Shape]]]:
    """Yield the tiles of one of `plane_count` planes, each with the `outlines` that touch it and its own `shapes`."""
    counts = [math.ceil(length / (_MAX_SIDE * unit)) for length in size[:2]]
    if plane_count * math.prod(counts) == 1:  # cross-validation needs two
        counts[size[1] > size[0]] = 2
    rows, columns = (
        np.linspace(0, length, count + 1, dtype=int).tolist() for length, count in zip(size, counts, strict=False)
    )
    stride = math.ceil(math.prod(counts) / max(_MAX_TRUTH_WINDOWS // plane_count, 1))
    boxes = np.array([outline.box for outline in outlines]).reshape(-1, 4)
    centres = [(shape.box[:2] + shape.box[2:] / 2).clip(0, np.subtract(size[1::-1], 1)) for shape in shapes]
    for index, (row, column) in enumerate(np.ndindex(*counts)):
        (top, bottom), (left, right) = rows[row : row + 2], columns[column : column + 2]
        own = [shape for shape, (x, y) in zip(shapes, centres, strict=True) if left <= x < right and top <= y < bottom]
        if own or index % stride == 0:
            touches = (boxes[:, :2] < (right, bottom)) & (boxes[:, :2] + boxes[:, 2:] > (left, top))
            yield (top, left, bottom, right), [outlines[i] for i in np.flatnonzero(touches.all(axis=1))] + own


def _bin_pixels(pixels: np.ndarray, binning: int) -> np.ndarray:
    pixels = pixels.copy()
    if binning == 1:
        return pixels
    means = resample_image(pixels, binning)
    return means if pixels.dtype.kind == "f" else np.rint(means).astype(pixels.dtype)
