"""Binning and smoothing of whole planes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nucseg.core.threads import map_row_ranges
from nucseg_core import filters

_PIXELS_PER_STRIP = 1 << 16


def apply_log_offset(pixels: np.ndarray, log_offset: float) -> np.ndarray:
    """Return ``log(pixels + log_offset)``, or `pixels` if `log_offset` is 0."""
    if not log_offset:
        return pixels
    shifted = np.add(pixels if pixels.dtype.kind == "u" else np.maximum(pixels, 0), log_offset, dtype=np.float32)
    return np.log(shifted, out=shifted)


def mix_and_bin(image: np.ndarray, weights: Sequence[float], binning: int, log_offset: float = 0.0) -> np.ndarray:
    """The float32 weighted channel sum of a contiguous (Y, X, C) image, averaged over squares of `binning` pixels."""
    plane = np.empty((-(-image.shape[0] // binning), -(-image.shape[1] // binning)), np.float32)
    mix = np.array(weights, np.float32)
    strip = 1 + _PIXELS_PER_STRIP // (binning * image.shape[1]) if log_offset else len(plane)

    def process_rows(start: int, stop: int) -> None:
        for top in range(start, stop, strip):
            rows = plane[top : min(top + strip, stop)]
            pixels = apply_log_offset(image[top * binning : (top + len(rows)) * binning], log_offset)
            filters.mix_and_bin(pixels, mix, binning, rows)

    map_row_ranges(process_rows, plane.shape, cost=max(1, binning**2 * image.shape[2] // (1 if log_offset else 2)))
    return plane


def halve_plane(plane: np.ndarray) -> np.ndarray:
    """A contiguous float32 plane averaged over squares of two pixels."""
    return mix_and_bin(plane[..., None], (1.0,), 2)


def smooth_gaussian(plane: np.ndarray, sigma: float) -> np.ndarray:
    """A contiguous float32 plane smoothed by a Gaussian truncated at three sigma; edges repeat."""
    out = np.empty_like(plane)
    taps = _compute_gaussian_taps(sigma)
    map_row_ranges(lambda start, stop: filters.smooth(plane, taps, out, start, stop), plane.shape)
    return out


@lru_cache(maxsize=64)
def _compute_gaussian_taps(sigma: float) -> np.ndarray:
    taps = np.exp(-0.5 * (np.arange(int(3 * sigma + 0.5) + 1) / max(sigma, 1e-6)) ** 2)
    return (taps / (2 * taps.sum() - taps[0])).astype(np.float32)
