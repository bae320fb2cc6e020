"""Micronuclei: small, round, separate bodies of chromatin near a nucleus."""

from collections.abc import Sequence

import numpy as np

from nucseg.analysis.background import get_quantile
from nucseg.analysis.shapes import compute_equivalent_diameter
from nucseg.analysis.spots import find_peaks, smooth_planes, to_finite_float32
from nucseg.core.objects import Objects
from nucseg.ops.statistics import compute_weighted_median

# In diameters of a typical nucleus. The usual scoring range is 1/16 to 1/3; blur widens a small body.
_DIAMETER_RANGE = (1 / 16, 0.4)
MAX_DISTANCE = 1.0
_MIN_INTENSITY = 0.25  # of a typical nucleus, above the background
_MAX_ELONGATION = 2.0


def find_labelled_micronuclei(objects: Objects, spacing: Sequence[float] | None = None) -> np.ndarray:
    """Mark the objects that are micronuclei by their size and their distance to a nucleus.

    Parameters
    ----------
    objects : Objects
    spacing : sequence of float, optional
        The pixel size along each axis.

    Returns
    -------
    ndarray of bool, shape (len(objects),)
    """
    return assign_labelled_micronuclei(objects, spacing) >= 0


def assign_labelled_micronuclei(objects: Objects, spacing: Sequence[float] | None) -> np.ndarray:
    """Return the index of each labelled micronucleus's nucleus, and -1 for the other objects."""
    parents = np.full(len(objects), -1)
    if len(objects):
        steps = _normalize_spacing(objects, spacing)
        diameters, typical = _compute_diameters(objects, steps)
        is_small = diameters <= _DIAMETER_RANGE[1] * typical
        candidates, nuclei = np.flatnonzero(is_small & ~objects.on_border), np.flatnonzero(~is_small)
        if len(candidates):
            nearest = _find_nearest(objects.take(nuclei), objects.centres[candidates], steps, MAX_DISTANCE * typical)
            parents[candidates] = np.where(nearest >= 0, nuclei[nearest], -1)
    return parents


def count_unlabelled_micronuclei(
    objects: Objects,
    labels: np.ndarray,
    plane: np.ndarray,
    statistics: dict[str, np.ndarray],
    spacing: Sequence[float] | None,
) -> np.ndarray:
    """Detect micronuclei outside `labels` in the nuclear channel `plane`, and count them for each of `objects`.

    `labels` has the ids 1..n for `objects`, and larger ids for nuclei that are not measured.
    """
    counts = np.zeros(len(objects), np.int64)
    is_valid = np.isfinite(statistics["corrected_mean"])
    if not is_valid.any():
        return counts
    steps = _normalize_spacing(objects, spacing)
    typical = _compute_diameters(objects, steps)[1]
    background, contrast, noise = (
        np.median(statistics[name][is_valid]) for name in ("background", "corrected_mean", "background_noise")
    )
    sigma = max(typical / 40, 0.7)
    values, offset = to_finite_float32(plane, background)
    smoothed, level = smooth_planes(values, sigma, sigma / steps[0]), background - offset
    if contrast < 0:
        smoothed, level = -smoothed, -level
    threshold = max(_MIN_INTENSITY * abs(contrast), 2 * noise / sigma)
    peaks = find_peaks(Objects.make_full(labels.shape), smoothed, np.array([level + threshold]))[0][:, 1]
    peaks = peaks[labels.take(peaks) == 0]
    is_claimed = np.zeros(labels.shape, bool)
    centres = []
    for peak in peaks[np.argsort(-smoothed.take(peaks), kind="stable")]:
        position = np.array(np.unravel_index(peak, labels.shape))
        if not is_claimed.take(peak) and _segment_body(
            smoothed, labels, is_claimed, position, steps, typical, threshold
        ):
            centres.append(position)
    if not centres:
        return counts
    nuclei = Objects.from_labels(labels)
    nuclei = nuclei.take(~find_labelled_micronuclei(nuclei, spacing))
    nearest = _find_nearest(nuclei, np.reshape(centres, (-1, labels.ndim)), steps, MAX_DISTANCE * typical)
    indices = nuclei.ids[nearest[nearest >= 0]] - 1
    return np.bincount(indices[indices < len(objects)], minlength=len(objects))


