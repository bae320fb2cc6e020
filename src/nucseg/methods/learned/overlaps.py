"""Split nuclei that overlap so far that only their size shows them to be two."""

import math

import numpy as np

from nucseg.methods.learned.regions import Regions
from nucseg_core import merging

_MIN_COUNT = 20
_MAX_SPREAD = 0.16  # the standard deviation of the log area, up to which size is proof
_MIN_SIGMAS, _MIN_AREA_RATIO = 2.5, 1.22
_PAIR_ASPECTS, _MAX_ROUND_ASPECT = (1.22, 2.2), 1.2


def measure_pair_area(regions: Regions, confidence: np.ndarray) -> float:
    """Return the area above which a region is a pair; 0 unless the confident nuclei are round and alike in size."""
    is_confident = confidence > 0.5
    areas = np.sort(regions.areas[is_confident])
    if len(areas) < _MIN_COUNT:
        return 0.0
    # The lower half of the distribution has no pairs in it.
    lower, median = math.log(areas[len(areas) // 6]), math.log(areas[len(areas) // 2])
    if median - lower > _MAX_SPREAD or np.median(_measure_axes(regions)[0][is_confident]) > _MAX_ROUND_ASPECT:
        return 0.0
    return math.exp(median) * max(math.exp(_MIN_SIGMAS * (median - lower)), _MIN_AREA_RATIO)


def split_pairs(candidates: np.ndarray, regions: Regions, pair_area: float) -> np.ndarray:
    """Cut, in place, the elongated `candidates` above `pair_area` across their long axis.

    Returns the region that each label, old or new, comes from.
    """
    sources = np.arange(len(regions.sums))
    if not pair_area:
        return sources
    aspects, angles = _measure_axes(regions)
    pairs = np.flatnonzero((regions.areas > pair_area) & (aspects > _PAIR_ASPECTS[0]) & (aspects < _PAIR_ASPECTS[1]))
    if len(pairs):
        new_labels = np.zeros(len(sources), np.int32)
        new_labels[pairs] = len(sources) + np.arange(len(pairs))
        lines = np.column_stack([*regions.compute_means("y", "x"), np.sin(angles), np.cos(angles)])
        merging.cut_regions(candidates, new_labels, lines)
    return np.concatenate([sources, pairs])


def _measure_axes(regions: Regions) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's aspect ratio, and the angle of its long axis from the x axis."""
    y, x, yy, xy, xx = regions.compute_means("y", "x", "yy", "xy", "xx")
    yy, xy, xx = yy - y * y + 1 / 12, xy - x * y, xx - x * x + 1 / 12
    excess = np.hypot(xx - yy, 2 * xy)
    return np.sqrt((xx + yy + excess) / (xx + yy - excess)), np.arctan2(2 * xy + 1e-6, xx - yy) / 2
