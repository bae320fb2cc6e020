"""The gradient of the proposal network's loss: annotations where there are any, and a replay elsewhere."""

from typing import NamedTuple

import numpy as np

from nucseg.methods.learned.propose import WORKING_DIAMETER
from nucseg.ops.statistics import compute_sigmoid

_LOGITS, _OFFSETS, _OTHERS = slice(0, 4), slice(4, 12), slice(12, 16)  # see nucseg_core/proposals.pxd
_OFFSET_UNIT, _TYPICAL_RADIUS = 4.0, WORKING_DIAMETER / 2
_OFFSET_WEIGHT, _OTHER_WEIGHT = 7.0, 0.3
_CONTACT_DIP = 0.3  # of the coverage between touching nuclei: the later stages look for it


class Batch(NamedTuple):
    """Crops at the working scale. Every array has the shape (N, Y, X), with any channels first.

    Attributes
    ----------
    planes : ndarray, shape (N, Y, X, 4)
        The network's input.
    coverage : ndarray
        The fraction of each pixel that annotated nuclei cover.
    known : ndarray
        The weight of `coverage`: 0 where the annotations say nothing.
    replay : ndarray
        The weight of the teacher's outputs.
    is_nucleus : ndarray of bool
        Where `offsets` and `radii` are defined.
    offsets : ndarray, shape (2, N, Y, X)
        From each pixel of a nucleus to its centroid.
    radii : ndarray
        Of the pixel's nucleus.
    contact : ndarray of bool
        Whether two nuclei meet there.
    """

    planes: np.ndarray
    coverage: np.ndarray
    known: np.ndarray
    replay: np.ndarray
    is_nucleus: np.ndarray
    offsets: np.ndarray
    radii: np.ndarray
    contact: np.ndarray


def compute_output_gradient(outputs: np.ndarray, teacher: np.ndarray, batch: Batch) -> np.ndarray:
    """Return the gradient of the loss for the (N, Y / 2, X / 2, 16) `outputs`, given those of the `teacher`."""
    count, height, width, _ = outputs.shape

    def to_blocks(pixels: np.ndarray) -> np.ndarray:
        """From (..., N, Y, X) to (..., 4, N, Y / 2, X / 2), the order of the outputs."""
        blocks = pixels.reshape(-1, count, height, 2, width, 2).transpose(0, 3, 5, 1, 2, 4)
        return blocks.reshape(*pixels.shape[:-3], 4, count, height, width)

    coverage, known, replay, is_nucleus, offsets, radii, contact = map(to_blocks, batch[1:])
    outputs, teacher = (np.ascontiguousarray(np.moveaxis(values, -1, 0)) for values in (outputs, teacher))
    gradient = np.empty_like(outputs)
    probability, teacher_probability = compute_sigmoid(outputs[_LOGITS]), compute_sigmoid(teacher[_LOGITS])
    # Every nucleus counts alike, whatever its size.
    weights = known * coverage * is_nucleus * (_TYPICAL_RADIUS / radii) ** 1.3
    gradient[_LOGITS] = (known + 0.3 * weights) * (probability - coverage * (1 - _CONTACT_DIP * contact))
    gradient[_LOGITS] += replay * (probability - teacher_probability)

    # The loss of an offset is log(1 + 2 * distance / radius).
    residuals = _OFFSET_UNIT * outputs[_OFFSETS].reshape(offsets.shape) - offsets
    distances = np.sqrt(np.square(residuals).sum(axis=0) + 0.01)
    drifts = _OFFSET_UNIT * (outputs[_OFFSETS] - teacher[_OFFSETS]).reshape(offsets.shape)
    drift_distances = np.sqrt(np.square(drifts).sum(axis=0) + 1)
    gradient[_OFFSETS] = (_OFFSET_WEIGHT * _OFFSET_UNIT) * (
        weights / (distances * (radii + 2 * distances)) * residuals
        + replay * teacher_probability / (drift_distances * (_TYPICAL_RADIUS + 2 * drift_distances)) * drifts
    ).reshape(-1, count, height, width)

    # The later stages are calibrated on the other outputs, so those stay as they are.
    foreground = np.maximum(teacher_probability, known * coverage).sum(axis=0)
    gradient[_OTHERS] = _OTHER_WEIGHT * foreground * np.clip(outputs[_OTHERS] - teacher[_OTHERS], -1, 1)
    return np.ascontiguousarray(np.moveaxis(gradient, 0, -1)) / coverage.size
