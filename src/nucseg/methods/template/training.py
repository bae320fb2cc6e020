"""Fit the statistical model of boxed nuclei, and the threshold of the published presets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.boxes import Box
from nucseg.core.model import ModelData
from nucseg.core.settings import Preset
from nucseg.core.threads import map_parallel
from nucseg.methods.template.alignment import align_examples
from nucseg.methods.template.atlas import fit_mean_template, fit_shape_modes
from nucseg.methods.template.bank import deform_template
from nucseg.methods.template.detection import find_best_match
from nucseg.methods.template.examples import crop_example, measure_box_contrast, select_usable_examples
from nucseg.methods.template.features import Features
from nucseg.methods.template.method import find_detections
from nucseg.methods.template.outline import find_outline

_WORKING_SIZE = 32  # pixels across a box, at which the default preset learns
_MAX_SIZE = 160  # the published presets learn at the examples' own size, up to this
_SIGMA = 1.5
_THUMBNAIL_SIDE = 65


def fit_template(
    images: Sequence[np.ndarray],
    boxes: list[Box],
    scales: Sequence[float],
    appearance: Appearance,
    preset: Preset,
    separate_stain: bool,
    is_checked: Sequence[bool],
    max_registered: int | None = None,
) -> dict[str, Any]:
    """Return the fields of `ModelData` from `template` to `signs`.

    `scales` has the model's pixels for one of each image. A box where `is_checked` must show a nucleus. At most
    `max_registered` examples give the mean template and its modes.
    """
    sizes = np.array([box.size * scales[box.image] for box in boxes])
    signs = None
    if not separate_stain:
        contrast = np.median([measure_box_contrast(images[box.image], box) for box in boxes], axis=0)
        signs = tuple(1 if difference >= 0 else -1 for difference in contrast) if np.ptp(contrast) else None
    features = Features.from_appearance(appearance, signs)

    box_size = float(_WORKING_SIZE if preset == "default" else np.clip(np.median(sizes), _WORKING_SIZE, _MAX_SIZE))
    longest = max(max(box.shape) / box.size for box in boxes)
    side = 2 * int(box_size * np.clip(1.25 * longest, 1.6, 2.4) / 2) + 1
    examples = map_parallel(lambda box: crop_example(images[box.image], box, features, box_size), boxes)
    usable = select_usable_examples(examples, boxes, is_checked)
    usable = usable[:: -(-len(usable) // (max_registered or len(usable)))]
    posed = list(zip(examples, align_examples(examples), strict=True))
    crops = np.stack([posed[index][0].render(side, box_size, posed[index][1]) for index in usable])
    template, flows = fit_mean_template(crops, _SIGMA)
    depth = find_outline(template, box_size)
    mask = np.clip(depth[None] + 0.5, 0, 1)
    size_factors = np.ones(len(boxes))
    areas = map_parallel(lambda flow: max(deform_template(mask, flow).sum(), 1), list(flows))
    size_factors[usable] = np.sqrt(np.divide(areas, mask.sum()))

    black_levels = {index: features.estimate_black_levels(images[index]) for index in {box.image for box in boxes}}
    backgrounds = [
        (example.background - black_levels[box.image]) / example.contrast
        for example, box in zip(examples, boxes, strict=True)
    ]
    thumbnail_side = min(side, _THUMBNAIL_SIDE)
    thumbnails = [
        replace(example, planes=example.raw_planes).render(thumbnail_side, box_size * thumbnail_side / side, pose)
        for example, pose in posed
    ]
    return {
        "template": template,
        "depth": depth,
        "modes": fit_shape_modes(flows),
        "crops": np.stack(thumbnails),
        "zooms": (size_factors * sizes / box_size).astype(np.float32),
        "ground": np.median(backgrounds, axis=0).clip(0).astype(np.float32),
        "signs": signs,
    }


def fit_published_threshold(
    model: ModelData, images: Sequence[np.ndarray], boxes: list[Box], appearances: Mapping[int, Appearance]
) -> float:
    """Return a threshold well below the scores that the boxed nuclei get, since they are often the clearest ones."""

    def score_box(box: Box) -> float:
        crop, local = box.crop(images[box.image], int(box.size / 2))
        centre = np.array([local.top + local.bottom, local.left + local.right]) / 2 / crop.shape[:2]
        detect = partial(find_best_match, centre=centre)
        return find_detections(crop, model, appearances[box.image], model.preset, detect)[0].score

    scores = [score_box(box) for box in boxes]
    return float(np.clip(1 - 2 * (1 - np.quantile(scores, 0.1)), 0, 0.8))
