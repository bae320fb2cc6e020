"""Fit the classifier of nuclei: a regularized multinomial logistic regression."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nucseg.core.errors import NucsegError, NucsegWarning
from nucseg.core.objects import Objects
from nucseg.methods.learned import DEFAULT_THRESHOLD
from nucseg.methods.learned.classes import compute_class_probabilities, describe_nuclei
from nucseg.methods.learned.networks import Networks
from nucseg.training.masks import MaskedField

OTHER_CLASS = "other"
_PENALTY = 0.3  # on the squared weights of standardized features, against the summed cross-entropy
_CONTRAST_FACTORS = (0.85, 1.0, 1.18)  # the estimate of an image's contrast has errors
_PRIOR_ROUNDS = 20


def list_class_names(fields: Sequence[MaskedField]) -> tuple[str, ...]:
    """Return the sorted classes of the nuclei. If there is only one, the nuclei without a class are "other"."""
    names = {shape.class_name for masked in fields for shape in masked.field.shapes if shape.is_nucleus}
    if len(names) == 2 and "" in names and OTHER_CLASS not in names:
        return max(names), OTHER_CLASS
    if len(named := sorted(names - {""})) == 1:
        message = f"all examples are of the class {named[0]!r}, so no classes are learned: add examples of another"
        warnings.warn(message, NucsegWarning, 4)
    return tuple(named) if len(named) > 1 else ()


def fit_classifier(fields: Sequence[MaskedField], names: tuple[str, ...], networks: Networks) -> np.ndarray:
    """Return the weights that `compute_class_probabilities` takes."""
    from scipy.optimize import minimize

    if not names:
        return np.zeros((1, 0))
    has_unnamed = not any(shape.class_name == OTHER_CLASS for masked in fields for shape in masked.field.shapes)
    indices = {name: index for index, name in enumerate(names)} | (
        {"": 1} if has_unnamed and OTHER_CLASS in names else {}
    )
    parts = [_collect_examples(masked, indices, networks) for masked in fields]
    features, classes, population = (np.concatenate(column) for column in zip(*parts, strict=True))
    if missing := [name for index, name in enumerate(names) if index not in classes]:
        raise NucsegError(f"no example of the class {missing[0]!r} lies on a nucleus")
    mean, spread = features.mean(axis=0), features.std(axis=0) + 0.02
    # With few examples, the features that do not separate the classes by themselves add mostly noise.
    class_means = np.array([features[classes == index].mean(axis=0) for index in range(len(names))])
    spread /= class_means.std(axis=0) / spread + 0.1
    inputs = np.column_stack([(features - mean) / spread, np.ones(len(features))])
    targets = np.eye(len(names))[classes]
    # Every class counts alike, and the copies of an example count as one.
    weights = len(classes) / len(names) / np.bincount(classes)[classes] / len(_CONTRAST_FACTORS)

    def compute_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        classifier = flat.reshape(-1, len(names))
        probabilities = compute_class_probabilities(inputs[:, :-1], classifier)
        entropy = -weights @ np.log((probabilities * targets).sum(axis=1) + 1e-300)
        gradient = inputs.T @ (weights[:, None] * (probabilities - targets)) + _PENALTY * classifier
        return entropy + _PENALTY / 2 * flat @ flat, gradient.ravel()

    solution = minimize(compute_loss, np.zeros(inputs.shape[1] * len(names)), jac=True, method="L-BFGS-B").x
    classifier = solution.reshape(-1, len(names))
    classifier[:-1] /= spread[:, None]
    classifier[-1] -= mean @ classifier[:-1]
    classifier[-1] += np.log(_estimate_frequencies(compute_class_probabilities(population, classifier)))
    return classifier


def _collect_examples(
    masked: MaskedField, indices: dict[str, int], networks: Networks
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the examples' features and classes, and the features of all nuclei that `networks` detect.

    An example is described by the detection that matches it, because that is how new nuclei will be.
    """
    field = masked.field
    result = field.segment(networks)
    classes = np.array([indices.get(shape.class_name, -1) if shape.is_nucleus else -1 for shape in field.shapes], int)
    for index in np.flatnonzero((masked.areas == 0) & (classes >= 0)):  # a box or a point on a true nucleus
        box = field.shape_boxes[index]
        x, y = (box[:2] + box[2:] / 2).astype(int).clip(0, np.subtract(masked.labels.shape[::-1], 1))
        classes[masked.labels[y, x] - 1 if masked.labels[y, x] else index] = classes[index]
    found = Objects.from_labels(result.labels)
    shapes, candidates, intersections = masked.objects.compute_overlaps(found)
    shapes = masked.objects.ids[shapes] - 1
    is_match = 3 * intersections > masked.areas[shapes] + found.areas[candidates]
    is_example = (classes >= 0) & (masked.areas > 0)
    copies, population = [], []
    for factor in _CONTRAST_FACTORS:
        appearance = replace(field.appearance, contrast=factor * (field.appearance.contrast or field.appearance.noise))
        drawn = describe_nuclei(field.pixels, appearance, masked.labels, len(classes))
        detected = describe_nuclei(field.pixels, appearance, result.labels, result.count)
        drawn[shapes[is_match]] = detected[candidates[is_match]]
        copies.append(drawn[is_example])
        population.append(detected[result.confidence >= DEFAULT_THRESHOLD])
    return np.concatenate(copies), np.tile(classes[is_example], len(copies)), np.concatenate(population)


def _estimate_frequencies(probabilities: np.ndarray) -> np.ndarray:
    """Return how common each class is, by expectation maximization, from `probabilities` under equal priors."""
    frequencies = np.ones(probabilities.shape[1])
    for _ in range(_PRIOR_ROUNDS):
        posterior = probabilities * frequencies
        frequencies = (posterior / posterior.sum(axis=1, keepdims=True)).sum(axis=0) + 0.05 * len(probabilities) + 1
    return frequencies / frequencies.sum()
