"""What the classifiers see of a region, and of a pair of adjacent regions, beside the image's typical nucleus."""

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.methods.learned.regions import Regions
from nucseg_core import description

LOG_AREA: int = description.log_area_index


def measure_population(regions: Regions) -> np.ndarray:
    """Return the means and then the spreads of the leading measurements, over the large, confident, whole regions."""
    population = np.zeros(description.population_size)
    description.measure_population(regions.sums, regions.pairs, regions.contacts, population)
    return population


def describe_regions(regions: Regions, population: np.ndarray) -> np.ndarray:
    """Return one row of features for each of the regions 1..n."""
    features = np.empty((len(regions.sums) - 1, description.region_feature_count), np.float32)
    description.describe_regions(
        regions.sums, regions.pairs, regions.contacts, _validate_population(population), features
    )
    return features


def describe_pairs(regions: Regions, population: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (smaller, larger) regions of each pair, and the features of both, of their union and of their edge."""
    pairs = np.empty_like(regions.pairs)
    features = np.empty((len(pairs), description.pair_feature_count), np.float32)
    description.describe_pairs(
        regions.sums, regions.pairs, regions.contacts, _validate_population(population), pairs, features
    )
    return pairs, features


def _validate_population(population: np.ndarray) -> np.ndarray:
    """A population may come from a stored appearance."""
    if population.shape != (description.population_size,):
        raise NucsegError(f"the appearance has {population.size} learned_moments, not {description.population_size}")
    return population
