"""Crop the boxed nuclei, and pad them to one window."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nucseg.core.boxes import Box
from nucseg.core.errors import NucsegError, NucsegWarning
from nucseg.methods.template.features import Features
from nucseg.methods.template.isolation import compute_edge_distance, compute_polar_coordinates
from nucseg.ops.filtering import smooth_gaussian
from nucseg.ops.warping import resample_planes

_MARGIN = 0.06  # of a box's size: added in case the box was drawn tightly
_CORE = 0.75  # of the ellipse that fills a box: assumed to be nucleus
_BLUR_WIDTH = 0.15  # of that ellipse: the extent of a nucleus's blur beyond its edge
_BACKGROUND_QUANTILE = 0.4  # quantile of the pixels outside
_MAX_FLAT_FRACTION = 0.02
_MAX_RAMP_RESIDUAL = 0.2  # of a crop's variation: what a ramp of light may leave unexplained
_MIN_STRUCTURE, _MIN_CONTRAST = 2.2, 0.85  # in units of the noise; noise alone gives 1.5 and 0.3


@dataclass(frozen=True)
class Example:
    """One nucleus, with its background at 0 and its contrast at 1.

    Attributes
    ----------
    planes, raw_planes : ndarray of float32, shape (C, Y, X)
        With its neighbours masked out, and as cropped.
    centre : ndarray
        Row and column of the box's centre in `planes`.
    size : float
        The box's size in pixels of `planes`.
    background : ndarray
        Each plane's background, in the units of the image.
    contrast : float
        In the units of the image.
    flat : bool
        Whether the box holds nothing but noise.
    """

    planes: np.ndarray
    raw_planes: np.ndarray
    centre: np.ndarray
    size: float
    background: np.ndarray
    contrast: float
    flat: bool

    def render(self, side: int, box_size: float, pose: np.ndarray | None = None) -> np.ndarray:
        """The nucleus in a square window, scaled so that its box has `box_size`.

        `pose` is a 2 x 3 matrix from window to example, both measured from their centres in box sizes.
        """
        pose = np.eye(2, 3) if pose is None else pose
        linear = pose[:, :2] * self.size / box_size
        shift = self.centre + pose[:, 2] * self.size - linear.sum(1) * (side - 1) / 2
        return resample_planes(self.planes, np.column_stack([linear, shift]), (side, side))


def measure_box_contrast(image: np.ndarray, box: Box) -> np.ndarray:
    """Return the intensity of the box's centre above its surroundings, in each channel."""
    crop, local_box = box.crop(image, _compute_margin(box))
    radius = compute_polar_coordinates(crop.shape, local_box)[0]
    surroundings = crop[radius >= min(1, radius.max())]
    return np.asarray(crop[radius <= _CORE].mean(0, np.float64) - np.median(surroundings, axis=0))


def crop_example(image: np.ndarray, box: Box, features: Features, box_size: float) -> Example:
    """The example in `box`, with no more detail than a view of `box_size` pixels can show."""
    crop, local_box = box.crop(image, _compute_margin(box))
    planes = features.compute_planes(crop)
    plane = planes.mean(0)
    darkest, brightest = np.quantile(plane, [0.1, 0.85])
    edge_distance = compute_edge_distance((plane - float(darkest)) / float(brightest - darkest or 1), local_box)
    inside, outside = (
        edge_distance <= max(0, edge_distance.min()),
        edge_distance >= min(_BLUR_WIDTH, edge_distance.max()),
    )
    # Neighbours lie outside too, so the background is below the median there.
    background = np.quantile(planes[:, outside], _BACKGROUND_QUANTILE, axis=1)
    flat = _is_flat(plane, float(plane[inside].mean(dtype=np.float64) - background.mean()))
    contrast = float(np.sqrt(np.square(plane[inside] - background.mean(), dtype=np.float64).mean())) or 1.0
    planes = ((planes - background[:, None, None]) / contrast).astype(np.float32)
    if box.size > 1.5 * box_size:
        planes = np.stack([smooth_gaussian(plane, round(0.4 * box.size / box_size, 1)) for plane in planes])
    isolated = planes * np.clip(1.5 - edge_distance / _BLUR_WIDTH, 0, 1).astype(np.float32)
    fade = _compute_margin(box)
    padded = np.pad(np.stack([isolated, planes]), [(0, 0), (0, 0), (fade, fade), (fade, fade)], "linear_ramp")
    centre = np.array([local_box.top + local_box.bottom - 1, local_box.left + local_box.right - 1]) / 2 + fade
    return Example(padded[0], padded[1], centre, box.size, background, contrast, flat)


def select_usable_examples(examples: list[Example], boxes: list[Box], is_checked: Sequence[bool]) -> np.ndarray:
    """Return the indices of the examples to use. A flat one that `is_checked` is an error, unless one of very many."""
    is_flat = np.array([example.flat for example in examples])
    names = [boxes[index].name for index in np.flatnonzero(is_flat & is_checked)]
    if len(names) > _MAX_FLAT_FRACTION * len(boxes):
        raise NucsegError(f"{names[0]} holds no nucleus: the image is flat there")
    if names:
        warnings.warn(f"left out for showing no nucleus: {', '.join(names)}", NucsegWarning, 4)
    return np.flatnonzero(is_flat.all() | ~is_flat)


def _compute_margin(box: Box) -> int:
    return int(_MARGIN * box.size) + 2


def _is_flat(plane: np.ndarray, contrast: float) -> bool:
    """Whether a crop is only noise and a ramp of light, given the `contrast` of its centre."""
    steps = np.abs(plane[2:] - plane[:-2])
    noise = float(np.median(steps) or steps.mean())
    # Adding each pixel to its opposite cancels a ramp.
    structure = float(np.std(plane + plane[::-1, ::-1], dtype=np.float64))
    return structure <= _MAX_RAMP_RESIDUAL * plane.std() or (
        structure <= _MIN_STRUCTURE * noise and contrast <= _MIN_CONTRAST * noise
    )
