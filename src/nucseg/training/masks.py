"""Turn boxes, points and outlines into masks, with detected objects where they fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation
from nucseg.ops.filtering import smooth_gaussian
from nucseg.ops.stain import compute_stain_plane
from nucseg.ops.warping import resample_planes
from nucseg.training.fields import TYPICAL_LOOSENESS, Field, match_boxes, scale_boxes, to_bounding_boxes

_MIN_BOX_IOU = 0.7  # of a candidate that is taken for the boxed nucleus
_LOOSENESS_LIMITS, _LOOSENESS_PRIOR_COUNT = (1.0, 1.6), 3
_SURROUNDINGS = 0.15  # of the diameter: the band round a nucleus that is background, unless a neighbour is there
_BAND_LEVEL = 0.12  # of a blurred mask: about one sigma outside its edge
_MIN_CONFIDENCE = 0.2
_TILTS = np.linspace(-0.7, 0.7, 9)  # correlations of y and x in an ellipse
_ANGLES = np.linspace(0, math.tau, 32, endpoint=False)


@dataclass(frozen=True, eq=False)
class MaskedField:
    """A field whose shape i has the label i + 1.

    Attributes
    ----------
    labels : ndarray of int32, shape (Y, X)
        The mask of each shape, of nuclei and of what is to be ignored.
    owners : ndarray of int32, shape (Y, X)
        The shape that shows what a pixel is: `labels`, and the background beside them.
    boxes : ndarray, shape (n, 4)
        The tight bounding box of each shape.
    """

    field: Field
    labels: np.ndarray
    owners: np.ndarray
    boxes: np.ndarray

    @cached_property
    def objects(self) -> Objects:
        return Objects.from_labels(self.labels)

    @cached_property
    def areas(self) -> np.ndarray:
        return np.bincount(self.objects.ids - 1, self.objects.areas, len(self.boxes))

    @cached_property
    def is_nucleus(self) -> np.ndarray:
        return np.array([shape.is_nucleus for shape in self.field.shapes], bool)


def estimate_looseness(fields: Sequence[Field], results: Sequence[Segmentation]) -> float:
    """Return the typical side of a box over that of its nucleus."""
    ratios = [TYPICAL_LOOSENESS] * _LOOSENESS_PRIOR_COUNT
    for field, result in zip(fields, results, strict=True):
        boxes = field.shape_boxes[[shape.kind == "box" and shape.is_nucleus for shape in field.shapes]]
        found = to_bounding_boxes(Objects.from_labels(result.labels))[result.confidence > 0.5]
        indices, iou = match_boxes(scale_boxes(boxes, 1 / TYPICAL_LOOSENESS), found)
        ratios += np.sqrt(boxes[iou > 0.5, 2:].prod(axis=1) / found[indices[iou > 0.5], 2:].prod(axis=1)).tolist()
    return float(np.clip(np.median(ratios), *_LOOSENESS_LIMITS))


def build_masks(field: Field, result: Segmentation, looseness: float) -> MaskedField:
    """Return the masks of a field's shapes. A point or a box takes that of the object in `result` that fits it."""
    found, objects = result.labels, Objects.from_labels(result.labels)
    found_boxes, found_areas = to_bounding_boxes(objects), np.append(0, objects.areas)
    is_neighbour = np.append(False, result.confidence >= _MIN_CONFIDENCE)
    is_loose = np.array([shape.kind == "box" and shape.is_nucleus for shape in field.shapes])
    boxes = scale_boxes(field.shape_boxes, np.where(is_loose, 1 / looseness, 1))
    labels, owners = np.zeros_like(found), np.zeros_like(found)
    diameter, is_complete = field.appearance.diameter, field.example.is_complete
    band = max(_SURROUNDINGS * diameter, 1.5)
    points = np.array([shape.kind == "point" and shape.is_nucleus for shape in field.shapes], bool)

    # What is to be ignored comes first, and exact outlines last, so that they take precedence.
    order = sorted(range(len(boxes)), key=lambda i: (field.shapes[i].is_nucleus, field.shapes[i].kind == "outline"))
    for index in order:
        shape, box = field.shapes[index], boxes[index]
        if is_complete and shape.kind != "outline":
            continue
        candidate = 0
        if shape.kind == "point":
            x, y = box[:2].astype(int).clip(0, np.subtract(found.shape[::-1], 1))
            candidate, side = int(found[y, x]), diameter * (0.9 if shape.is_nucleus else 0.5)
            box = found_boxes[candidate - 1] if candidate else np.array([*box[:2] - side / 2, side, side])
        elif is_loose[index]:
            (best,), (iou,) = match_boxes(box[None], found_boxes)
            candidate = int(best + 1) if iou >= _MIN_BOX_IOU else 0
        margin = 0.2 * box[2:] + band + 1
        left, top = (box[:2] - margin).clip(0).astype(int).tolist()
        right, bottom = np.minimum(box[:2] + box[2:] + margin + 1, found.shape[::-1]).astype(int).tolist()
        if right <= left or bottom <= top:
            continue
        window = np.s_[top:bottom, left:right]
        rows, columns = np.arange(top, bottom)[:, None] + 0.5, np.arange(left, right) + 0.5
        if candidate:
            mask = found[window] == candidate
        elif shape.kind == "point" or is_loose[index]:
            tilt = _find_tilt(field, box, window) if is_loose[index] else 0.0
            v, u = 2 * (rows - box[1]) / box[3] - 1, 2 * (columns - box[0]) / box[2] - 1
            mask = u * u - 2 * tilt * u * v + v * v <= 1 - tilt**2
        else:
            mask = shape.rasterize(top, left, bottom, right)
        if points[index]:  # two clicks on one candidate split it
            distances = np.abs(boxes[points, :2] - boxes[index, :2]).max(axis=1)
            own = np.hypot(columns - boxes[index, 0], rows - boxes[index, 1])
            for x, y in boxes[points][distances < 2 * box[2:].max(), :2]:
                mask &= own <= np.hypot(columns - x, rows - y)
        if not is_complete and mask.any():
            inside = np.bincount(found[window][mask], minlength=len(found_areas))
            is_other = (is_neighbour & (2 * inside < found_areas))[found[window]]
            if not shape.is_nucleus:
                mask &= ~is_other
            elif shape.kind != "point" or candidate:
                is_background = (
                    (smooth_gaussian(mask.astype(np.float32), round(band, 1)) > _BAND_LEVEL)
                    & ~is_other
                    & (labels[window] == 0)
                )
                owners[window][is_background] = index + 1
        labels[window][mask] = owners[window][mask] = index + 1
    return MaskedField(field, labels, owners, boxes)


