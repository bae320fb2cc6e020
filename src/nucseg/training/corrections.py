"""Apply a user's annotations to a segmentation exactly, which fitted networks only approximate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.core.examples import ExampleImage
from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation
from nucseg.core.shapes import Shape
from nucseg.methods.learned.networks import Networks
from nucseg.training.fields import Field
from nucseg.training.inputs import to_planes
from nucseg.training.masks import MaskedField, build_masks, estimate_looseness

_MIN_PSEUDO_CONFIDENCE = 0.2


def apply_corrections(
    image: ArrayLike, result: Segmentation, shapes: Sequence[Shape], channel_axis: int | None = None
) -> Segmentation:
    """Return the `result` of a 2D `image` without the objects that `shapes` mark to ignore, and with their nuclei.

    An annotated nucleus has confidence 1, and the class of its shape if that is one of the result's.
    """
    pixels = to_planes(image, channel_axis, None)[0]
    if result.labels.shape != pixels.shape[:2]:
        raise NucsegError(f"the result has shape {result.labels.shape}, but the image has {pixels.shape[:2]}")
    field = Field(ExampleImage(pixels, tuple(shapes), False, "", (0, 0), 1, None), list(shapes), 1.0, result.appearance)
    return _merge_masks(build_masks(field, result, estimate_looseness([field], [result])), result)


def complete_field(masked: MaskedField, networks: Networks) -> MaskedField:
    """Return `masked` as fully labelled, with the nuclei that `networks` find beside the annotated ones."""
    field = masked.field
    if field.example.is_complete:
        return masked
    result = _merge_masks(masked, field.segment(networks).above(_MIN_PSEUDO_CONFIDENCE))
    field = replace(field, example=replace(field.example, is_complete=True), shapes=Shape.from_labels(result.labels))
    return MaskedField(field, result.labels, result.labels, field.shape_boxes)


def _merge_masks(masked: MaskedField, result: Segmentation) -> Segmentation:
    shapes = masked.field.shapes
    count, found = result.count, Objects.from_labels(result.labels)
    drawn, candidates, intersections = masked.objects.compute_overlaps(found)
    is_kept = np.append(False, 2 * np.bincount(candidates, intersections, count) < found.areas)
    labels = np.where(masked.labels > 0, 0, result.labels * is_kept[result.labels])
    labels = np.where(np.append(False, masked.is_nucleus)[masked.labels], masked.labels + count, labels)
    objects = Objects.from_labels(labels)
    ids = objects.ids[np.argsort(objects.first_pixels)] - 1
    numbers = np.zeros(count + len(shapes) + 1, np.int32)
    numbers[ids + 1] = np.arange(1, len(ids) + 1)
    probabilities = result.class_probabilities
    if probabilities is not None:
        added = np.full((len(shapes), len(result.class_names)), 1 / len(result.class_names), np.float32)
        order = np.argsort(intersections, kind="stable")
        added[masked.objects.ids[drawn[order]] - 1] = probabilities[candidates[order]]
        for row, shape in zip(added, shapes, strict=True):
            if shape.class_name in result.class_names:
                row[:] = [name == shape.class_name for name in result.class_names]
        probabilities = np.concatenate([probabilities, added])[ids]
    confidence = np.append(result.confidence, np.ones(len(shapes), np.float32))[ids]
    return replace(result, labels=numbers[labels], confidence=confidence, class_probabilities=probabilities)
