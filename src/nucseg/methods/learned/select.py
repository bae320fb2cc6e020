"""Choose which adjacent regions are parts of one nucleus."""

import numpy as np

from nucseg.methods.learned.features import describe_pairs
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.regions import Regions
from nucseg_core import merging

ROUND_COUNT = 2
MERGE_BIAS = 0.8  # in log odds: simulated overlaps make splitting seem more often right than it is
MAX_FRAGMENT_AREA = 3  # in working pixels: such a region always joins a neighbour


def merge_regions(regions: Regions, population: np.ndarray, classifier: Network) -> Regions:
    """Return `regions` with the pairs merged that `classifier` takes for one nucleus."""
    for _ in range(ROUND_COUNT):
        if not len(regions.pairs):
            break
        pairs, features = describe_pairs(regions, population)
        merged = merge_pairs(regions, pairs, classifier.classify(features)[:, 0] + MERGE_BIAS)
        if merged is regions:
            break
        regions = merged
    return regions


def merge_pairs(regions: Regions, pairs: np.ndarray, log_odds: np.ndarray) -> Regions:
    """Join each region to its most probable larger neighbour alone, so that a sliver cannot bridge two nuclei."""
    numbers = np.empty(len(regions.sums), np.int32)
    count = merging.number_merged_regions(regions.sums, pairs, log_odds.astype(float), MAX_FRAGMENT_AREA, numbers)
    return regions if count == len(numbers) else regions.merge(numbers, count)
