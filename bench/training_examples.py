"""Annotate images from their truth, as a user would."""

import numpy as np

from nucseg import Shape
from nucseg.core.objects import Objects
from nucseg.metrics import match

_MARGINS = (0.05, 0.15)  # of a nucleus's extent, on each side of its box
_MIN_SIDE = 5
_MAX_COVERED = 0.3  # of an object's area that the other label image covers, for it to be missed or false


def draw_boxes(truths: list[np.ndarray], count: int, rng: np.random.Generator) -> list[list[Shape]]:
    """Return, for each image, its part of `count` boxes round random whole nuclei."""
    nuclei = [(image, box) for image, truth in enumerate(truths) for box in list_boxes(truth).values()]
    shapes: list[list[Shape]] = [[] for _ in truths]
    for index in rng.permutation(len(nuclei))[:count]:
        shapes[nuclei[index][0]].append(draw_box(nuclei[index][1], rng))
    return shapes


def draw_corrections(
    truths: list[np.ndarray], results: list[np.ndarray], count: int, rng: np.random.Generator
) -> list[list[Shape]]:
    """Correct `count` random errors: click a false object, box a missed nucleus, or outline one that is misdrawn."""
    errors = []
    for image, (truth, labels) in enumerate(zip(truths, results, strict=True)):
        true_ids, found_ids, _ = match(truth, labels)
        missed, false = _measure_coverage(truth, labels) < _MAX_COVERED, _measure_coverage(labels, truth) < _MAX_COVERED
        for label, box in list_boxes(truth).items():
            if label not in true_ids:
                errors.append((image, label, box if missed[label] else None))
        errors += [(image, -label, None) for label in range(1, len(false)) if false[label] and label not in found_ids]
    shapes: list[list[Shape]] = [[] for _ in truths]
    for image, label, box in (errors[index] for index in rng.permutation(len(errors))[:count]):
        if label < 0:
            pixels = np.argwhere(results[image] == -label)
            y, x = pixels[np.abs(pixels - pixels.mean(axis=0)).sum(axis=1).argmin()] + 0.5
            shapes[image].append(Shape.from_point(x, y, "ignore"))
        else:
            shapes[image] += Shape.from_labels(truths[image] == label) if box is None else [draw_box(box, rng)]
    return shapes


def list_boxes(truth: np.ndarray) -> dict[int, np.ndarray]:
    """Return the corners, as rows of (y, x), of each whole nucleus."""
    nuclei = Objects.from_labels(truth)
    if not len(nuclei):
        return {}
    corners = np.stack(nuclei.boxes, axis=1)
    is_usable = ~nuclei.on_border & (np.ptp(corners, axis=1).min(axis=1) >= _MIN_SIDE)
    return dict(zip(nuclei.ids[is_usable].tolist(), corners[is_usable], strict=True))


def draw_box(corners: np.ndarray, rng: np.random.Generator, class_name: str = "") -> Shape:
    margins = rng.uniform(*_MARGINS, (2, 2)) * np.ptp(corners, axis=0)
    (top, left), (bottom, right) = corners + margins * [[-1], [1]]
    return Shape.from_box(left, top, right - left, bottom - top, class_name)


def _measure_coverage(labels: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.bincount(labels.ravel(), others.ravel() > 0) / np.bincount(labels.ravel()).clip(1)
