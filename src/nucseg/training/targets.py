"""What the networks are to give for a field: its annotations, and elsewhere the default method's own result."""

from dataclasses import dataclass

import numpy as np

from nucseg.methods.learned.adapted_appearance import set_diameter
from nucseg.methods.learned.network import Network
from nucseg.training.crops import CropSource
from nucseg.training.masks import MaskedField
from nucseg.training.perceptrons import Reference, RegionSample

_MIN_CONFLICT = 0.2  # of a candidate's area under a mask, from which it is taken to be wrong
_ANCHOR_AREA = 4  # in nuclei: a large region to ignore has one anchor for each such area
_MAX_REGION_ANCHORS = 8


@dataclass(frozen=True, eq=False)
class Target:
    """A field's `source` of crops for the proposal network, and its `reference` for the perceptrons."""

    masked: MaskedField
    source: CropSource
    reference: Reference

    def sample_regions(self, proposal: Network, turns: int, zoom: float) -> RegionSample:
        """Return the field's regions, rotated by `turns` right angles and segmented at `zoom` times its diameter."""
        field = self.masked.field
        pixels, labels = (
            np.ascontiguousarray(np.rot90(array, turns)) for array in (field.pixels, self.reference.labels)
        )
        appearance = set_diameter(field.appearance, zoom * field.appearance.diameter)
        return RegionSample.from_image(pixels, appearance, self.reference._replace(labels=labels), proposal)


def build_target(masked: MaskedField, is_used: np.ndarray, replay: float, region_replay: float) -> Target | None:
    """Return the target of the shapes where `is_used`; the others are unknown. None if there is nothing to learn.

    `replay` is the weight of an unannotated pixel, and `region_replay` that of an unannotated candidate.
    """
    field, count = masked.field, len(is_used)
    if field.appearance.contrast <= 0 or not (is_used.any() or field.example.is_complete):
        return None
    is_positive = np.append(False, is_used & masked.is_nucleus)
    nuclei = masked.labels * is_positive[masked.labels]
    anchors = _place_anchors(masked, is_used)
    if field.example.is_complete:
        known, replayed = np.ones(nuclei.shape, np.float32), np.zeros(nuclei.shape, np.float32)
        # Scores are means over images, so crowded images must not dominate.
        reference = Reference(nuclei, is_positive, np.full(count + 1, min(1, (30 / (count + 10)) ** 0.5)))
    else:
        found, confidence = field.default_result.labels, field.default_result.confidence
        areas = np.bincount(found.ravel(), minlength=len(confidence) + 1)
        is_wrong = np.bincount(found[masked.labels > 0], minlength=len(areas)) > _MIN_CONFLICT * areas
        is_wrong[0] = False
        known = np.append(False, is_used)[masked.owners].astype(np.float32)
        replayed = ((masked.owners == 0) & ~is_wrong[found]) * np.float32(replay)
        reference = Reference(
            np.where(masked.labels > 0, masked.labels, (found + count) * (found > 0)),
            np.concatenate([is_positive, confidence]),
            np.concatenate([[region_replay], is_used, region_replay * ~is_wrong[1:]]),
        )
    source = CropSource.from_image(field.pixels, field.appearance, nuclei, known, replayed, anchors)
    return Target(masked, source, reference) if len(anchors) else None


def _place_anchors(masked: MaskedField, is_used: np.ndarray) -> np.ndarray:
    """Return (y, x) at the centre of each used shape, and spread over large regions without nuclei."""
    objects, field, rng = masked.objects, masked.field, np.random.default_rng(0)
    unit = _ANCHOR_AREA * field.appearance.diameter**2
    indices = np.flatnonzero(is_used[objects.ids - 1])
    anchors = [objects.centres[indices] if len(indices) else np.empty((0, 2))]
    for index in indices[objects.areas[indices] > 2 * unit]:
        count = min(int(objects.areas[index] / unit), _MAX_REGION_ANCHORS)
        rows, starts, stops = objects.runs[rng.integers(objects.offsets[index], objects.offsets[index + 1], count)].T
        anchors.append(np.column_stack([rows, rng.uniform(starts, stops)]))
    if field.example.is_complete:
        anchors.append(rng.random((len(indices) // 3 + 2, 2)) * objects.shape)
    return np.concatenate(anchors)
