"""Draw the regions at full resolution, with edges that follow the image's own voxels."""

import numpy as np

from nucseg.methods.learned.stacks.candidates import Candidates, get_steps
from nucseg.methods.learned.stacks.grid import get_linear_stain
from nucseg.methods.learned.stacks.regions import compute_means, count_contact_faces
from nucseg_core import volume_painting

_MIN_CONFIDENCE = 0.02  # below it, a region is no candidate at any threshold
_EDGE_FRACTION = 0.22  # of the way from the surroundings' intensity to the nucleus's
_EDGE_SPREAD = 0.3  # of the intensity along a true edge, in the same unit
_MAX_HEIGHT = 1.2  # in units of the contrast: a far brighter object, such as a mitosis, is outlined like the others
_NOISE_FACTOR = 3.0  # nuclei are noisier than the background, and noise would roughen their surfaces
_MAX_EVIDENCE = 4.0  # in log odds
_MAX_LOGIT = 2.0  # clipped logits interpolate like the fractions of a voxel that they stand for
# Interpolation closes narrow gaps, so the edge's log odds rise with the fraction of the surface that touches others.
_CONTACT_FRACTIONS, _EDGE_BIASES = (0.0, 0.4), (0.0, 0.7)


def paint_candidates(image: np.ndarray, candidates: Candidates, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels of the `candidates` from `threshold` up, numbered in raster order, and their confidences.

    Every candidate claims its voxels, whether kept or not, so that a threshold changes no other outline.
    """
    appearance, outputs, regions, confidence = candidates
    working = regions.to_labels(confidence >= _MIN_CONFIDENCE)
    tables = locate_voxels(image.shape[:3], working.shape, get_steps(appearance))
    image, mix = get_linear_stain(image, appearance)
    labels, numbers = (
        np.zeros(image.shape[:3], np.int32),
        -(confidence >= max(threshold, _MIN_CONFIDENCE)).astype(np.int32),
    )
    evidence = image, np.array(mix, np.float32), _describe_edges(candidates), _MAX_LOGIT, _MAX_EVIDENCE
    volume_painting.paint_labels(working, outputs, *tables, *evidence, numbers, labels)
    painted = np.flatnonzero(numbers > 0)
    return labels, confidence[painted[np.argsort(numbers[painted])]]


def locate_voxels(shape: tuple[int, ...], working_shape: tuple[int, ...], steps: tuple[float, ...]) -> list[np.ndarray]:
    """Return the interpolation tables of `volume_painting.paint_labels` for z, y and x."""
    tables = []
    for axis, (size, working_size, step) in enumerate(zip(shape, working_shape, steps, strict=True)):
        # Cell k lies between the working voxels k - 1 and k.
        cells, remainders = np.divmod(np.arange(size) + 0.5 + step / 2, step)
        if axis < 2:
            indices = np.array([cells - 1, cells]).clip(0, working_size - 1)
        else:
            indices = np.searchsorted(cells, np.arange(working_size + 2))
        tables += [indices.astype(np.int32), (remainders / step).astype(np.float32)]
    return tables


def _describe_edges(candidates: Candidates) -> np.ndarray:
    """Return each region's edge intensity, the log odds that a voxel gains for each unit above it, and a bias."""
    appearance, means = candidates.appearance, compute_means(candidates.regions.sums)
    compressed = np.array([means.stain, means.outer_stain / (means.free_faces + 1e-9)])
    inner, outer = appearance.contrast * compressed * (np.abs(compressed) + np.sqrt(compressed**2 + 8)) / 4
    height = np.clip(inner - outer, 0, _MAX_HEIGHT * appearance.contrast)
    gain = height / (
        (_NOISE_FACTOR * appearance.noise) ** 2 + (_EDGE_SPREAD * height) ** 2 + 1e-12 * appearance.contrast**2
    )
    contact = count_contact_faces(candidates.regions) / np.maximum(candidates.regions.areas, 1)
    bias = np.interp(contact / (contact + means.free_faces + 1e-9), _CONTACT_FRACTIONS, _EDGE_BIASES)
    return np.column_stack([appearance.background + outer + _EDGE_FRACTION * height, gain, bias]).astype(np.float32)
