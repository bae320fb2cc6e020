"""Fit the perceptrons that merge and score regions, on what the fitted proposal network makes of whole images."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from fitting.corpus import Entry
from fitting.perceptron import fit_perceptron
from fitting.proposals import draw_proposals
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.select import merge_regions
from nucseg.training.perceptrons import Rows


def fit_classifiers(
    parameters: dict[str, np.ndarray], entries: list[Entry], weights: np.ndarray, image_count: int, seed: int
) -> dict[str, np.ndarray]:
    """Return the arrays of the networks "merge" and "score"."""
    samples = draw_proposals(parameters, entries, weights, image_count, seed)
    arrays = _fit_classifier("merge", [rows for sample in samples for rows in sample.collect_pairs()])
    merger = Network.from_arrays(arrays, "merge")
    samples = draw_proposals(parameters, entries, weights, image_count, seed + 2)
    examples = [sample.collect_regions(merge_regions(sample.regions, sample.population, merger)) for sample in samples]
    return arrays | _fit_classifier("score", examples)


def _fit_classifier(name: str, examples: list[Rows]) -> dict[str, np.ndarray]:
    features, targets, weights = (np.concatenate(part) for part in zip(*examples, strict=True))

    def compute_loss(outputs: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], targets, weights)

    return fit_perceptron(name, features, [targets, weights / weights.mean()], compute_loss, batch_size=512)
