"""Choose a threshold from candidates that are known to be true or false."""

import numpy as np


def maximize_dice(scores: np.ndarray, is_match: np.ndarray, true_count: int, fallback: float) -> float:
    """Return the midpoint between two scores that maximises Dice, or `fallback` if that is as good."""
    if not is_match.any():
        return fallback
    levels = np.unique(scores).astype(np.float64)
    detected = len(scores) - np.searchsorted(np.sort(scores), [*levels, fallback])
    true_positives = is_match.sum() - np.searchsorted(np.sort(scores[is_match]), [*levels, fallback])
    dice = 2 * true_positives / (true_count + detected)
    if dice[-1] == dice.max():
        return fallback
    best = int(dice.argmax())
    return float(levels[best] + levels[best - 1]) / 2 if best else 0.95 * float(levels[0])
