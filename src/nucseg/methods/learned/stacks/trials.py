"""Choose a window of a stack on which to try an appearance, and measure the nuclei that a trial gives."""

from typing import NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.methods.learned.stacks.candidates import Candidates, get_sizes, get_steps
from nucseg.methods.learned.stacks.grid import resample_stain, smooth_volume
from nucseg.methods.learned.stacks.regions import compute_means, compute_variances

_BORDER_PENALTY = 20.0


class Measurement(NamedTuple):
    """The confident nuclei of a trial.

    Attributes
    ----------
    nucleus_count : float
        Their number, with doubtful ones discounted.
    quality : float
        The typical confidence of all regions.
    sizes : ndarray, shape (3,)
        Their typical extent in image voxels along (z, y, x).
    contact : float
        The fraction of the surface of all regions along which they touch.
    """

    nucleus_count: float
    quality: float
    sizes: np.ndarray
    contact: float


def measure_candidates(candidates: Candidates) -> Measurement:
    sums, confidence = candidates.regions.sums[1:], candidates.confidence[1:].astype(float)
    means, volumes = compute_means(sums), sums[:, 0]
    weights = confidence**2 * volumes / (1 + _BORDER_PENALTY * means.border)
    shared_faces = 2 * float(candidates.regions.contacts[:, 0].sum())
    contact = shared_faces / (shared_faces + float(means.free_faces @ volumes) + 1)
    if weights.sum() < 1:
        return Measurement(0.0, 0.0, get_sizes(candidates.appearance), contact)
    # Along a diameter d, a solid ellipsoid has a variance of d ** 2 / 20.
    sizes = np.exp((np.log(20 * compute_variances(means)) * weights).sum(axis=1) / weights.sum() / 2)
    mass = np.sqrt(volumes) * np.maximum(means.certainty, 0)
    quality = float((confidence * mass).sum() / (mass.sum() + 1))
    return Measurement(float((confidence**2).sum()), quality, sizes * get_steps(candidates.appearance), contact)


def crop_sample(image: np.ndarray, appearance: Appearance, voxel_count: float) -> np.ndarray:
    """Return the window of about `voxel_count` working voxels that has the most structure at the scale of nuclei."""
    steps, shape = np.array(get_steps(appearance)), np.array(image.shape[:3])
    extents, sides = shape / steps, np.zeros(3)
    for rank, axis in enumerate(np.argsort(extents)):
        sides[axis] = min(extents[axis], voxel_count ** (1 / (3 - rank)))
        voxel_count /= sides[axis]
    sides = np.minimum(np.round(sides * steps).astype(int), shape)
    if (sides == shape).all():
        return image
    cell = np.maximum(np.round(4 * steps), 1)
    cells = resample_stain(image, appearance, cell.tolist())
    structure = np.abs(cells - smooth_volume(cells, (1, 3, 3))) / appearance.contrast
    scores = smooth_volume(np.minimum(structure, 0.5) ** 2, (0.6 * sides / cell).clip(1).tolist())
    centre = (np.array(np.unravel_index(scores.argmax(), scores.shape)) + 0.5) * cell
    starts = (centre - sides / 2).clip(0, shape - sides).astype(int)
    return np.ascontiguousarray(image[*map(slice, starts, starts + sides, strict=True)])
