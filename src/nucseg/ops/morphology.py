"""Morphology on contiguous planes and stacks. Lengths are in the unit of `spacing`."""

import itertools
from functools import partial

import numpy as np

from nucseg.ops.chunking import apply_in_bands
from nucseg.ops.components import apply_lookup_table
from nucseg.ops.filtering import smooth_gaussian
from nucseg.ops.grid import Spacing, to_stack, view_around_axis
from nucseg_core import components, distance, watershed

_STRIP_WIDTH = 64


def smooth_volume(values: np.ndarray, sigma: float, spacing: Spacing) -> np.ndarray:
    """Gaussian smoothing of float32 values; edges repeat."""
    if values.ndim == 2:
        return smooth_gaussian(values, sigma / spacing[-1])
    return smooth_along_z(
        np.stack([smooth_gaussian(plane, sigma / spacing[-1]) for plane in values]), sigma / spacing[0]
    )


def smooth_along_z(stack: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian smoothing along z alone, with `sigma` in planes."""
    half_width = int(3 * sigma + 0.5)
    if not half_width:
        return stack
    offsets = np.arange(-half_width, half_width + 1)
    taps = np.exp(-0.5 * (offsets / sigma) ** 2)
    out = np.zeros_like(stack)
    for z, plane in enumerate(out):
        for source, tap in zip((z + offsets).clip(0, len(stack) - 1), (taps / taps.sum()).tolist(), strict=True):
            plane += tap * stack[source]
    return out


def filter_maximum(values: np.ndarray, radius: float, spacing: Spacing) -> np.ndarray:
    """The maximum over a box of half-width `radius`, clipped at the array's faces."""
    return _filter_extrema(values, radius, spacing, (1,))


def filter_minimum(values: np.ndarray, radius: float, spacing: Spacing) -> np.ndarray:
    return _filter_extrema(values, radius, spacing, (-1,))


def filter_opening(values: np.ndarray, radius: float, spacing: Spacing) -> np.ndarray:
    """The grey-level opening with such a box."""
    return _filter_extrema(values, radius, spacing, (-1, 1))


def _filter_extrema(values: np.ndarray, radius: float, spacing: Spacing, signs: tuple[int, ...]) -> np.ndarray:
    def filter_band(band: np.ndarray) -> np.ndarray:
        out = band.copy()
        for sign, (axis, step) in itertools.product(signs, enumerate(spacing)):
            lines = view_around_axis(out, axis)
            if half_width := min(round(radius / step), lines.shape[1] - 1):
                scratch = np.empty((2, lines.shape[1] + 2 * half_width, min(lines.shape[2], _STRIP_WIDTH)), np.float32)
                distance.filter_extremum(lines, half_width, sign, scratch)
        return out

    return apply_in_bands(filter_band, len(signs) * round(radius / spacing[-2]), np.float32, values)


def compute_distance_transform(mask: np.ndarray, limit: float, spacing: Spacing) -> np.ndarray:
    """Euclidean distance to the nearest pixel off `mask`, up to `limit`. The array border is not background."""
    return apply_in_bands(
        partial(_transform_band, limit=limit, spacing=spacing), limit / spacing[-2] + 1, np.float32, mask
    )


def _transform_band(mask: np.ndarray, limit: float, spacing: Spacing) -> np.ndarray:
    squares, buffer = np.empty(mask.shape, np.float32), np.empty(mask.shape, np.float32)
    rows = (-1, mask.shape[-1])
    distance.compute_row_distances(mask.view(np.uint8).reshape(rows), squares.reshape(rows), spacing[-1], limit)
    for axis in reversed(range(mask.ndim - 1)):
        distance.extend_distances(view_around_axis(squares, axis), view_around_axis(buffer, axis), spacing[axis])
        squares, buffer = buffer, squares
    return np.sqrt(squares, out=squares)


def dilate_labels(labels: np.ndarray, values: np.ndarray, steps: int) -> np.ndarray:
    """int32 labels grown through faces by `steps` pixels; a contested pixel follows its brighter neighbour."""
    return apply_in_bands(partial(_dilate_band, steps=steps), steps, np.int32, labels, values)


def _dilate_band(labels: np.ndarray, values: np.ndarray, steps: int) -> np.ndarray:
    padded = np.pad(labels, 1, constant_values=-1)
    offsets = np.outer(padded.strides[::-1], (-1, 1)).ravel() // padded.itemsize
    scratch = np.empty(padded.size, np.intp), np.empty(padded.size, np.int32)
    watershed.dilate_labels(padded.ravel(), np.pad(values, 1).ravel(), offsets, steps, *scratch)
    return np.ascontiguousarray(padded[(slice(1, -1),) * labels.ndim])


def upsample_labels(
    labels: np.ndarray,
    level_set: np.ndarray,
    factors: tuple[int, ...],
    shape: tuple[int, ...],
    new_ids: np.ndarray | None = None,
) -> np.ndarray:
    """Binned labels at full `shape`, with outlines where `level_set`, which is positive inside, interpolates to 0.

    `new_ids` renumbers the labels as they are drawn. One that becomes 0 leaves its neighbours as they were.
    """
    new_ids = np.arange(labels.max() + 1, dtype=np.int32) if new_ids is None else new_ids
    if max(factors) == 1:
        return apply_lookup_table(new_ids, labels)
    out, is_drawn = np.zeros(shape, np.int32), np.zeros(len(new_ids), np.uint8)
    components.upsample_labels(
        to_stack(labels), to_stack(level_set), new_ids, (1, *factors)[-3:], to_stack(out), is_drawn
    )
    is_drawn[0] = True
    if not is_drawn.all():
        # A speck can fall between the pixels' centres, but every id must be present.
        missing = np.argwhere(apply_lookup_table(1 - is_drawn.astype(np.int32), labels))
        centres = np.minimum(missing * factors + np.array(factors) // 2, np.array(shape) - 1)
        out[tuple(centres.T)] = new_ids[labels[tuple(missing.T)]]
    return out
