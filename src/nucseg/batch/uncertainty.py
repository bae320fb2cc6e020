"""Flag images on which the default method is uncertain."""

import numpy as np

MIN_MEAN_CONFIDENCE = 0.82


def is_uncertain(confidence: np.ndarray) -> bool:
    """Return whether an image needs review, given the calibrated confidence of each nucleus that was kept."""
    return len(confidence) > 0 and float(confidence.mean()) < MIN_MEAN_CONFIDENCE
