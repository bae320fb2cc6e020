"""Find the object of a result about which the model is least certain."""

from dataclasses import dataclass

import numpy as np

from nucseg.core.shapes import Shape
from nucseg.napari.result import FrameResult, Result

_CROP_DIAMETERS = 3.5


@dataclass(frozen=True)
class UncertainObject:
    """A candidate, with a `point` inside it, and a square `crop` of the image with its `mask` there."""

    frame_index: int
    point: Shape
    crop: np.ndarray
    mask: np.ndarray
    description: str


def find_uncertain_object(result: Result, reviewed: list[tuple[int, Shape]]) -> UncertainObject | None:
    """The candidate nearest to the threshold, or to a tie of two classes, that has none of `reviewed` on it."""
    margins = [_compute_margins(frame, result.threshold) for frame in result.frames]
    for frame_index, shape in reviewed:
        margins[frame_index][result.frames[frame_index].find_candidate(shape)] = np.inf
    frame_index = int(np.argmin([values.min() for values in margins]))
    if not (label := int(margins[frame_index].argmin())):
        return None
    frame = result.frames[frame_index]
    segmentation, index = frame.segmentation, np.searchsorted(frame.candidates.ids, label)

    # The middle of the run nearest to the centroid lies inside the object, whatever its shape.
    candidate = frame.candidates.take([index])
    lines = np.unravel_index(candidate.runs[:, 0], frame.labels.shape[:-1])
    middles = np.column_stack([*lines, candidate.runs[:, 1:].sum(1) // 2])
    *plane, y, x = middles[np.square(middles - candidate.centres).sum(1).argmin()].tolist()
    size = np.subtract(*candidate.boxes[::-1])[0, -2:].max()
    side = round(max(_CROP_DIAMETERS * segmentation.appearance.diameter, 1.5 * size))
    starts = np.subtract((y, x), side // 2).clip(0, np.subtract(frame.labels.shape[-2:], side).clip(0)).tolist()
    window = (*plane, *(slice(start, start + side) for start in starts))

    confidence = segmentation.confidence[label - 1]
    description = f"{'Kept' if confidence >= result.threshold else 'Dropped'}: confidence {confidence:.2f}"
    if segmentation.classes is not None and segmentation.class_probability is not None:
        description += (
            f"\n{segmentation.classes[label - 1]}: probability {segmentation.class_probability[label - 1]:.2f}"
        )
    point = Shape.from_point(x + 0.5, y + 0.5, "", *plane)
    mask = segmentation.labels[window] == label
    return UncertainObject(frame_index, point, frame.frame.pixels[window], mask, description)


def _compute_margins(frame: FrameResult, threshold: float) -> np.ndarray:
    """By label, how far a probability is from changing the result; infinite for the background."""
    confidence, probabilities = frame.segmentation.confidence, frame.segmentation.class_probabilities
    margins = np.abs(confidence - threshold)
    if probabilities is not None and probabilities.shape[1] > 1:
        class_margins = np.diff(np.sort(probabilities)[:, -2:])[:, 0] / 2
        margins = np.where(confidence >= threshold, np.minimum(margins, class_margins), margins)
    return np.concatenate([[np.inf], margins])
