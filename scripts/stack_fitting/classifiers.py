"""Fit the perceptrons that merge and score 3D regions, on examples that the proposal network was not fitted on."""

from collections.abc import Mapping

import numpy as np
from fitting.perceptron import fit_perceptron
from torch import Tensor
from torch.nn import functional

from nucseg.methods.learned.network import Network
from nucseg.methods.learned.regions import Regions
from nucseg.methods.learned.stacks.candidates import merge_regions
from nucseg.methods.learned.stacks.features import describe_pairs, describe_regions, measure_population
from nucseg.methods.learned.stacks.grid import LATTICE
from nucseg.methods.learned.stacks.network import VolumeNetwork
from nucseg.methods.learned.stacks.regions import find_regions
from stack_fitting.corpus import Example

_BATCH_SIZE = 256
_MIN_MERGE_GAIN = 0.02


def fit_classifiers(parameters: Mapping[str, np.ndarray], examples: list[Example]) -> dict[str, np.ndarray]:
    network, cases = VolumeNetwork(parameters, "proposal"), []
    for example in examples:
        inputs = np.pad(example.inputs.astype(np.float32), [(0, -len(example.inputs) % LATTICE), *[(0, 0)] * 3])
        regions = find_regions(inputs, network.run(inputs), example.labels.shape)
        if len(regions.sums) > 1:
            cases.append((regions, measure_population(regions), example.labels * (example.coverage >= 4)))
    arrays = _fit_classifier("merge", [_label_pairs(*case) for case in cases if len(case[0].pairs)])
    merge = Network.from_arrays(arrays, "merge")
    rows = [_label_regions(merge_regions(regions, moments, merge), moments, truth) for regions, moments, truth in cases]
    return arrays | _fit_classifier("score", rows)


def _label_pairs(regions: Regions, population: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, ...]:
    """A pair is to be merged if both are mostly in one nucleus. It counts by the IoU that is at stake."""
    overlaps, volumes = _compute_overlaps(regions, truth)
    pairs, features = describe_pairs(regions, population)
    owners = overlaps.argmax(axis=1)[pairs]
    union = _compute_best_iou(overlaps[pairs].sum(axis=1), regions.areas[pairs].sum(axis=1), volumes)
    gain = union - _compute_best_iou(overlaps, regions.areas, volumes)[pairs].max(axis=1)
    is_one = (gain > 0) & ((owners[:, 0] == owners[:, 1]) | (gain > _MIN_MERGE_GAIN))
    return features, is_one, np.minimum(np.abs(gain), 0.3) * 4 + 0.1


def _label_regions(regions: Regions, population: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, ...]:
    """Regions of sparse volumes count more, since each volume's score counts alike."""
    overlaps, volumes = _compute_overlaps(regions, truth)
    is_match = _compute_best_iou(overlaps, regions.areas, volumes)[1:] > 0.5
    weights = np.full(len(is_match), (np.count_nonzero(volumes) / 50 + 0.05) ** -0.5)
    return describe_regions(regions, population), is_match, weights


def _compute_overlaps(regions: Regions, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the voxel counts of each region with each true label, and the volumes of the true labels."""
    width = int(truth.max()) + 2
    table = np.bincount((regions.to_labels() * width + truth).ravel(), minlength=len(regions.sums) * width)
    return table.reshape(-1, width), table.reshape(-1, width).sum(axis=0)


def _compute_best_iou(overlaps: np.ndarray, volumes: np.ndarray, true_volumes: np.ndarray) -> np.ndarray:
    return (overlaps / np.maximum(volumes[:, None] + true_volumes - overlaps, 1))[:, 1:].max(axis=1)


def _fit_classifier(name: str, rows: list[tuple[np.ndarray, ...]]) -> dict[str, np.ndarray]:
    def compute_loss(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], targets, weights)

    features, *targets = map(np.concatenate, zip(*rows, strict=True))
    return fit_perceptron(name, features, targets, compute_loss, _BATCH_SIZE)
