"""Judge which level of the pyramid shows nuclei, and of which polarity."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nucseg.methods.learned.network import Network
from nucseg.methods.learned.pyramid import LEVEL_COUNT, LEVEL_DIAMETER, Scan, View
from nucseg_core import evidence

_CONTEXT_LEVELS = 2  # on each side of the level that is judged
_LEVELS = np.arange(LEVEL_COUNT)
_WINDOWS = _LEVELS[:, None] + np.arange(2 * _CONTEXT_LEVELS + 1)
_BINS = np.arange(evidence.bin_count)
WEIGHT_COLUMN, _PEAK_COLUMN = map(evidence.pooled_columns.index, ("weight", "peak"))
_RESOLVED_OCTAVES = 0.8  # below a level's best diameter, down to which it measures nuclei
_MIN_RESOLVED_PROBABILITY = 0.88


class Verdict(NamedTuple):
    """For each polarity and level: the probability of nuclei, their diameter as a fractional level, and its error."""

    views: list[View]
    probabilities: np.ndarray
    positions: np.ndarray
    errors: np.ndarray


def describe_levels(scan: Scan) -> np.ndarray:
    """Return features of shape (2, LEVEL_COUNT, k), of bright and of dark nuclei at each level and those beside it."""
    views = scan.views
    sums, weights = np.zeros((LEVEL_COUNT, *views[0].sums.shape)), np.zeros((LEVEL_COUNT, 1))
    for view in views:
        peak = np.maximum(sums[view.level, :, _PEAK_COLUMN], view.sums[:, _PEAK_COLUMN])
        sums[view.level] += view.sums
        sums[view.level, :, _PEAK_COLUMN], weights[view.level] = peak, view.weight
    first, stop = min(view.level for view in views), max(view.level for view in views) + 1
    columns = sums[first:stop].transpose(2, 0, 1)
    total, presence, peak, stain, spread, count = columns[len(_BINS) :]
    histogram = columns[: len(_BINS)] / total
    confidence = histogram.sum(axis=0)
    logarithms = np.log(
        [
            total / count + 1e-4,
            presence / count,
            total * weights[first:stop] + 0.03,
            1.001 - confidence,
            1.0001 - peak,
            spread / count + 0.03,
            count,
        ]
    )
    mean_bin = histogram.T @ _BINS / (confidence.T + 1e-6)
    own = np.concatenate([np.sqrt(histogram), [mean_bin.T, stain / total], logarithms, [np.ones_like(total)]]).T
    levels = np.zeros((2, LEVEL_COUNT + 2 * _CONTEXT_LEVELS, 2 * own.shape[2] - 3), np.float32)
    levels[:, first + _CONTEXT_LEVELS : stop + _CONTEXT_LEVELS] = np.concatenate([own, own[::-1, :, :-3]], axis=2)
    context = np.empty((2, LEVEL_COUNT, 4), np.float32)
    context[..., 0], context[..., 1], context[..., 2] = [[0], [1]], _LEVELS == 0, first > _LEVELS
    context[..., 3] = scan.retention
    return np.concatenate([levels[:, _WINDOWS].reshape(2, LEVEL_COUNT, -1), context], axis=2)


def judge_levels(scans: Iterable[Scan], classifier: Network, diameter: float | None) -> Verdict:
    """Take `scans` from `scan_pyramid` until they resolve the nuclei. With a `diameter`, only that size counts."""
    for scan in scans:
        views = scan.views
        finest = min(view.level for view in views)
        if diameter and finest and diameter < 0.75 * LEVEL_DIAMETER * 2**finest:
            continue
        features = describe_levels(scan).reshape(2 * LEVEL_COUNT, -1)
        outputs = classifier.classify(features).reshape(2, LEVEL_COUNT, -1)
        odds = np.exp(outputs[..., 0].clip(-60, 60), dtype=float) * (max(view.level for view in views) >= _LEVELS)
        if diameter:
            odds *= np.exp(-((_LEVELS - np.log2(diameter / LEVEL_DIAMETER).clip(0, LEVEL_COUNT - 1)) ** 2))
        # An empty image has odds of 1.
        verdict = Verdict(views, odds / (1 + odds.sum()), _LEVELS + outputs[..., 1].clip(-1.5, 1.5), outputs[..., 2])
        resolved = verdict.probabilities[verdict.positions > finest - _RESOLVED_OCTAVES].sum()
        if diameter or resolved > _MIN_RESOLVED_PROBABILITY:
            break
    return verdict
