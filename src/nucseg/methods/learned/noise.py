"""Estimate pixel noise."""

import math

import numpy as np

from nucseg.ops.filtering import apply_log_offset

_MIN_COUNT_NOISE = 0.5  # of an integer image
_SAMPLE_ROWS = 24
_RUN_LENGTH = 16
# The lower quintile of the mean absolute second difference over a run, for Gaussian noise of sigma 1.
_QUINTILE_PER_SIGMA = 1.5


def estimate_noise(image: np.ndarray, stain: tuple[float, ...], log_offset: float) -> float:
    """Return the noise's sigma in the stain plane of a (Y, X, C) image, from its smoothest non-constant parts."""
    rows = apply_log_offset(image[:: max(1, len(image) // _SAMPLE_ROWS)], log_offset).astype(np.float32)
    values = (rows @ np.array(stain, np.float32)).ravel() if len(stain) > 1 else rows.ravel() * stain[0]
    differences = np.abs(np.diff(values, 2))
    runs = differences[: len(differences) // _RUN_LENGTH * _RUN_LENGTH].reshape(-1, _RUN_LENGTH).mean(axis=1)
    runs = runs[runs > 0]
    minimum = 1e-6 * float(np.abs(values if len(runs) else rows if log_offset else image).max()) or 1.0
    if image.dtype.kind == "u":
        count_size = math.exp(-rows.max()) if log_offset else 1
        minimum = max(minimum, _MIN_COUNT_NOISE * count_size * math.hypot(*stain))
    if not len(runs):
        return minimum
    return max(float(np.partition(runs, len(runs) // 5)[len(runs) // 5]) / _QUINTILE_PER_SIGMA, minimum)
