"""Adapt the perceptrons that merge and score regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.methods.learned.features import describe_pairs, describe_regions, measure_population
from nucseg.methods.learned.network import Layer, Network
from nucseg.methods.learned.propose import Proposals, propose_pixels
from nucseg.methods.learned.regions import Regions, find_regions
from nucseg.methods.learned.select import MERGE_BIAS, ROUND_COUNT, merge_pairs
from nucseg.ops.statistics import compute_sigmoid
from nucseg.training.backpropagation import ForwardPass, minimize_loss

_BATCH_SIZE = 192
_FEATURE_NOISE = 0.2  # in standard deviations
_RATE, _DECAY = 0.04, 0.02


class Reference(NamedTuple):
    """What regions are compared with: annotated objects, and elsewhere the default method's candidates.

    Attributes
    ----------
    labels : ndarray of int32, shape (Y, X)
    probabilities, weights : ndarray, shape (n + 1,)
        That each label is a nucleus, and how much it counts. Index 0 is the background.
    """

    labels: np.ndarray
    probabilities: np.ndarray
    weights: np.ndarray


class Rows(NamedTuple):
    """Training data for a perceptron."""

    features: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class RegionSample:
    """The regions that a proposal network finds in an image, with the `reference` on their grid."""

    proposals: Proposals
    regions: Regions
    population: np.ndarray
    reference: Reference

    @classmethod
    def from_image(
        cls, image: np.ndarray, appearance: Appearance, reference: Reference, proposal: Network
    ) -> RegionSample:
        proposals = propose_pixels(image, appearance, proposal)
        regions = find_regions(proposals)
        rows, columns = (
            ((np.arange(size) + 0.5) * proposals.step).astype(int).clip(max=limit - 1)
            for size, limit in zip(regions.fragments.shape, image.shape, strict=False)
        )
        return cls(
            proposals,
            regions,
            measure_population(regions),
            reference._replace(labels=reference.labels[rows][:, columns]),
        )

    @cached_property
    def reference_areas(self) -> np.ndarray:
        return np.bincount(self.reference.labels.ravel(), minlength=len(self.reference.weights))

    def collect_pairs(self) -> list[Rows]:
        """Return the rows of each round of merging. A pair's weight is how much the decision changes."""
        regions, rounds = self.regions, []
        for _ in range(ROUND_COUNT):
            if not len(regions.pairs):
                break
            pairs, features = describe_pairs(regions, self.population)
            overlaps, areas = self._count_overlaps(regions), regions.areas
            smaller, larger = overlaps[pairs[:, 0]], overlaps[pairs[:, 1]]
            union = smaller + larger
            values = self._compute_values(overlaps, areas)
            gains = self._compute_values(union, areas[pairs].sum(axis=1)) - values[pairs].sum(axis=1)
            # A region that matches nothing is a false positive, unless it is so small that scoring drops it.
            gains += 0.4 * np.minimum(areas[pairs[:, 0]] / 60, 1) ** 2
            weights = union @ self.reference.weights / areas[pairs].sum(axis=1)
            rounds.append(Rows(features, gains > 0, (np.abs(gains) + 0.005) * weights))
            regions = merge_pairs(regions, pairs, gains)
        return rounds

    def collect_regions(self, regions: Regions) -> Rows:
        """Return a row for each of the merged `regions`, whose target is the probability that it matches a nucleus."""
        labels, iou, weights = self.match_regions(regions)
        targets = self.reference.probabilities[labels] * compute_sigmoid(25 * (iou - 0.5))
        return Rows(describe_regions(regions, self.population), targets[1:], weights[1:])

    def match_regions(self, regions: Regions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each region's best match in the reference, its IoU, and the region's weight."""
        overlaps = self._count_overlaps(regions)
        weights = overlaps @ self.reference.weights / np.maximum(regions.areas, 1)
        return *self._find_best_matches(overlaps, regions.areas), weights

    def _count_overlaps(self, regions: Regions) -> Any:
        from scipy.sparse import coo_array

        labels = regions.to_labels()
        inside = labels > 0
        cells = labels[inside], self.reference.labels[inside]
        shape = len(regions.sums), len(self.reference.weights)
        return coo_array((np.ones(len(cells[0])), cells), shape).tocsr()

    def _find_best_matches(self, overlaps: Any, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the reference label with the highest IoU for each row of `overlaps`, and that IoU."""
        table = overlaps.tocoo()
        iou = table.data / (areas[table.row] + self.reference_areas[table.col] - table.data) * (table.col > 0)
        order = np.argsort(iou, kind="stable")
        labels, best = np.zeros(len(areas), int), np.zeros(len(areas))
        labels[table.row[order]], best[table.row[order]] = table.col[order], iou[order]
        return labels, best

    def _compute_values(self, overlaps: Any, areas: np.ndarray) -> np.ndarray:
        iou = self._find_best_matches(overlaps, areas)[1]
        return iou**2 + compute_sigmoid(20 * (iou - 0.5))


def adapt_merge_network(network: Network, samples: Sequence[RegionSample], step_count: int) -> Network:
    return adapt_perceptron(
        network, [rows for sample in samples for rows in sample.collect_pairs()], step_count, MERGE_BIAS
    )


def adapt_perceptron(network: Network, parts: Sequence[Rows], step_count: int, bias: float = 0.0) -> Network:
    """Return `network` fitted to the rows, given that `bias` is added to its log odds."""
    if not sum(part.weights.sum() for part in parts):
        return network
    features, targets, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    mean, spread = features.mean(axis=0), features.std(axis=0) + 0.1
    features = (features - mean) / spread
    rng = np.random.default_rng(0)
    batches = rng.choice(len(weights), (step_count, _BATCH_SIZE), p=weights / weights.sum())
    noise = _FEATURE_NOISE * rng.standard_normal((2 * _BATCH_SIZE, len(mean)), np.float32)

    def run_batch(layers: Sequence[Layer], step: int) -> tuple[ForwardPass, np.ndarray]:
        rows, start = batches[step], step % _BATCH_SIZE
        forward = ForwardPass(layers, (features[rows] + noise[start : start + _BATCH_SIZE])[None, None])
        gradient = np.zeros_like(forward.outputs)
        gradient[..., 0] = (compute_sigmoid(forward.outputs[..., 0] + bias) - targets[rows]) / _BATCH_SIZE
        return forward, gradient

    initial = _transform_inputs(network.layers, spread, mean)
    layers = minimize_loss(initial, run_batch, step_count, _RATE, _DECAY)
    return Network(_transform_inputs(layers, 1 / spread, -mean / spread))


def _transform_inputs(layers: Sequence[Layer], scale: np.ndarray, offset: np.ndarray) -> list[Layer]:
    """Return layers that give for x what `layers` give for ``scale * x + offset``."""
    first, *others = layers
    biases = first.biases + offset @ first.weights[0, 0]
    return [first._replace(weights=first.weights * scale[:, None], biases=biases), *others]
