"""The background of each channel: a quadratic surface through the darkest patches outside the nuclei."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nucseg.analysis.tables import Table

MAD_TO_SIGMA = 1.4826
_PATCH_SIDE = 4
_PATCH_COUNT = 900
_SEED_FRACTION = 0.05
_MAX_ITERATIONS = 10
_RIDGE = 0.002


@dataclass(frozen=True)
class BackgroundSurface:
    """A quadratic surface over an image of `shape`, and the sigma of the background's pixel `noise`.

    Its values are clipped to `limits`, so that it does not extrapolate under a confluent region.
    """

    shape: tuple[int, ...]
    coefficients: np.ndarray
    limits: tuple[float, float]
    noise: float

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        return (_compute_terms(points, self.shape) @ self.coefficients).clip(*self.limits)


def list_patch_indices(shape: tuple[int, ...]) -> np.ndarray:
    """Return the flat pixel indices of square patches on a regular grid, with one row per patch."""
    return _plan_patches(shape)[0]


def fit_background(
    shape: tuple[int, ...], values: np.ndarray, is_outside: np.ndarray, is_bright: bool
) -> BackgroundSurface:
    """Fit the `values` at `list_patch_indices` that are outside the nuclei. `is_bright` fits the brightest level.

    The fit starts from the darkest patches and adds those that are within the noise of the surface. It thus follows
    uneven illumination but not the step up to cytoplasm, and noise does not bias it as it would a low percentile.
    """
    sign, terms, ones = -1 if is_bright else 1, _plan_patches(shape)[1], np.ones(values.shape[1])
    is_valid = is_outside & np.isfinite(values) if values.dtype.kind == "f" else is_outside
    # Patches that overlap a nucleus hold its blurred edge; they serve only where few others exist.
    is_clear, counts = is_outside @ ones == len(ones), is_valid @ ones
    rows = np.flatnonzero((counts > 0) & (is_clear if np.count_nonzero(is_clear) >= 8 else True))
    is_valid, counts = is_valid[rows], counts[rows]
    values = np.where(is_valid, values[rows], 0).astype(float)
    means = values @ ones / counts
    variances = np.square((values - means[:, None]) * is_valid) @ ones / np.maximum(counts - 1, 1)
    selected = ~_find_zero_padding(means, variances)
    if not selected.any():
        return BackgroundSurface(shape, np.full(terms.shape[1], np.nan), (np.nan, np.nan), np.nan)
    means, variances, terms = sign * means[selected], variances[selected], terms[rows[selected]]
    level = get_quantile(means, _SEED_FRACTION)
    means, inliers = means - level, means <= level
    standard_error = math.sqrt(get_quantile(variances[inliers], 0.5) / counts.max())
    inliers = np.abs(means) <= max(3 * standard_error, -get_quantile(means, _SEED_FRACTION / 3))
    penalty = np.diag([0] + [_RIDGE] * (terms.shape[1] - 1))
    for _ in range(_MAX_ITERATIONS):
        design, inlier_count = terms.compress(inliers, 0), np.count_nonzero(inliers)
        normal_matrix = design.T @ design + penalty * (1 + _PATCH_COUNT / inlier_count)
        coefficients = np.linalg.solve(normal_matrix, means[inliers] @ design)
        surface = terms @ coefficients
        residuals = np.abs(means - surface)
        sigma = max(standard_error, MAD_TO_SIGMA * get_quantile(residuals[inliers], 0.5))
        inliers = residuals <= 2.5 * sigma
        if np.count_nonzero(inliers) <= 1.02 * inlier_count:
            break
    coefficients[0] += level
    fitted = sign * (level + surface[inliers])
    noise = math.sqrt(get_quantile(variances[inliers], 0.5))
    return BackgroundSurface(shape, sign * coefficients, (fitted.min(), fitted.max()), noise)


def compute_background_columns(mean: np.ndarray, areas: np.ndarray, background: np.ndarray, noise: float) -> Table:
    corrected = mean - background
    columns = {"background": background, "background_noise": np.full(len(mean), noise)}
    return columns | {"corrected_mean": corrected, "corrected_sum": corrected * areas}


@lru_cache(maxsize=8)
def _plan_patches(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the patches' pixel indices, and the surface's terms at their centres."""
    ndim = len(shape)
    sides = np.minimum([1] * (ndim - 2) + [_PATCH_SIDE] * 2, shape)
    counts = shape // sides
    stride = max((math.prod(counts.tolist()) / _PATCH_COUNT) ** (1 / ndim), 1)
    grid = np.indices(np.ceil(counts / stride).astype(int).tolist()).reshape(ndim, -1).T
    corners = ((grid + 0.5) / (grid[-1] + 1) * counts).astype(int) * sides
    offsets = np.ravel_multi_index(tuple(np.indices(sides.tolist()).reshape(ndim, -1)), shape)
    indices = np.ravel_multi_index(tuple(corners.T), shape)[:, None] + offsets
    return indices, _compute_terms(corners + (sides - 1) / 2, shape)


def _compute_terms(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    linear = list(((2 * points + 1) / shape - 1).T)
    quadratic = [a * b for a, b in itertools.combinations_with_replacement(linear, 2)]
    return np.stack([np.ones(len(points)), *linear, *quadratic], 1)


def get_quantile(values: np.ndarray, fraction: float) -> float:
    """Return the order statistic at `fraction` (below 1) of a 1D array, without the overhead of `np.quantile`."""
    rank = int(fraction * len(values))
    return float(np.partition(values, rank)[rank])


def _find_zero_padding(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Mark the all-zero patches of a stitched or registered image, but not those of a background clipped at zero."""
    is_zero = (means == 0) & (variances == 0)
    if not is_zero.any() or is_zero.all():
        return np.zeros_like(is_zero)
    level = get_quantile(means[~is_zero], 0.1)
    variance = get_quantile(variances[~is_zero & (means <= level)], 0.5)
    is_offset = level > 3 * math.sqrt(variance) > 0 and is_zero.mean() < 0.5
    return is_zero & is_offset
