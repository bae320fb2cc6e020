"""Boxes round example nuclei: rows of x, y, width and height, in pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import DIAMETER_LIMITS

MAX_BOX_COUNT = 2000
_PROPOSED_MARGIN = 0.1


@dataclass(frozen=True)
class Box:
    """An integer rectangle inside one image, and its name for messages."""

    image: int
    top: int
    left: int
    bottom: int
    right: int
    name: str

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def size(self) -> float:
        """The side of a square of the same area."""
        return float(np.sqrt(np.prod(self.shape)))

    def crop(self, image: np.ndarray, margin: int = 0) -> tuple[np.ndarray, Box]:
        """Return the box's pixels with a margin, clipped to the image, and the box in that crop's coordinates."""
        top, left = max(self.top - margin, 0), max(self.left - margin, 0)
        crop = np.ascontiguousarray(image[top : self.bottom + margin, left : self.right + margin])
        return crop, Box(0, self.top - top, self.left - left, self.bottom - top, self.right - left, self.name)


def validate_boxes(
    boxes: ArrayLike, image: np.ndarray, index: int, image_name: str, first_number: int = 1
) -> list[Box]:
    """Return the boxes of image `index`, with their corners sorted and clipped to the image."""
    try:
        rows = np.asarray(boxes, np.float64)
    except TypeError, ValueError:
        raise NucsegError(f"the boxes of {image_name} must be rows of four numbers: x, y, width, height") from None
    if rows.size and (rows.ndim not in (1, 2) or rows.shape[-1] != 4):
        raise NucsegError(f"the boxes of {image_name} must be rows of x, y, width, height, not of shape {rows.shape}")
    validated = []
    for number, (x, y, width, height) in enumerate(rows.reshape(-1, 4), first_number):
        name = f"box {number} of {image_name} (x={x:g}, y={y:g}, width={width:g}, height={height:g})"
        if not np.isfinite([x, y, width, height]).all():
            raise NucsegError(f"{name} holds a value that is not a number")
        corners = np.sort([[y, x], [y + height, x + width]], axis=0)
        if (corners[1] <= 0).any() or (corners[0] >= image.shape[:2]).any():
            raise NucsegError(f"{name} lies outside the image, which is {image.shape[1]} x {image.shape[0]} pixels")
        top, left, bottom, right = np.floor(np.clip(corners, 0, image.shape[:2]) + 0.5).astype(int).ravel().tolist()
        box = Box(index, top, left, bottom, right, name)
        minimum, maximum = DIAMETER_LIMITS
        if min(box.shape) < minimum or box.size > maximum:
            raise NucsegError(f"{name} must cover {minimum:g} to {maximum:g} pixels of the image each way")
        validated.append(box)
    return validated


def propose_boxes(result: Segmentation, count: int = 20) -> np.ndarray:
    """Return up to `count` boxes, as an (n, 4) array, round confident whole nuclei of all sizes."""
    nuclei = Objects.from_labels(result.labels)
    usable = np.flatnonzero(~nuclei.on_border & (nuclei.areas >= DIAMETER_LIMITS[0] ** 2))
    most_confident = usable[np.argsort(-result.confidence[usable], kind="stable")][: max(count, (len(usable) + 1) // 2)]
    by_size = most_confident[np.argsort(nuclei.areas[most_confident], kind="stable")]
    selected_count = min(count, len(by_size))
    selected = np.sort(by_size[((np.arange(selected_count) + 0.5) * len(by_size) / max(selected_count, 1)).astype(int)])
    starts, stops = (corner[selected] for corner in nuclei.boxes)
    margins = np.ceil(_PROPOSED_MARGIN * (stops - starts)).astype(int)
    starts, stops = np.maximum(starts - margins, 0), np.minimum(stops + margins, result.labels.shape)
    return np.hstack([starts[:, ::-1], (stops - starts)[:, ::-1]])
