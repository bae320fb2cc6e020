"""Bound the memory of a large image by segmenting it in strips of rows."""

import math
from collections.abc import Callable

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.segmentation import Segmentation
from nucseg.methods.learned.propose import LATTICE, compute_step
from nucseg.ops.stain import compute_stain_plane
from nucseg_core import painting

HALO = 56
"""In working pixels: how far from its centre the image affects a nucleus."""

MAX_WORKING_PIXELS = 1_700_000  # that a strip sees, at about 60 bytes each, less the room for its labels
_LOWER_HALO = HALO + 24  # a strip owns the nuclei that begin in it, whose centres are lower
_SAMPLE_STRIDE = 5

type Strip = tuple[slice, slice]
"""The rows that a strip owns, and those that it sees."""


def plan_strips(shape: tuple[int, ...], appearance: Appearance) -> list[Strip]:
    step = compute_step(appearance.diameter)
    max_pixel_count = MAX_WORKING_PIXELS / (1 + step**2 / 15)  # a label has 4 bytes
    row_count, max_row_count = shape[0] / step, max_pixel_count * step / shape[1]
    owned_row_count = max(max_row_count - HALO - _LOWER_HALO, 4 * HALO)
    count = math.ceil(row_count / owned_row_count) if row_count > max_row_count else 1
    height = round(LATTICE * step) * math.ceil(row_count / count / LATTICE)
    above, below = round(HALO * step), round(_LOWER_HALO * step)
    return [
        (slice(top, top + height), slice(max(top - above, 0), top + height + below))
        for top in range(0, shape[0], height)
    ]


def select_fullest_strip(image: np.ndarray, appearance: Appearance, strips: list[Strip]) -> np.ndarray:
    """Return the strip with the most pixels as bright as nuclei."""

    def count_pixels(rows: slice) -> int:
        sample = np.ascontiguousarray(image[rows][::_SAMPLE_STRIDE, ::_SAMPLE_STRIDE])
        return int(np.count_nonzero(np.abs(compute_stain_plane(sample, appearance) - level) < appearance.contrast / 2))

    level = appearance.background + appearance.contrast
    return image if len(strips) == 1 else image[max(strips, key=lambda strip: count_pixels(strip[0]))[1]]


def join_strips(
    image: np.ndarray, strips: list[Strip], segment: Callable[[np.ndarray], Segmentation]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels and confidences of all strips. `segment` must number nuclei in raster order."""
    labels, parts, count = np.zeros(image.shape[:2], np.int32), [], 0
    for owned, seen in strips:
        result = segment(image[seen])
        found = result.labels
        first, last = (int(found[: row - seen.start].max(initial=0)) for row in (owned.start, owned.stop))
        painting.copy_label_range(found, first, last, count - first, labels[seen])
        parts.append(result.confidence[first:last])
        count += last - first
        del result, found  # before the next strip allocates its own
    return labels, np.concatenate(parts)
