"""The probability that a region is a nucleus."""

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.methods.learned.features import LOG_AREA, describe_regions
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.regions import Regions
from nucseg.methods.learned.stains import MIN_STAIN_DENSITY, STAINS
from nucseg.ops.padding import is_in_constant_rectangle
from nucseg.ops.statistics import compute_sigmoid

# The sets that were fitted on label many small fragments, which most users count as debris.
_DEBRIS_AREAS, _DEBRIS_LOG_ODDS = (0.2, 0.3), (-4.0, 0.0)
_UNIFORM_SPREADS = (0.45, 0.58)  # of the log area: among mixed sizes, a small object is no surprise


def score_regions(regions: Regions, population: np.ndarray, classifier: Network) -> np.ndarray:
    """Return the float32 probability that each region matches a nucleus with an IoU over 0.5; 0 for the background."""
    log_odds = classifier.classify(describe_regions(regions, population))[:, 0]
    relative_areas = regions.areas[1:] / np.exp(population[LOG_AREA])
    uniformity = np.interp(population.reshape(2, -1)[1, LOG_AREA], _UNIFORM_SPREADS, (1, 0))
    log_odds = (
        log_odds + uniformity * np.interp(relative_areas, _DEBRIS_AREAS, _DEBRIS_LOG_ODDS) * ~regions.on_border[1:]
    )
    return np.concatenate([[0], compute_sigmoid(log_odds)], dtype=np.float32)


def find_artefacts(image: np.ndarray, appearance: Appearance, step: float, regions: Regions) -> np.ndarray:
    """Return which of the regions 1..n are blanked or saturated rectangles, or lack a stain that was named."""
    means = regions.sums[1:] / regions.sums[1:, :1]
    artefacts = is_in_constant_rectangle(image, (means[:, 1:3] + 0.5) * step - 0.5)
    if appearance.stain in STAINS.values():
        # The compression is close to linear at such low values.
        artefacts |= means[:, 14] * appearance.contrast < MIN_STAIN_DENSITY
    return artefacts
