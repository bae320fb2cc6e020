"""Train a model of the default preset: the adapted default method, with Chen's statistical model for display."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from nucseg.core.adaptation import Adaptation
from nucseg.core.boxes import MAX_BOX_COUNT, Box, propose_boxes
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.examples import ExampleImage
from nucseg.core.settings import Settings
from nucseg.core.threads import map_parallel
from nucseg.methods.learned.appearance import estimate_appearance
from nucseg.methods.learned.networks import load_networks
from nucseg.methods.template.training import fit_template
from nucseg.ops.filtering import smooth_gaussian
from nucseg.training.adaptation import AdaptedNetworks, adapt_networks
from nucseg.training.appearance import fit_estimator
from nucseg.training.classes import fit_classifier, list_class_names
from nucseg.training.fields import TYPICAL_LOOSENESS, Field, scale_boxes, to_bounding_boxes, to_pixel_box
from nucseg.training.inputs import TrainingImage, compute_image_digest, compute_scales
from nucseg.training.masks import MaskedField, build_masks, estimate_looseness
from nucseg.training.model import Model
from nucseg.training.windows import cut_examples

_MAX_REGISTERED, _MAX_QUICK_REGISTERED = 40, 8
_AUTOMATIC_CROPS = 30
_MAX_SMOOTHED_NOISE = 0.5  # smoothing leaves 0.3 of white noise

type _Crop = tuple[int, Box, bool]


def fit_learned_model(
    inputs: Sequence[TrainingImage],
    previous: Model | None,
    settings: Settings,
    separate_stain: bool,
    quick: bool,
    is_proposed: bool,
) -> Model:
    """Learn from `inputs`, and from the examples of other images that `previous` stores."""
    examples = _keep_examples(previous, inputs) + cut_examples(inputs)
    if not examples:
        raise NucsegError(f"training takes 1 to {MAX_BOX_COUNT} examples, but there are 0")
    pixel_size, scales = compute_scales([example.pixel_size for example in examples])

    def open_field(index: int) -> Field:
        example = examples[index]
        appearance = estimate_appearance(example.pixels, Settings())
        return Field(example, example.to_window_shapes(), scales[index] * example.binning, appearance)

    originals = map_parallel(open_field, range(len(examples)))
    original_results = map_parallel(attrgetter("default_result"), originals)
    fields, prior, estimator = fit_estimator(originals, settings.polarity, quick)
    is_recognized = estimator.kind != "fixed"
    results = map_parallel(attrgetter("default_result"), fields)
    if not is_recognized:
        results = [result.above(np.inf) for result in results]
    looseness = estimate_looseness(fields, results)
    masked = map_parallel(lambda index: build_masks(fields[index], results[index], looseness), range(len(fields)))

    numbers = {id(shape): number for number, shape in enumerate(shape for image in inputs for shape in image.shapes)}
    crops = _select_crops(masked, {} if is_proposed else numbers)
    template = fit_template(
        [field.pixels for field in fields],
        [box for _, box, _ in crops],
        [field.scale for field in fields],
        prior,
        "default",
        separate_stain,
        [is_new and not quick and _is_featureless(fields[box.image], box) for _, box, is_new in crops],
        _MAX_QUICK_REGISTERED if quick else _MAX_REGISTERED,
    )
    # The networks cannot learn from their own result.
    networks, is_mirrored, threshold, validation = (
        AdaptedNetworks(load_networks())
        if is_proposed
        else adapt_networks(masked, original_results, is_recognized, quick)
    )
    model = Model(
        **template,
        appearance=replace(prior, reference={}),
        preset="default",
        threshold=threshold if settings.threshold is None else float(settings.threshold),
        pixel_size=pixel_size,
        example_indices=tuple(number for number, *_ in crops),
    )
    estimator = replace(estimator, diameter_ratio=prior.diameter / model.diameter)
    class_names = list_class_names(masked)
    classifier = fit_classifier(masked, class_names, networks)
    adaptation = Adaptation(
        networks.to_arrays(), is_mirrored, estimator, class_names, classifier, tuple(examples), validation
    )
    return replace(model, adaptation=adaptation)


def _is_featureless(field: Field, box: Box) -> bool:
    """Return whether a box has only noise and a ramp of light. An unstained nucleus may have structure alone."""
    plane = box.crop(field.pixels)[0].mean(axis=2, dtype=np.float32)
    y, x = (np.arange(size, dtype=np.float32) - (size - 1) / 2 for size in plane.shape)
    residual = (
        plane
        - plane.mean()
        - y[:, None] * (y @ plane.mean(1) / (y @ y + 1e-9))
        - x * (plane.mean(0) @ x / (x @ x + 1e-9))
    )
    noise = np.diff(residual).std() / np.sqrt(2) + 1e-3 * plane.std()
    return bool(smooth_gaussian(residual, 1).std() <= _MAX_SMOOTHED_NOISE * noise)


def _keep_examples(previous: Model | None, inputs: Sequence[TrainingImage]) -> list[ExampleImage]:
    if previous is None:
        return []
    if not isinstance(previous, Model):
        raise NucsegError(t"{Parameter('model')} must come from nucseg.train or nucseg.Model.load")
    if previous.adaptation is None:
        raise NucsegError(
            t"this {Parameter('model')} stores no example images, because it has format 1 or a published preset: "
            t"train without it"
        )
    passed = {compute_image_digest(image.pixels): image for image in inputs}
    kept = []
    for example in previous.adaptation.examples:
        if example.source not in passed:
            kept.append(example)
        elif example.is_complete and passed[example.source].truth is None:  # only new truth replaces truth
            kept.append(replace(example, shapes=tuple(shape for shape in example.shapes if shape.kind == "outline")))
    if kept and previous.channels != (count := inputs[0].pixels.shape[-1]):
        raise NucsegError(f"{inputs[0].name} has {count} channels, but the model's examples have {previous.channels}")
    return kept


def _select_crops(fields: Sequence[MaskedField], numbers: dict[int, int]) -> list[_Crop]:
    """Return the boxes of the statistical model, each with its shape's number and whether the user just drew it.

    Without annotated nuclei, they are a sample of the true ones, or else of the default method's.
    """
    drawn: list[_Crop] = []
    true: list[_Crop] = []
    for index, masked in enumerate(fields):
        field = masked.field
        boxes = field.shape_boxes.copy()
        is_masked = np.array([shape.kind != "box" for shape in field.shapes], bool)[masked.objects.ids - 1]
        boxes[masked.objects.ids[is_masked] - 1] = scale_boxes(
            to_bounding_boxes(masked.objects)[is_masked], TYPICAL_LOOSENESS
        )
        for shape, box in zip(field.example.shapes, boxes, strict=True):
            if shape.is_nucleus and box[2:].all():
                number = numbers.get(id(shape), -1)
                crop = (
                    number,
                    to_pixel_box(box, field.pixels.shape, index, shape.name),
                    number >= 0 and shape.kind == "box",
                )
                is_true = field.example.is_complete and shape.kind == "outline" and number < 0
                (true if is_true else drawn).append(crop)
    crops = sorted(drawn, key=lambda crop: crop[0]) or true[:: len(true) // _AUTOMATIC_CROPS + 1]
    crops = crops or [
        (-1, to_pixel_box(box, masked.labels.shape, index, ""), False)
        for index, masked in enumerate(fields)
        for box in propose_boxes(masked.field.default_result, _AUTOMATIC_CROPS // len(fields) + 1)
    ]
    if not crops:
        raise NucsegError("no whole nucleus was found to learn from: draw boxes round a few")
    return crops
