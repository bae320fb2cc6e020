"""Settle a doubtful polarity or size by segmenting a window of the image under each hypothesis."""

from typing import NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.methods.learned.candidates import find_candidates
from nucseg.methods.learned.hypotheses import Hypothesis
from nucseg.methods.learned.network import load_network

CONFIDENT_TRIAL, _FAILED_TRIAL = 0.9, 0.5  # typical confidences
_WINDOW_DIAMETERS = 10
_PRIOR_COUNT = 1.5  # a few doubtful nuclei say little about the size


class Rival(NamedTuple):
    """A hypothesis, and the appearance that follows from it."""

    hypothesis: Hypothesis
    appearance: Appearance


class Trial(NamedTuple):
    """The nuclei's typical `confidence`, the coefficient of `variation` within them, and further `statistics`."""

    confidence: float
    variation: float
    statistics: np.ndarray


def run_trial(image: np.ndarray, rival: Rival) -> Trial:
    """Segment a window round the best evidence for `rival`."""
    hypothesis, appearance = rival
    side = int(_WINDOW_DIAMETERS * appearance.diameter)
    top, left = np.minimum(hypothesis.evidence.centre - side // 2, np.subtract(image.shape[:2], side)).clip(0)
    window = np.ascontiguousarray(image[top : top + side, left : left + side])
    _, proposals, regions, confidence = find_candidates(window, appearance)
    sizes = np.log2(2 * np.sqrt(regions.areas / np.pi + 1e-3) * proposals.step / appearance.diameter)
    values = np.array([sizes, sizes**2, *regions.compute_means("log_radius", "log_error", "certainty", "stain")])
    weights = confidence**2 * 2**sizes * np.where(regions.on_border, 0.3, 1)
    coverage = np.array([confidence, 1 - confidence]) @ regions.areas / regions.fragments.size
    typical_confidence = (confidence**3).sum() / ((confidence**2).sum() + 0.5)
    logarithms = np.log([confidence.max() + 0.05, 1.002 - confidence.max(), weights.sum() + 0.1, *(coverage + 0.005)])
    mean, square = regions.compute_means("stain", "stain_square")
    variation = np.average(np.sqrt((square - mean**2).clip(0)) / (abs(mean) + 0.1), weights=confidence**2 + 1e-9)
    statistics = np.concatenate([logarithms, values @ weights / (weights.sum() + _PRIOR_COUNT)])
    return Trial(float(typical_confidence), float(variation), statistics)


def describe_rivals(image: np.ndarray, rivals: list[Rival]) -> np.ndarray:
    """Return one row of features for each of `rivals`: its trial, its evidence, and how it compares with the others."""
    trials = np.array(
        [(trial.confidence, *trial.statistics) for trial in (run_trial(image, rival) for rival in rivals)]
    )
    probability, error, clarity, area, diameter, contrast, is_tissue = np.transpose(
        [
            (
                one.probability,
                one.evidence.error,
                one.evidence.clarity,
                one.evidence.area,
                own.diameter,
                own.contrast,
                own.tissue,
            )
            for one, own in rivals
        ]
    )
    probability /= max(probability.sum(), 1)
    compared = np.array([trials[:, 0], *np.log([probability, area + 1, diameter, contrast / contrast.max() + 0.02])])
    evidence = [np.log(probability), np.log(1.01 - probability), error, clarity, np.log(diameter), is_tissue]
    return np.column_stack([trials, *evidence, *(compared - compared.max(axis=1, keepdims=True))]).astype(np.float32)


def select_rival(image: np.ndarray, rivals: list[Rival]) -> tuple[Appearance, float]:
    """Return the appearance of the best of `rivals`, and its corrected diameter."""
    features = describe_rivals(image, rivals)
    scores, corrections = load_network("trial").classify(features).T
    # The linear model extrapolates badly to a trial that finds nothing, which must not beat a confident one.
    if features[:, 0].max() > CONFIDENT_TRIAL:
        scores = np.where(features[:, 0] < _FAILED_TRIAL, -np.inf, scores)
    best = int(scores.argmax())
    hypothesis, appearance = rivals[best]
    return appearance, hypothesis.evidence.diameter * 2 ** float(corrections[best].clip(-1, 1))