def _find_tilt(field: Field, box: np.ndarray, window: tuple[slice, slice]) -> float:
    """Return the tilt of the ellipse, inscribed in `box`, whose edge has the most contrast of either sign."""
    stain = compute_stain_plane(np.ascontiguousarray(field.pixels[window]), field.appearance)
    stain = smooth_gaussian(stain, round(0.04 * math.sqrt(box[2] * box[3]), 1))
    tilts, radii = _TILTS[:, None], np.array([0.82, 1.15])[:, None, None]
    unit = np.stack(
        np.broadcast_arrays(tilts * np.cos(_ANGLES) + np.sqrt(1 - tilts**2) * np.sin(_ANGLES), np.cos(_ANGLES))
    )
    centre = (box[:2] + box[2:] / 2 - 0.5)[::-1] - (window[0].start, window[1].start)
    positions = centre.reshape(2, 1, 1, 1) + unit[:, None] * radii * box[:1:-1].reshape(2, 1, 1, 1) / 2
    inner, outer = resample_planes(stain[None], np.zeros((2, 3)), flow=positions.reshape(2, 2, -1))[0]
    contrast = np.abs((inner - outer).reshape(len(_TILTS), -1).mean(axis=1))
    return float(_TILTS[np.argmax(contrast * (1 - 0.3 * _TILTS**2) - 1e-12 * np.abs(_TILTS))])
