"""Foci in nuclei: local maxima of the Hessian's weaker curvature, which edges and ridges do not have."""

import numpy as np

from nucseg.analysis.background import MAD_TO_SIGMA, get_quantile
from nucseg.core.objects import Objects
from nucseg.ops.filtering import smooth_gaussian
from nucseg.ops.morphology import smooth_along_z
from nucseg_core import assays as kernel

_SAMPLE_COUNT = 128
_SCALE_NUCLEUS_COUNT, _SCALE_SPOT_COUNT = 64, 100  # enough to estimate the spots' size
_MIN_SIGMA = 0.8
_NOISE_FACTOR = 3.0  # in sigmas of one second derivative; the weaker curvature of noise rarely exceeds it
_MIN_CONTRAST = 0.25  # a spot's height as a fraction of the nucleus's diffuse signal
_LEVEL_QUANTILE = 0.45
_MIN_RISE = 0.3  # of the height that a blob's curvature implies
_FALSE_FRACTION, _FALSE_PER_NUCLEUS, _MARGIN = 0.05, 0.1, 1.25


def find_spots(objects: Objects, plane: np.ndarray, background: np.ndarray, spacing: tuple[float, ...]) -> np.ndarray:
    """Return the object index and the flat pixel index of each spot, as the columns of an (n, 2) array.

    The spots' size and the threshold are estimated from the image.
    """
    if not len(objects) or min(plane.shape[-2:]) < 3:
        return np.empty((0, 2), np.int64)
    background = np.nan_to_num(background)
    values, offset = to_finite_float32(plane, float(np.median(background)))
    # The median of the product of second differences, which spots barely affect.
    noise = MAD_TO_SIGMA / 6 * _sample_sorted(objects, values, use_differences=True)[:, _SAMPLE_COUNT // 2]
    noise = np.maximum(noise, np.median(noise))
    bottoms = objects.boxes[1][:, 0]
    offsets = background - offset

    def detect_at_scale(sigma: float, spot_sigma: float, row_count: int | None = None) -> tuple[np.ndarray, ...]:
        """Return the spots, their curvatures over the threshold, and the smoothed image, of its first rows or all."""
        rows = slice(None) if row_count is None else bottoms <= row_count
        nuclei = objects if row_count is None else objects.take(rows)
        sigma_z = max(sigma * spacing[-1] / spacing[0], 0.6) if plane.ndim == 3 else 0
        smoothed = smooth_planes(values[:row_count], sigma, sigma_z)
        # The curvature of a Gaussian spot of height 1, and the sigma of a second derivative of unit white noise.
        spot_gain = spot_sigma**2 / (spot_sigma**2 + sigma**2) ** 2
        noise_gain = np.sqrt(3 / (16 * np.pi) / max(2 * np.sqrt(np.pi) * sigma_z, 1)) / sigma**3
        ranked = _sample_sorted(nuclei, smoothed)
        diffuse, levels = ranked[:, _SAMPLE_COUNT // 4] - offsets[rows], ranked[:, int(_LEVEL_QUANTILE * _SAMPLE_COUNT)]
        floors = np.maximum(_NOISE_FACTOR * noise_gain * noise[rows], _MIN_CONTRAST * spot_gain * diffuse)
        floors = np.maximum(floors, 1e-3 * spot_gain * np.abs(ranked[:, [0, -1]] - offsets[rows, None]).max(1) + 1e-30)
        peaks, scores = _find_blobs(nuclei, smoothed, 1, floors, levels, spot_sigma**2 + sigma**2)
        dark_scores = _find_blobs(nuclei, smoothed, -1, floors, levels, spot_sigma**2 + sigma**2)[1]
        threshold = _choose_threshold(scores, dark_scores, len(nuclei))
        return peaks[scores > threshold], scores[scores > threshold] / threshold, smoothed

    has_many = plane.ndim == 2 and len(objects) > 3 * _SCALE_NUCLEUS_COUNT
    row_count = int(np.sort(bottoms)[_SCALE_NUCLEUS_COUNT]) if has_many else None
    spots, scores, smoothed = detect_at_scale(1.6, 2.0, row_count)
    if has_many and len(spots) < _SCALE_SPOT_COUNT:
        spots, scores, smoothed = detect_at_scale(1.6, 2.0)
    spot_sigma = _estimate_spot_sigma(smoothed, spots[scores >= np.median(scores), 1], 1.6) if len(spots) else 3.0
    # Little smoothing resolves close pairs; spots near the threshold need more.
    spots, scores, _ = detect_at_scale(max(0.75 * spot_sigma, _MIN_SIGMA), spot_sigma)
    if len(spots) and get_quantile(scores, 0.1) > 1.4:
        return spots
    return max(spots, detect_at_scale(1.15 * spot_sigma, spot_sigma)[0], key=len)


def to_finite_float32(plane: np.ndarray, background: float) -> tuple[np.ndarray, float]:
    """Return `plane` as contiguous float32, with `background` for non-finite pixels, and the offset subtracted."""
    if plane.dtype.kind != "f" and plane.dtype.itemsize <= 2:
        return np.ascontiguousarray(plane, np.float32), 0.0
    values = np.ascontiguousarray(np.subtract(plane, background, dtype=float), np.float32)
    return np.nan_to_num(values, copy=False, posinf=0, neginf=0), background


def smooth_planes(values: np.ndarray, sigma: float, sigma_z: float) -> np.ndarray:
    """Smooth a float32 image or stack with a Gaussian. Both sigmas are in indices."""
    if values.ndim == 2:
        return smooth_gaussian(values, sigma)
    return smooth_along_z(np.stack([smooth_gaussian(plane, sigma) for plane in values]), sigma_z)


def find_peaks(
    objects: Objects,
    values: np.ndarray,
    min_values: np.ndarray,
    min_curvatures: np.ndarray | None = None,
    sign: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return rows of (object index, flat pixel index) of the local maxima of ``sign * values``, and their heights.

    With `min_curvatures`, the maxima and heights are those of the weaker curvature. The minima are per object.
    """
    capacity = ((objects.lengths + 1) // 2).sum()
    peaks, heights = np.empty((capacity, 2), np.int64), np.empty(capacity, np.float32)
    minima = np.array([min_values, min_values if min_curvatures is None else min_curvatures], np.float32)
    stack = values.reshape(-1, *values.shape[-2:])
    count = kernel.find_peaks(
        stack, sign, min_curvatures is not None, objects.runs, objects.offsets, *minima, peaks, heights
    )
    return peaks[:count], heights[:count]


def _find_blobs(
    objects: Objects, smoothed: np.ndarray, sign: int, floors: np.ndarray, levels: np.ndarray, variance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the bright (`sign` 1) or dark blobs, and their curvatures as multiples of their object's floor.

    A blob of that `variance` must also stand out from its object's entry in `levels`, which the shoulder of the nuclear
    edge and the space between spots do not.
    """
    factor = _MIN_RISE * variance
    peaks, curvatures = find_peaks(objects, smoothed, sign * levels + factor * floors / _MARGIN, floors / _MARGIN, sign)
    is_blob = sign * (smoothed.take(peaks[:, 1]) - levels[peaks[:, 0]]) > factor * curvatures
    return peaks[is_blob], (curvatures / floors[peaks[:, 0]])[is_blob]


def _choose_threshold(bright: np.ndarray, dark: np.ndarray, nucleus_count: int) -> float:
    """Choose the score above which few blobs are false. Noise and texture make as many dark blobs as bright ones."""
    candidates = np.append(np.sort(dark)[::-1], 0)
    bright_counts = len(bright) - np.searchsorted(np.sort(bright), _MARGIN * candidates)
    is_valid = np.arange(len(candidates)) <= _FALSE_FRACTION * bright_counts + _FALSE_PER_NUCLEUS * nucleus_count
    threshold = max(_MARGIN * float(candidates[is_valid][-1]), 1)
    # Blobs that crowd just above the threshold are the tail of the texture, not a population of spots.
    accepted = bright[bright > threshold]
    is_tail = len(accepted) and get_quantile(accepted, 0.5) < _MARGIN * threshold
    return _MARGIN**2 * threshold if is_tail else threshold


def _sample_laplacian(values: np.ndarray, indices: np.ndarray, step: int = 1) -> np.ndarray:
    """Sample the negated in-plane Laplacian, with differences over `step` pixels."""
    shifts = step, -step, step * values.shape[-1], -step * values.shape[-1]
    return (4 * values.take(indices) - sum(values.take(indices + shift, mode="clip") for shift in shifts)) / step**2


def _sample_sorted(objects: Objects, values: np.ndarray, use_differences: bool = False) -> np.ndarray:
    """Return a sorted row of evenly spaced samples for each object."""
    samples, rows = np.empty((len(objects), _SAMPLE_COUNT), np.float32), values.reshape(-1, values.shape[-1])
    kernel.sample_objects(rows, objects.runs, objects.offsets, objects.areas, use_differences, samples)
    samples.sort()
    return samples


def _estimate_spot_sigma(smoothed: np.ndarray, peaks: np.ndarray, sigma: float) -> float:
    """Estimate the spots' sigma from how their Laplacian falls with the difference step, after smoothing by `sigma`."""
    ratio = np.median(_sample_laplacian(smoothed, peaks, 3) / _sample_laplacian(smoothed, peaks))
    candidates = np.linspace(1, 6, 51)
    variances = candidates**2 + sigma**2
    return float(np.interp(ratio, np.expm1(-4.5 / variances) / (9 * np.expm1(-0.5 / variances)), candidates))
