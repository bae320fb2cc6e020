"""Guess how many planes a nucleus spans. The spacing does not say: it may be unknown, and nuclei may be flat."""

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.methods.learned.stacks.candidates import Proportions, get_sizes, get_steps
from nucseg.methods.learned.stacks.grid import resample_stain, smooth_volume
from nucseg.methods.learned.stacks.trials import crop_sample

_SAMPLE_VOXELS = 30_000
_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_HIGH_PASS_WIDTH = 13
_LAG_RATIO = 1.2  # of a ball, since the high-pass filter acts within planes alone
_MAX_ELONGATION, _MAX_CROWDED_ELONGATION = 3.5, 2.5  # along z, against the spacing
_MAX_COVERAGE = 0.25
_MIN_DEPTH = 1.5  # in planes


def guess_proportions(image: np.ndarray, appearance: Appearance, spacing: tuple[float, ...]) -> Appearance:
    """Return `appearance` with the `Proportions` that the correlation between planes suggests."""
    sphere = Proportions((1 / spacing[0], 1 / spacing[1], 1.0))
    appearance = appearance.with_state(sphere)
    _, y_step, x_step = get_steps(appearance)
    signal = resample_stain(crop_sample(image, appearance, _SAMPLE_VOXELS), appearance, (1, y_step, x_step))
    signal = (signal - appearance.background) / appearance.contrast
    is_crowded = np.mean(signal > 0.5) > _MAX_COVERAGE
    signal /= np.sqrt(1 + np.abs(signal))
    signal -= smooth_volume(signal, (1, _HIGH_PASS_WIDTH, _HIGH_PASS_WIDTH))
    columns = np.ascontiguousarray(signal.transpose(2, 0, 1))
    # Noise lowers the correlation at every lag alike.
    level = min(1.15 * _correlate_planes(columns, 1), 1) if len(columns) > 1 else 0
    axial, lateral = _find_half_width(signal, level), _find_half_width(columns, level)
    if not (axial and lateral):
        return appearance
    ratio = axial / (lateral * x_step * _LAG_RATIO)
    # In a crowded stack, a correlation that reaches far is that of nuclei which lie on each other.
    if is_crowded and ratio * spacing[0] > _MAX_CROWDED_ELONGATION:
        return appearance
    return set_depth(appearance, min(ratio, _MAX_ELONGATION / spacing[0]) * appearance.diameter)


def set_depth(appearance: Appearance, plane_count: float) -> Appearance:
    """Return `appearance` with the `Proportions` of nuclei that span `plane_count` planes."""
    _, height, width = get_sizes(appearance).tolist()
    return appearance.with_state(Proportions((max(plane_count, _MIN_DEPTH) / width, height / width, 1.0)))


def _correlate_planes(volume: np.ndarray, lag: int) -> float:
    first, second = volume[lag:].ravel(), volume[:-lag].ravel()
    products = [float(np.einsum("i,i", *pair)) for pair in ((first, second), (first, first), (second, second))]
    return products[0] / (np.sqrt(products[1] * products[2]) + 1e-30)


def _find_half_width(volume: np.ndarray, level: float) -> float | None:
    """Return the lag along the first axis at which the correlation falls to half of `level`, if it does."""
    previous_lag, previous = 0, level
    for lag in _LAGS:
        if lag >= len(volume) or level <= 0:
            break
        if (correlation := _correlate_planes(volume, lag)) < level / 2:
            return previous_lag + (lag - previous_lag) * (previous - level / 2) / (previous - correlation)
        previous_lag, previous = lag, correlation
    return None
