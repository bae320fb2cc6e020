"""Run a local operation on cache-sized chunks of an array, in parallel."""

import math
from collections.abc import Callable

import numpy as np

from nucseg.core.threads import map_parallel, map_row_ranges

_PIXELS_PER_BAND = 1 << 18
_ROWS_PER_HALO = 12


def apply_pointwise(function: Callable[..., object], *arrays: np.ndarray) -> None:
    """Call a pointwise, in-place `function` on flat chunks of contiguous `arrays`."""
    flat = [array.reshape(-1) for array in arrays]

    def process_range(start: int, stop: int) -> None:
        for offset in range(start, stop, _PIXELS_PER_BAND):
            function(*(array[offset : min(offset + _PIXELS_PER_BAND, stop)] for array in flat))

    map_row_ranges(process_range, (flat[0].size, 1))


def apply_in_bands(function: Callable[..., np.ndarray], halo: float, dtype: type, *arrays: np.ndarray) -> np.ndarray:
    """``function(*arrays)``, for `function` whose result has their shape and depends only on rows within `halo`.

    Bands start at even rows.
    """
    shape, margin = arrays[0].shape, 2 * math.ceil(halo / 2)
    rows = shape[-2]
    count = min(arrays[0].size // _PIXELS_PER_BAND, rows // (_ROWS_PER_HALO * max(margin, 1)))
    if count < 2:
        return function(*arrays)
    count -= count % 2
    out: np.ndarray = np.empty(shape, dtype)

    def process_band(band: int) -> None:
        first, last = rows * band // count, rows * (band + 1) // count
        top = max(first - margin, 0) // 2 * 2
        result = function(*(np.ascontiguousarray(array[..., top : last + margin, :]) for array in arrays))
        out[..., first:last, :] = result[..., first - top : last - top, :]

    map_parallel(process_band, range(count))
    return out
