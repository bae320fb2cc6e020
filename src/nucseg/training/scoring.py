"""Score a segmentation against a field's annotations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation
from nucseg.methods.learned import DEFAULT_THRESHOLD
from nucseg.training.fields import match_boxes, to_bounding_boxes
from nucseg.training.masks import MaskedField
from nucseg.training.threshold import maximize_dice

_EDGE_WEIGHT = 0.3
_MIN_BOX_IOU = 0.6  # of bounding boxes: about an IoU of 0.5 between the nuclei


class Outcome(NamedTuple):
    """The candidates that the annotations decide on, and how many nuclei and "ignore" marks there are.

    Attributes
    ----------
    confidence, is_match : ndarray
        A candidate either matches a nucleus or is known to be false.
    overlaps : ndarray
        The best IoU of each nucleus that has an outline.
    is_complete : bool
        Whether any of the fields is fully labelled.
    """

    confidence: np.ndarray
    is_match: np.ndarray
    overlaps: np.ndarray
    nucleus_count: int
    negative_count: int
    is_complete: bool

    @classmethod
    def concatenate(cls, outcomes: Sequence[Outcome]) -> Outcome:
        confidence, is_match, overlaps, nucleus_counts, negative_counts, are_complete = zip(*outcomes, strict=True)
        arrays = np.concatenate(confidence), np.concatenate(is_match), np.concatenate(overlaps)
        return cls(*arrays, sum(nucleus_counts), sum(negative_counts), any(are_complete))

    @property
    def example_count(self) -> int:
        return self.nucleus_count + self.negative_count

    def compute_score(self, threshold: float) -> float:
        """Return F1 if `is_complete`; otherwise the fraction of nuclei that are detected and marks that are not."""
        is_match = self.is_match[self.confidence >= threshold]
        if self.is_complete:
            total = self.nucleus_count + len(is_match)
            return float(2 * is_match.sum() / total) if total else 1.0
        return float((is_match.sum() + max(self.negative_count - (~is_match).sum(), 0)) / max(self.example_count, 1))

    def compute_quality(self) -> float:
        """Return the score at the fitted threshold, less a penalty for inexact edges."""
        edge_error = float((1 - self.overlaps).sum()) / max(self.example_count, 1)
        return self.compute_score(self.fit_threshold()) - _EDGE_WEIGHT * edge_error

    def fit_threshold(self) -> float:
        if not self.is_complete:
            return DEFAULT_THRESHOLD
        best = maximize_dice(self.confidence, self.is_match, self.nucleus_count, DEFAULT_THRESHOLD)
        return (best + DEFAULT_THRESHOLD) / 2  # the maximum of a flat curve is mostly noise


def score_result(masked: MaskedField, result: Segmentation, is_scored: np.ndarray) -> Outcome:
    """Compare `result` with the shapes where `is_scored`."""
    found, drawn = Objects.from_labels(result.labels), masked.objects
    kinds = np.array([shape.kind for shape in masked.field.shapes], str)
    is_scored = is_scored & (masked.areas > 0)
    is_nucleus, is_negative = is_scored & masked.is_nucleus, is_scored & ~masked.is_nucleus
    shapes, candidates, intersections = drawn.compute_overlaps(found)
    shapes = drawn.ids[shapes] - 1
    iou = intersections / (masked.areas[shapes] + found.areas[candidates] - intersections)
    is_match = np.zeros(len(found), bool)
    is_match[candidates[(iou > 0.5) & (is_nucleus & (kinds != "box"))[shapes]]] = True
    best, box_iou = match_boxes(masked.boxes[is_nucleus & (kinds == "box")], to_bounding_boxes(found))
    is_match[best[box_iou > _MIN_BOX_IOU]] = True

    is_false = np.full(len(found), masked.field.example.is_complete)
    is_false[candidates[is_negative[shapes] & (2 * intersections > found.areas[candidates])]] = True
    overlaps = np.zeros(len(kinds))
    np.maximum.at(overlaps, shapes, iou)
    is_decided = is_match | is_false
    counts = int(is_nucleus.sum()), int(is_negative.sum()), masked.field.example.is_complete
    return Outcome(
        result.confidence[is_decided], is_match[is_decided], overlaps[is_nucleus & (kinds == "outline")], *counts
    )