def _segment_body(
    smoothed: np.ndarray,
    labels: np.ndarray,
    is_claimed: np.ndarray,
    peak: np.ndarray,
    steps: np.ndarray,
    typical: float,
    threshold: float,
) -> bool:
    """Mark the half-maximum region around `peak` in `is_claimed`, and return whether it is a new micronucleus."""
    from scipy import ndimage

    radius = np.ceil(_DIAMETER_RANGE[1] * typical / steps).astype(int) + 1
    low = np.maximum(peak - radius, 0)
    window = tuple(map(slice, low, peak + radius + 1, strict=True))
    values, is_outside, position = smoothed[window], labels[window] == 0, tuple(peak - low)
    base = get_quantile(values[is_outside], 0.25)
    if values[position] - base < threshold:
        return False
    # A body that touches a nucleus joins its blurred edge at half maximum, so the pixels next to a label are left out.
    is_clear = ndimage.binary_erosion(is_outside, border_value=1)
    for fraction in (0.5, 0.7):
        components = ndimage.label(is_clear & (values > base + fraction * (values[position] - base)))[0]
        body = (components == components[position]) & (components > 0)
        if not body.any() or is_claimed[window][body].any():
            return False
        points = np.argwhere(body)
        diameter = compute_equivalent_diameter(len(points) * steps.prod(), len(steps))
        is_cut = (points[:, -2:] == 0).any() or (points[:, -2:] == np.array(body.shape[-2:]) - 1).any()
        variances = np.linalg.eigvalsh(np.cov((points * steps)[:, -2:].T, bias=True)) + 1 / 12
        is_round = variances[1] <= _MAX_ELONGATION**2 * variances[0]
        if is_round and not is_cut:
            is_claimed[window] |= body
            return bool(max(_DIAMETER_RANGE[0] * typical, 2) <= diameter <= _DIAMETER_RANGE[1] * typical)
    is_claimed[window] |= body
    return False


def _normalize_spacing(objects: Objects, spacing: Sequence[float] | None) -> np.ndarray:
    return np.ones(len(objects.shape)) if spacing is None else np.divide(spacing, spacing[-1])


def _compute_diameters(objects: Objects, steps: np.ndarray) -> tuple[np.ndarray, float]:
    """Return each diameter, and their median weighted by area, which many micronuclei do not lower."""
    diameters = compute_equivalent_diameter(objects.areas * steps.prod(), len(steps))
    return diameters, compute_weighted_median(diameters, objects.areas)


def _find_nearest(nuclei: Objects, points: np.ndarray, steps: np.ndarray, max_distance: float) -> np.ndarray:
    """Return the index of the nucleus with the pixel nearest to each point, or -1 beyond `max_distance`."""
    nearest = np.full(len(points), -1)
    order = np.argsort(nuclei.runs[:, 0] % nuclei.shape[-2], kind="stable")
    (z, y), (starts, stops) = np.divmod(nuclei.runs[order, 0], nuclei.shape[-2]), nuclei.runs[order, 1:].T
    for index, point in enumerate(points):
        rows = slice(*np.searchsorted(y, point[-2] + np.array([-1, 1]) * (max_distance / steps[-2] + 1)))
        squares = (point[-1].clip(starts[rows], stops[rows] - 1) - point[-1]) ** 2
        squares = squares + ((y[rows] - point[-2]) * steps[-2]) ** 2
        if len(steps) == 3:
            squares += ((z[rows] - point[0]) * steps[0]) ** 2
        if squares.min(initial=np.inf) <= max_distance**2:
            nearest[index] = nuclei.owners[order[rows][squares.argmin()]]
    return nearest
