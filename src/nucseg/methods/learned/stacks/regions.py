"""Propose: from the network's inputs to regions of working voxels."""

from collections import namedtuple
from typing import Any

import numpy as np

from nucseg.methods.learned.regions import Regions
from nucseg_core import volume_moments, volume_voting

MIN_LOGIT = -0.8

_Columns: Any = namedtuple("_Columns", volume_moments.region_columns)  # type: ignore[misc]


def find_regions(inputs: np.ndarray, outputs: np.ndarray, shape: tuple[int, ...]) -> Regions:
    """Return one region for each connected set of foreground voxels that vote for one centre.

    The sums are those that `volume_moments` names, and `Regions.areas` are volumes.
    """
    fragments = np.empty(shape, np.int32)
    count = volume_voting.find_fragments(outputs, MIN_LOGIT, fragments)
    sums, pairs, contacts = volume_moments.sum_regions(fragments, count, outputs, inputs)
    return Regions(fragments, np.arange(count + 1, dtype=np.int32), sums, pairs, contacts)


def compute_means(sums: np.ndarray) -> Any:
    """Return a named tuple of the columns of `sums`, each divided by the volume."""
    return _Columns(*sums.T / np.maximum(sums[:, 0], 1))


def compute_variances(means: Any) -> np.ndarray:
    """Return the (3, n) variances of the regions' coordinates along z, y and x."""
    return np.array([means.zz - means.z**2, means.yy - means.y**2, means.xx - means.x**2]) + 1 / 12


def count_contact_faces(regions: Regions) -> np.ndarray:
    """Return how many voxel faces each region shares with others."""
    return np.bincount(regions.pairs.ravel(), regions.contacts[:, 0].repeat(2), len(regions.sums))
