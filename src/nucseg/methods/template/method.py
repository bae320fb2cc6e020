"""The paper's pipeline from image to labels, for the `published` and `published-half` presets."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nucseg.core.appearance import Appearance, MethodState
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.method import MethodContext
from nucseg.core.model import ModelData
from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Preset, Settings
from nucseg.methods.template.detection import Detection, detect_nuclei, refine_peaks
from nucseg.methods.template.features import Features
from nucseg.methods.template.refinement import outline_nuclei

DEFAULT_THRESHOLD = 0.0  # every model has its own

_MIN_SEARCH_DIAMETER = 24  # pixels: the whole bank is matched in an image that is binned down to no less
_MIN_DIAMETER = 6


@dataclass(frozen=True)
class BlackLevels(MethodState):
    """The intensity that counts as zero in each feature plane."""

    PREFIX = "template_"

    black: tuple[float, ...]


def validate_input(settings: Settings, model: ModelData | None, is_stack: bool) -> None:
    if is_stack:
        raise NucsegError("template models are 2D: segment a projection of the stack, or plane by plane")
    if model is None:
        raise NucsegError(
            t"the template method needs a {Parameter('model')}: train one from a few boxes, "
            t"or set {Parameter('method', 'auto')}"
        )
    if settings.stain and model.signs is not None:
        raise NucsegError(
            t"this model matches every channel, so {Parameter('stain')} cannot select one stain: "
            t"train it with stain separation"
        )


def estimate_state(image: np.ndarray, context: MethodContext) -> Appearance:
    model, appearance = context.model, context.appearance
    assert model
    if model.signs is not None and image.shape[2] != model.channels:
        raise NucsegError(
            f"the model matches {model.channels} channels, but the image has {image.shape[2]}; "
            "a model trained with stain separation takes any number"
        )
    if appearance.get_state(BlackLevels):
        return appearance
    return appearance.with_state(
        BlackLevels(tuple(_get_features(model, appearance).estimate_black_levels(image).tolist()))
    )


def segment_region(image: np.ndarray, context: MethodContext) -> Segmentation:
    model, appearance = context.model, estimate_state(image, context)
    assert model
    detections = find_detections(image, model, appearance, context.settings.preset)
    labels = outline_nuclei(
        _compute_planes(image, model, appearance, 1), detections, model, appearance.diameter / model.diameter
    )
    nuclei = Objects.from_labels(labels)
    ids = nuclei.ids[np.argsort(nuclei.first_pixels)]
    new_ids = np.zeros(len(detections) + 1, np.int32)
    new_ids[ids] = np.arange(1, len(ids) + 1)
    scores = np.array([detections[id_ - 1].score for id_ in ids], np.float32)
    return Segmentation(new_ids[labels], scores, appearance).above(context.threshold)


def find_detections(
    image: np.ndarray,
    model: ModelData,
    appearance: Appearance,
    preset: Preset,
    detect: Callable[[np.ndarray, ModelData, float], list[Detection]] = detect_nuclei,
) -> list[Detection]:
    """Return the nuclei that `detect` finds in the binned planes, in pixels of the image."""
    binning = 2 if preset == "published-half" and appearance.diameter >= 2 * _MIN_DIAMETER else 1
    scale = appearance.diameter / model.diameter / binning
    factor = 2 ** int(max(math.log2(appearance.diameter / binning / _MIN_SEARCH_DIAMETER), 0))
    binned = _compute_planes(image, model, appearance, binning * factor)
    detections = detect(binned, model, scale / factor)
    if factor > 1:
        detections = refine_peaks(_compute_planes(image, model, appearance, binning), detections, model, scale, factor)
    rows, columns = image.shape[:2]
    return [
        replace(
            detection,
            row=min(detection.row * binning + binning // 2, rows - 1),
            column=min(detection.column * binning + binning // 2, columns - 1),
        )
        for detection in detections
    ]


def _get_features(model: ModelData, appearance: Appearance) -> Features:
    inverted = appearance.polarity != model.appearance.polarity
    return Features.from_appearance(
        appearance, model.signs and tuple(-sign if inverted else sign for sign in model.signs)
    )


def _compute_planes(image: np.ndarray, model: ModelData, appearance: Appearance, binning: int) -> np.ndarray:
    planes = _get_features(model, appearance).compute_planes(image, binning)
    levels = appearance.get_state(BlackLevels)
    assert levels
    planes -= np.array(levels.black, np.float32)[:, None, None]
    return np.maximum(planes, 0, out=planes)
