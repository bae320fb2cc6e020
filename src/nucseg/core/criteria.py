"""Filter detected nuclei by size, by the image border and by a mask."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.objects import Objects
from nucseg.core.segmentation import Segmentation


@dataclass(frozen=True)
class Criteria:
    """Conditions that a nucleus must meet.

    Attributes
    ----------
    min_area, max_area : float, optional
        In pixels, or voxels for a stack.
    drop_border : bool
        Exclude nuclei that touch the image border.
    mask : array_like, optional
        A nucleus counts if this is not zero at its centre. It may be lazy. A 2D mask serves every plane of a stack.
    """

    min_area: float | None = None
    max_area: float | None = None
    drop_border: bool = False
    mask: Any = None

    def __post_init__(self) -> None:
        for name, area in (("min_area", self.min_area), ("max_area", self.max_area)):
            if area is not None and not (isinstance(area, Real) and float(area) >= 0):
                raise NucsegError(t"{Parameter(name)} must be a number of pixels, 0 or more, not {area!r}")
        if self.min_area is not None and self.max_area is not None and self.min_area > self.max_area:
            raise NucsegError(t"{Parameter('min_area', self.min_area)} is above {Parameter('max_area', self.max_area)}")

    def __bool__(self) -> bool:
        return self.min_area is not None or self.max_area is not None or self.drop_border or self.mask is not None

    def validate_mask(self, shape: tuple[int, ...]) -> None:
        """Raise if the mask does not match an image of this spatial shape."""
        if self.mask is not None and (actual := getattr(self.mask, "shape", None)) not in (shape, shape[-2:]):
            raise NucsegError(
                t"{Parameter('mask')} must be an array of the image's shape, {shape}, not of shape {actual}"
            )

    def select_objects(self, areas: np.ndarray, centres: np.ndarray, on_border: np.ndarray) -> np.ndarray:
        """Return one boolean for each nucleus. Only the part of the mask around these centres is read."""
        keep = (areas >= (self.min_area or 0)) & (areas <= (np.inf if self.max_area is None else self.max_area))
        if self.drop_border:
            keep &= ~on_border
        if self.mask is not None and len(areas):
            pixels = np.floor(centres[:, -len(self.mask.shape) :] + 0.5).astype(np.intp)
            low, high = pixels.min(0), pixels.max(0) + 1
            crop = np.asarray(self.mask[tuple(map(slice, low.tolist(), high.tolist(), strict=False))])
            keep &= crop[tuple((pixels - low).T)] != 0
        return keep

    def select_labels(self, result: Segmentation) -> np.ndarray:
        """Return one boolean for each nucleus of `result`."""
        self.validate_mask(result.labels.shape)
        objects = Objects.from_labels(result.labels)
        keep = np.zeros(result.count, bool)
        keep[objects.ids - 1] = self.select_objects(objects.areas, objects.centres, objects.on_border)
        return keep

    def apply(self, result: Segmentation) -> Segmentation:
        """Return the nuclei that meet the conditions, renumbered."""
        return result.select(self.select_labels(result)) if self else result
