"""Learn the nuclei's polarity, stain and diameter from the examples, and how a model is to estimate them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nucseg.core.adaptation import Estimator
from nucseg.core.appearance import Appearance
from nucseg.core.boxes import Box
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.settings import DIAMETER_LIMITS, Polarity, Settings
from nucseg.core.threads import map_parallel
from nucseg.methods.learned.adapted_appearance import (
    is_same_stain,
    measure_fixed_appearance,
    set_diameter,
)
from nucseg.methods.learned.appearance import estimate_appearance
from nucseg.methods.template.examples import measure_box_contrast
from nucseg.methods.template.isolation import compute_polar_coordinates
from nucseg.ops.stain import fit_separating_weights
from nucseg.training.fields import TYPICAL_LOOSENESS, Field, match_boxes, scale_boxes, to_bounding_boxes, to_pixel_box
from nucseg.training.windows import DIAMETER_PER_BOX_SIZE, MIN_TYPICAL_COUNT, measure_diameter

_MAX_MEASURED_BOXES = 100
_MIN_BOX_IOU = 0.55
_MIN_CONFIDENCE = 0.3
_GOOD_RECALL, _POOR_RECALL, _MIN_RECALL_GAIN = 0.7, 0.6, 0.2
_NO_RECALL, _MIN_REFUTING_BOXES = 0.2, 8
_MIN_TYPICAL_CONFIDENCE, _CLEAR_CONFIDENCE = 0.65, 0.84
_MAX_SIZE_RATIO = 1.8


def estimate_example_appearance(
    images: Sequence[np.ndarray], boxes: list[Box], polarity: Polarity | None
) -> Appearance:
    """Return the appearance of the image with the most `boxes`, with their polarity, stain and diameter."""
    index = int(np.bincount([box.image for box in boxes]).argmax())
    size = np.median([box.size for box in boxes if box.image == index])
    boxes = boxes[:: -(-len(boxes) // _MAX_MEASURED_BOXES)]
    contrast = np.median([measure_box_contrast(images[box.image], box) for box in boxes], axis=0)
    diameter = float(np.clip(DIAMETER_PER_BOX_SIZE * size, *DIAMETER_LIMITS))
    # The template is learned from one plane, as in the published presets, so the stain must be a fitted one.
    settings = Settings(diameter=diameter, polarity=_infer_polarity(contrast, polarity), preset="published")
    appearance = estimate_appearance(images[index], settings)
    if len(set(appearance.stain)) == 1:
        return appearance
    return estimate_appearance(images[index], settings, replace(appearance, stain=_fit_stain(images, boxes)))


def fit_estimator(
    fields: list[Field], polarity: Polarity | None, quick: bool
) -> tuple[list[Field], Appearance, Estimator]:
    """Return `fields`, which have the default method's estimates, with better ones; their prior; and the estimator.

    The prior's diameter is in pixels of the model. With `quick`, a few boxes are taken for corrections, of any size.
    """
    boxes = [
        to_pixel_box(box, field.pixels.shape, index, "")
        for index, field in enumerate(fields)
        for box in scale_boxes(_get_tight_boxes(field), TYPICAL_LOOSENESS)
    ]
    if not boxes:
        if polarity:
            fields = [
                replace(one, appearance=estimate_appearance(one.pixels, Settings(polarity=polarity))) for one in fields
            ]
        return fields, _summarize_appearances(fields), Estimator("guided" if polarity else "default")
    images = [field.pixels for field in fields]
    diameter = DIAMETER_PER_BOX_SIZE * float(np.median([box.size * fields[box.image].scale for box in boxes]))
    recall = _compute_recall(fields)
    are_corrections = quick and len(boxes) < MIN_TYPICAL_COUNT and _is_plausible(fields, None, _MIN_TYPICAL_CONFIDENCE)
    if (recall >= _GOOD_RECALL or are_corrections) and all(
        polarity in (None, field.appearance.polarity) for field in fields
    ):
        return fields, _summarize_appearances(fields), Estimator("default")

    prior = set_diameter(estimate_example_appearance(images, boxes, polarity), diameter)

    def guide_field(field: Field) -> Field:
        own = set_diameter(prior, diameter / field.scale)
        return replace(field, appearance=estimate_appearance(field.pixels, Settings(polarity=polarity), own))

    guided = map_parallel(guide_field, fields)
    guided_recall = _compute_recall(guided)
    min_gain = _MIN_RECALL_GAIN + _is_plausible(fields, diameter, _MIN_TYPICAL_CONFIDENCE) / len(boxes)
    is_guided = polarity or guided_recall > recall + min_gain
    best = guided if is_guided else fields
    recall = max(recall, guided_recall)
    is_refuted = recall <= _NO_RECALL and len(boxes) >= _MIN_REFUTING_BOXES
    if recall > _POOR_RECALL or _is_plausible(
        best, diameter, _CLEAR_CONFIDENCE if is_refuted else _MIN_TYPICAL_CONFIDENCE
    ):
        return (
            (guided, prior, Estimator("guided"))
            if is_guided
            else (fields, _summarize_appearances(fields), Estimator("default"))
        )

    def fix_field(field: Field) -> Field:
        own = set_diameter(prior, diameter / field.scale)
        return replace(field, appearance=measure_fixed_appearance(field.pixels, own, Estimator("fixed")))

    fields = [fix_field(field) for field in fields]
    snr = min(field.appearance.contrast / field.appearance.noise for field in fields)
    return fields, prior, Estimator("fixed", min_snr=0.7 * snr)


def _get_tight_boxes(field: Field) -> np.ndarray:
    """Return the approximate bounding boxes of the nuclei that have a box or an outline."""
    factors = [1 / TYPICAL_LOOSENESS if shape.kind == "box" else 1 for shape in field.shapes]
    is_selected = np.array([shape.is_area and shape.is_nucleus for shape in field.shapes], bool)
    return scale_boxes(field.shape_boxes, np.array(factors))[is_selected]


def _compute_recall(fields: list[Field]) -> float:
    def match_field(field: Field) -> np.ndarray:
        found = to_bounding_boxes(field.default_objects)[field.default_result.confidence >= _MIN_CONFIDENCE]
        return match_boxes(_get_tight_boxes(field), found)[1]

    return float(np.mean(np.concatenate(map_parallel(match_field, fields)) > _MIN_BOX_IOU))


def _is_plausible(fields: list[Field], diameter: float | None, min_confidence: float) -> bool:
    """Return whether the default method is confident of nuclei of about this `diameter`.

    The examples that it misses are then corrections, and not a sign that it fails.
    """
    confidence = np.concatenate([field.default_result.confidence for field in fields])
    areas = np.concatenate([field.default_objects.areas * field.scale**2 for field in fields])
    if (confidence**3).sum() / ((confidence**2).sum() + 0.5) < min_confidence:
        return False
    if diameter is None:
        return True
    return 1 / _MAX_SIZE_RATIO < measure_diameter(areas[confidence > 0.5]) / diameter < _MAX_SIZE_RATIO


def _summarize_appearances(fields: list[Field]) -> Appearance:
    """Return the most common of the fields' appearances, with the typical diameter of the nuclei found in them."""
    appearances = [field.appearance for field in fields if field.appearance.contrast] or [fields[0].appearance]
    common = max(appearances, key=lambda one: sum(is_same_stain(one, other) for other in appearances))
    areas = np.concatenate(
        [
            field.default_objects.areas[field.default_result.confidence >= _MIN_CONFIDENCE] * field.scale**2
            for field in fields
        ]
    )
    return set_diameter(
        common, measure_diameter(areas) if len(areas) else fields[0].appearance.diameter * fields[0].scale
    )


