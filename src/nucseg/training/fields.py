"""Example images with what the default method finds in them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.boxes import Box
from nucseg.core.examples import ExampleImage
from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import DIAMETER_LIMITS
from nucseg.core.shapes import Shape
from nucseg.methods.learned.method import segment_whole
from nucseg.methods.learned.networks import Networks, load_networks

MIN_CONFIDENCE = 0.05
TYPICAL_LOOSENESS = 1.15  # the side of a box over that of its nucleus


@dataclass(frozen=True, eq=False)
class Field:
    """An example image and its appearance.

    Attributes
    ----------
    shapes : list of Shape
        In the coordinates of `pixels`.
    scale : float
        Pixels of the model for one of `pixels`.
    """

    example: ExampleImage
    shapes: list[Shape]
    scale: float
    appearance: Appearance

    @property
    def pixels(self) -> np.ndarray:
        return self.example.pixels

    def segment(self, networks: Networks) -> Segmentation:
        """Return all candidates down to a low confidence."""
        if self.appearance.contrast <= 0:
            return Segmentation(np.zeros(self.pixels.shape[:2], np.int32), np.zeros(0, np.float32), self.appearance)
        return segment_whole(self.pixels, self.appearance, networks, MIN_CONFIDENCE)

    @cached_property
    def default_result(self) -> Segmentation:
        return self.segment(load_networks())

    @cached_property
    def default_objects(self) -> Objects:
        return Objects.from_labels(self.default_result.labels)

    @cached_property
    def shape_boxes(self) -> np.ndarray:
        """The bounding box of each shape: x, y, width and height."""
        return np.array([shape.box for shape in self.shapes]).reshape(-1, 4)


def to_bounding_boxes(objects: Objects) -> np.ndarray:
    """Return x, y, width and height for each of `objects`."""
    if not len(objects):
        return np.empty((0, 4))
    low, high = objects.boxes
    return np.hstack([low[:, ::-1], (high - low)[:, ::-1]]).astype(float)


def scale_boxes(boxes: np.ndarray, factors: float | np.ndarray) -> np.ndarray:
    """Return (n, 4) `boxes` scaled about their centres."""
    sizes = boxes[:, 2:] * np.reshape(factors, (-1, 1))
    return np.hstack([boxes[:, :2] + (boxes[:, 2:] - sizes) / 2, sizes])


def match_boxes(boxes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each of `boxes`, the index of the one of `others` with the highest IoU, and that IoU."""
    if not len(others):
        return np.zeros(len(boxes), int), np.zeros(len(boxes))
    low = np.maximum(boxes[:, None, :2], others[:, :2])
    high = np.minimum((boxes[:, :2] + boxes[:, 2:])[:, None], others[:, :2] + others[:, 2:])
    intersections = (high - low).clip(0).prod(axis=2)
    iou = intersections / (boxes[:, 2:].prod(axis=1)[:, None] + others[:, 2:].prod(axis=1) - intersections)
    return iou.argmax(axis=1), iou.max(axis=1)


def to_pixel_box(box: np.ndarray, size: tuple[int, ...], image_index: int, name: str) -> Box:
    """Return `box` in whole pixels, inside an image of `size`, and no smaller than a nucleus can be."""
    limits, minimum = np.array(size[1::-1]), int(DIAMETER_LIMITS[0])
    low = np.minimum(np.floor(box[:2] + 0.5), limits - minimum).clip(0)
    high = np.minimum(np.maximum(np.floor(box[:2] + box[2:] + 0.5), low + minimum), limits)
    left, top, right, bottom = np.concatenate([low, high]).astype(int).tolist()
    return Box(image_index, top, left, bottom, right, name)
