"""Fit the linear model that chooses among rival hypotheses and corrects the size, from their trials."""

import numpy as np
from torch import Tensor

from fitting.corpus import Entry
from fitting.level_classifier import compute_size_loss, draw_image
from fitting.perceptron import fit_perceptron
from nucseg.core.settings import Settings
from nucseg.methods.learned.appearance import MAX_RIVALS, find_rivals, needs_trial
from nucseg.methods.learned.trials import describe_rivals

_TOLERANCE = 0.8  # in octaves: a hypothesis within it is right
_WRONG_POLARITY = 20.0  # as an error in octaves


def collect_examples(entries: list[Entry], weights: np.ndarray, image_count: int, seed: int) -> list[np.ndarray]:
    """The features of each image's rivals under the loaded networks, which of them exist, and their errors in size."""
    rng, examples = np.random.default_rng(seed), []
    for index in rng.choice(len(entries), image_count, p=weights / weights.sum()):
        image, diameter, is_dark = draw_image(rng, entries, index)
        rivals = find_rivals(image, Settings(), None)
        if diameter and needs_trial(rivals, Settings()):
            errors = np.log2([rival.hypothesis.evidence.diameter / diameter for rival in rivals])
            errors += [_WRONG_POLARITY * ((rival.appearance.polarity == "dark") != is_dark) for rival in rivals]
            rows = np.arange(MAX_RIVALS)
            examples.append(
                (describe_rivals(image, rivals)[rows % len(rivals)], rows < len(rivals), errors[rows % len(rivals)])
            )
    return [np.array(part) for part in zip(*examples, strict=True)]


def fit_trial_classifier(examples: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays of the network "trial". It is linear, because few examples have a rival that wins."""
    return fit_perceptron("trial", examples[0], examples[1:], _compute_loss, 256, step_count=2000, widths=(2,))


def _compute_loss(outputs: Tensor, exists: Tensor, errors: Tensor) -> Tensor:
    is_right = exists * (errors.abs() < _TOLERANCE)
    log_probabilities = (outputs[..., 0] - 99 * (1 - exists)).log_softmax(1)
    entropy = -(log_probabilities - 99 * (1 - is_right)).logsumexp(1) * is_right.amax(1)
    size_loss = compute_size_loss(outputs[..., 1] + errors) * exists * (errors.abs() < 1.5 * _TOLERANCE)
    return (entropy + size_loss.sum(1)).mean()
