"""Train a model of a published preset, which is Chen's statistical model alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.objects import Objects
from nucseg.core.settings import Settings
from nucseg.methods.dispatch import prepare_method, segment_field
from nucseg.methods.template.training import fit_published_threshold, fit_template
from nucseg.metrics import match
from nucseg.ops.padding import fill_black_padding
from nucseg.training.appearance import estimate_example_appearance
from nucseg.training.fields import to_pixel_box
from nucseg.training.inputs import TrainingImage, compute_scales
from nucseg.training.model import Model
from nucseg.training.threshold import maximize_dice

_MAX_SCORED_BOXES = 40


def fit_published_model(
    inputs: Sequence[TrainingImage],
    settings: Settings,
    separate_stain: bool,
    contour: ArrayLike | None,
    is_proposed: bool,
) -> Model:
    """Learn from the bounding boxes of the nuclei among the shapes. Truth only sets the threshold."""
    if any(image.is_stack for image in inputs):
        raise NucsegError(t"{Parameter('preset', settings.preset)} is 2D: train on a projection, or on planes")
    images = [fill_black_padding(image.pixels[0]) for image in inputs]
    shapes = [(index, shape) for index, image in enumerate(inputs) for shape in image.shapes]
    selected = [number for number, (_, shape) in enumerate(shapes) if shape.is_area and shape.is_nucleus]
    if not selected:
        raise NucsegError(t"{Parameter('preset', settings.preset)} needs boxes or outlines round nuclei")
    boxes = [to_pixel_box(shape.box, images[i].shape, i, shape.name) for i, shape in map(shapes.__getitem__, selected)]
    pixel_size, scales = compute_scales([image.pixel_size for image in inputs])
    appearance = estimate_example_appearance(images, boxes, settings.polarity)
    model = Model(
        **fit_template(
            images, boxes, scales, appearance, settings.preset, separate_stain, [not is_proposed] * len(boxes)
        ),
        appearance=appearance,
        preset=settings.preset,
        threshold=settings.threshold or 0.0,
        pixel_size=pixel_size,
        example_indices=tuple(-1 if is_proposed else number for number in selected),
    )
    if contour is not None:
        model = model.with_contour(contour)
    if settings.threshold is not None:
        return model
    scored = boxes[:: -(-len(boxes) // _MAX_SCORED_BOXES)]
    appearances = {}
    for index in {box.image for box in scored}:
        method, image, context = prepare_method(images[index], Settings(), model, None, inputs[index].pixel_size)
        appearances[index] = method.estimate_state(image, context)
    model = model.with_threshold(fit_published_threshold(model, images, scored, appearances))
    return model.with_threshold(_fit_threshold_to_truth(model, inputs))


def _fit_threshold_to_truth(model: Model, inputs: Sequence[TrainingImage]) -> float:
    """Return the threshold with the highest Dice between detections and true nuclei, in the images with truth."""
    scores, is_match, true_count = [np.empty(0)], [np.empty(0, bool)], 0
    for image in inputs:
        if image.truth is not None:
            result = segment_field(image.pixels[0], Settings(threshold=0), model, None, image.pixel_size)
            scores.append(result.confidence)
            is_match.append(np.isin(np.arange(1, result.count + 1), match(image.truth[0], result.labels)[1]))
            true_count += len(Objects.from_labels(image.truth[0]))
    return maximize_dice(np.concatenate(scores), np.concatenate(is_match), true_count, model.threshold)
