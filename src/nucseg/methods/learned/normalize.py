"""Resample an image, and turn it into the networks' input planes."""

import math
from typing import NamedTuple

import numpy as np

from nucseg.core.threads import map_ranges, map_row_ranges
from nucseg_core import normalization, resampling

_PIXELS_PER_THREAD, _MIN_ROWS_PER_THREAD = 40_000, 64


class Inputs(NamedTuple):
    """The zero-padded `planes` of shape (Y, X, 4), with the unpadded `compressed` stain and its local `deviation`."""

    planes: np.ndarray
    compressed: np.ndarray
    deviation: np.ndarray


def resample_image(image: np.ndarray, step: float) -> np.ndarray:
    """Return the float32 means of a contiguous (Y, X, C) image over squares `step` pixels apart."""
    out = np.empty((math.ceil(image.shape[0] / step), math.ceil(image.shape[1] / step), image.shape[2]), np.float32)
    cost = math.ceil(step**2 * image.shape[2] / 2)
    map_row_ranges(lambda start, stop: resampling.resample_box(image, step, out, start, stop), out.shape, cost)
    return out


def normalize_stain(
    stain: np.ndarray, colours: np.ndarray | None, background: float, contrast: float, multiple: int
) -> Inputs:
    """Return the inputs for a `stain` plane and its RGB `colours`, if any, padded to a `multiple` of pixels."""
    planes = np.empty((*(-(-size // multiple) * multiple for size in stain.shape), 4), np.float32)
    inputs = Inputs(planes, np.empty_like(stain), np.empty_like(stain))
    arguments = stain, colours, background, contrast, inputs.compressed, inputs.deviation, planes
    cell = normalization.cell_side
    map_ranges(
        lambda start, stop: normalization.normalize(*arguments, cell * start, cell * stop),
        -(-len(stain) // cell),
        max(_PIXELS_PER_THREAD // stain.shape[1], _MIN_ROWS_PER_THREAD) // cell,
    )
    return inputs
