"""What the classifiers see of a 3D region, and of a pair of adjacent ones, beside the stack's typical nucleus."""

import numpy as np

from nucseg.methods.learned.regions import Regions
from nucseg.methods.learned.stacks.grid import WORKING_SIZES
from nucseg.methods.learned.stacks.regions import compute_means, compute_variances, count_contact_faces

_PRIOR_WEIGHT = 40.0  # in working voxels: one or two nuclei say little about the population
_PRIOR_SPREAD = 0.5
_PRIOR_LOG_VOLUME = float(np.log(np.pi / 6 * WORKING_SIZES.prod()))


def measure_population(regions: Regions) -> np.ndarray:
    """Return the mean and spread of the log volume, and the mean certainty, of the large, confident, whole regions."""
    means, volumes = compute_means(regions.sums[1:]), regions.areas[1:]
    weights = np.append(volumes * np.maximum(means.certainty, 0.05) ** 3 / (1 + 30 * means.border), _PRIOR_WEIGHT)
    sizes, certainties = np.append(np.log(volumes), _PRIOR_LOG_VOLUME), np.append(means.certainty, 0.5)
    size = np.average(sizes, weights=weights)
    spread = np.sqrt(
        np.average((sizes - size) ** 2, weights=weights) + _PRIOR_WEIGHT * _PRIOR_SPREAD**2 / weights.sum()
    )
    return np.array([size, spread, np.average(certainties, weights=weights)])


def describe_regions(regions: Regions, population: np.ndarray) -> np.ndarray:
    """Return one row of features for each of the regions 1..n."""
    return _add_context(_measure_regions(regions.sums[1:], count_contact_faces(regions)[1:], population), population)


def describe_pairs(regions: Regions, population: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (smaller, larger) regions of each pair, and the features of both, their union and their faces."""
    volumes, pairs = regions.areas, regions.pairs
    pairs = np.where((volumes[pairs[:, 0]] > volumes[pairs[:, 1]])[:, None], pairs[:, ::-1], pairs)
    sums, faces, shared = regions.sums[pairs.T], count_contact_faces(regions)[pairs.T], regions.contacts[:, 0]
    parts = _measure_regions(
        np.vstack([*sums, sums.sum(axis=0)]), np.hstack([*faces, faces.sum(axis=0) - 2 * shared]), population
    )
    z_fraction, jump, logit, local = regions.contacts[:, 1:].T / shared
    smaller, larger = map(compute_means, sums)
    votes = [(means.vote_z, means.vote_y, means.vote_x) for means in (smaller, larger)]
    contact = [
        np.log(shared / volumes[pairs[:, 0]] ** (2 / 3)),
        z_fraction,
        np.log(jump + 0.1),
        np.log(np.linalg.norm(np.subtract(votes[0], votes[1]), axis=0) + 0.5),
        np.arcsinh(logit),
        np.minimum(smaller.local, larger.local) - local,
        np.abs(smaller.local - larger.local),
    ]
    return pairs, _add_context(np.vstack([parts.reshape(-1, len(pairs)), contact]), population)


def _measure_regions(sums: np.ndarray, contact_faces: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Return the (k, n) measurements of the rows of `sums`, whose regions share `contact_faces` with others."""
    means, volume = compute_means(sums), sums[:, 0]
    zz, yy, xx = compute_variances(means)
    zy, zx, yx = means.zy - means.z * means.y, means.zx - means.z * means.x, means.yx - means.y * means.x
    determinant = zz * yy * xx + 2 * zy * zx * yx - zz * yx**2 - yy * zx**2 - xx * zy**2
    votes = np.array([means.vote_z, means.vote_y, means.vote_x])
    side, contact = np.cbrt(volume), contact_faces / volume
    surface, free_faces = means.border + means.free_faces + contact, means.free_faces + 1 / volume
    logarithms = [
        zz,
        yy + xx,
        (zz + yy + xx) / np.cbrt(determinant),
        np.sqrt(determinant) / volume,
        surface * side,
        np.maximum(means.vote_square - (votes**2).sum(axis=0), 0) + 0.05,
        np.linalg.norm(votes - (means.z, means.y, means.x), axis=0) / side + 0.02,
        np.maximum(means.stain, 0) + 0.05,
        np.maximum(means.local_square - means.local**2, 0) + 0.02,
        np.maximum(means.edge_stain / free_faces, 0) + 0.01,
    ]
    size = np.log(volume) - population[0]
    edge = means.edge_local / free_faces, np.arcsinh(means.edge_logit / free_faces)
    interior = np.arcsinh(means.logit), means.certainty, means.local
    fractions = np.sqrt(means.border / surface), contact / surface
    return np.array([size, np.arcsinh(size / population[1]), *np.log(logarithms), *edge, *interior, *fractions])


def _add_context(features: np.ndarray, population: np.ndarray) -> np.ndarray:
    return np.vstack([features, population[:, None].repeat(features.shape[1], axis=1)]).T.astype(np.float32)
