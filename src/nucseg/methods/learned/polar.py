"""The second stage: score each doubtful region again, and correct its outline, from a polar patch round it."""

from functools import lru_cache, reduce

import numpy as np

from nucseg.core.threads import map_ranges
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.propose import Proposals
from nucseg.methods.learned.regions import MIN_LOGIT, Regions
from nucseg.ops.statistics import compute_sigmoid
from nucseg_core import polar

RAYS = slice(polar.wrap_count, -polar.wrap_count)
"""The columns of `sample_patches`, and of a padded convolution's output, that are no repeats."""
OWN_LOGITS = slice(polar.own_logit_index, polar.own_logit_index + polar.radius_count)
LOGIT_GAIN = 3.0

_DOUBTFUL = (0.04, 0.95)
_MIN_AREA = 12  # in working pixels
_CHUNK_SIZE = 48
_REGIONS_PER_THREAD = 12
_MIN_KEPT_FRACTION = 0.55  # of the pixels that a region claims; with fewer, it is a duplicate of its neighbour


def select_doubtful(regions: Regions, confidence: np.ndarray) -> np.ndarray:
    return np.flatnonzero((confidence > _DOUBTFUL[0]) & (confidence < _DOUBTFUL[1]) & (regions.areas > _MIN_AREA))


def compute_frames(regions: Regions, indices: np.ndarray) -> np.ndarray:
    frames = np.empty((len(indices), 5))
    polar.compute_frames(regions.sums[indices], frames)
    return frames


def sample_patches(
    proposals: Proposals, labels: np.ndarray, confidence: np.ndarray, indices: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    """Return the network's input for training: a row of rays for each of `indices`, with its ends repeated."""
    rays = _sample_rays(proposals, labels, confidence, indices, frames)
    return np.pad(rays, [(0, 0), (polar.wrap_count, polar.wrap_count), (0, 0)], "wrap")


def revise_regions(
    proposals: Proposals, regions: Regions, labels: np.ndarray, confidence: np.ndarray, network: Network
) -> None:
    """Update, in place, the `labels`, `confidence` and proposed logits of the doubtful `regions`.

    The `network` has weights only along the rays. For each, it corrects the logits and then the log odds.
    """
    indices = select_doubtful(regions, confidence)
    if not len(indices):
        return
    frames = compute_frames(regions, indices)
    logits = np.empty((len(indices), polar.ray_count, polar.radius_count), np.float32)
    log_odds = np.log(confidence[indices] / (1 - confidence[indices]))

    circular_network = _build_circular_network(network)

    def run_regions(start: int, stop: int) -> None:
        for first in range(start, stop, _CHUNK_SIZE):
            chunk = slice(first, min(first + _CHUNK_SIZE, stop))
            rays = _sample_rays(proposals, labels, confidence, indices[chunk], frames[chunk])
            outputs = circular_network.run(rays)
            logits[chunk] = outputs[..., : polar.radius_count] + LOGIT_GAIN * rays[..., OWN_LOGITS]
            log_odds[chunk] += outputs[..., polar.radius_count].sum(axis=1) / polar.ray_count

    map_ranges(run_regions, len(indices), _REGIONS_PER_THREAD)
    confidence[indices] = compute_sigmoid(log_odds)
    priorities = np.full(len(confidence), np.inf, np.float32)
    priorities[indices] = 2 * np.log(confidence[indices] + 1e-3)
    planes = labels, proposals.outputs

    def redraw_rows(start: int, stop: int) -> np.ndarray:
        counts = np.zeros((2, len(confidence)), np.int32)
        polar.redraw_regions(*planes, indices, frames, logits, priorities, MIN_LOGIT, *counts, start, stop)
        return counts

    min_count = 4 * _REGIONS_PER_THREAD
    claimed, kept = reduce(np.add, map_ranges(redraw_rows, len(labels), len(labels) * min_count // len(indices)))
    confidence[indices] *= kept[indices] > _MIN_KEPT_FRACTION * claimed[indices]
    map_ranges(
        lambda start, stop: polar.keep_largest_parts(*planes, indices[start:stop], frames[start:stop], kept),
        len(indices),
        min_count,
    )


def _sample_rays(
    proposals: Proposals, labels: np.ndarray, confidence: np.ndarray, indices: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    rays = np.empty((len(indices), polar.ray_count, polar.input_count), np.float32)
    polar.sample_rays(labels, indices, frames, proposals.inputs.planes, proposals.outputs, confidence, rays)
    return rays


@lru_cache(maxsize=4)
def _build_circular_network(network: Network) -> Network:
    """Return `network` with only the middle row of each kernel, which then wraps round."""
    return Network([layer._replace(weights=layer.weights[len(layer.weights) // 2][None]) for layer in network.layers])