def _infer_polarity(contrast: np.ndarray, requested: Polarity | None) -> Polarity:
    """Stains absorb in every channel, whereas a fluorescent nucleus may be dark in a cytoplasmic channel."""
    if requested and ((contrast < 0) if requested == "bright" else (contrast > 0)).all():
        relation = "darker" if requested == "bright" else "brighter"
        raise NucsegError(
            t"the boxed nuclei are {relation} than the background, despite {Parameter('polarity', requested)}"
        )
    return requested or ("bright" if contrast.max() >= 0.1 * np.abs(contrast).max() else "dark")


def _fit_stain(images: Sequence[np.ndarray], boxes: list[Box]) -> tuple[float, ...]:
    """Return the channel weights that best separate the centres of the boxes from their surroundings."""
    cores, backgrounds = [], []
    for box in boxes:
        crop, local_box = box.crop(images[box.image], int(box.size))
        radius = compute_polar_coordinates(crop.shape, local_box)[0]
        stride = 1 + crop.size // 6000
        neighbourhood = crop[radius >= min(1, radius.max())][::stride].astype(np.float64)
        backgrounds.append(neighbourhood - neighbourhood.mean(axis=0))
        cores.append(crop[radius <= 0.7].mean(axis=0, dtype=np.float64) - neighbourhood.mean(axis=0))
    return tuple(fit_separating_weights(np.array(cores), np.concatenate(backgrounds)).tolist())
