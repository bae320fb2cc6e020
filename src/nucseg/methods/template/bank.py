"""The detection filter bank: the mean template over shape modes, rotations and sizes."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np

from nucseg.core.model import ModelData
from nucseg.core.threads import map_parallel
from nucseg.methods.template.alignment import build_rotation
from nucseg.ops.warping import invert_flow, resample_planes

MODE_STEPS = (-2, -1, 0, 1, 2)  # in standard deviations
_ANGLES = np.radians(np.arange(0, 181, 30))
_SIZE_STEP = 1.25
_MAX_SIZES = 7
_DROPPED_FRACTION = 0.01  # of the members, at each extreme of area


def deform_template(planes: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Planes on the mean template's grid, given the shape of a nucleus that `flow` would take to the mean."""
    return resample_planes(planes, flow=invert_flow(flow))


@dataclass(frozen=True)
class Bank:
    """Members are rendered on demand, each centred in a square window.

    Attributes
    ----------
    shapes : ndarray of float32, shape (m, C + 1, S, S)
        The mean template, then its deformations. The last plane is the depth map.
    shape_index, angles, zooms : ndarray, shape (K,)
        Each member's shape, rotation, and pixels of the image for one of the shape.
    """

    shapes: np.ndarray
    shape_index: np.ndarray
    angles: np.ndarray
    zooms: np.ndarray

    def __len__(self) -> int:
        return len(self.zooms)

    def draw(self, member: int, side: int, scale: float = 1.0) -> np.ndarray:
        """A member's planes and, last, its depth in pixels, on a grid `scale` times as fine as the image's."""
        planes = self._transform_planes(self.shapes[self.shape_index[member]], member, side, scale)
        planes[-1] *= self.zooms[member] * scale
        return planes

    def draw_all(self, side: int, scale: float) -> np.ndarray:
        """The planes of every member, (K, C, side, side). Members of one rotation and size are resampled together."""
        planes = np.empty((len(self), self.shapes.shape[1] - 1, side, side), np.float32)
        poses = np.unique([self.angles, self.zooms], axis=1, return_inverse=True)[1]
        for pose in range(poses.max() + 1):
            members = np.flatnonzero(poses == pose)
            rendered = self._transform_planes(self.shapes.reshape(-1, *self.shapes.shape[2:]), members[0], side, scale)
            planes[members] = rendered.reshape(len(self.shapes), -1, side, side)[self.shape_index[members], :-1]
        return planes

    def _transform_planes(self, planes: np.ndarray, member: int, side: int, scale: float) -> np.ndarray:
        linear = build_rotation(-self.angles[member]) / (self.zooms[member] * scale)
        shift = (planes.shape[-1] - 1) / 2 - linear.sum(1) * (side - 1) / 2
        return resample_planes(planes, np.column_stack([linear, shift]), (side, side))

    @cached_property
    def max_radius(self) -> float:
        """The largest distance, in image pixels, from a member's centre to its outline."""
        offsets = np.argwhere((self.shapes[:, -1] > 0).any(0)) - (self.shapes.shape[-1] - 1) / 2
        return float((np.hypot(*offsets.T).max() + 0.5) * self.zooms.max())


@lru_cache(maxsize=2)
def build_bank(model: ModelData) -> Bank:
    mean = np.concatenate([model.template, model.depth[None]])
    flows = [step * mode for mode in model.modes for step in MODE_STEPS if step]
    shapes = np.stack([mean, *map_parallel(partial(deform_template, mean), flows)])
    grid = np.meshgrid(np.arange(len(shapes)), _ANGLES, _compute_sizes(model.zooms), indexing="ij")
    shape_index, angles, sizes = (axis.ravel() for axis in grid)
    areas = (shapes[:, -1] > 0).sum((1, 2))[shape_index] * sizes**2
    dropped = int(_DROPPED_FRACTION * len(areas))
    kept = np.sort(np.argsort(areas, kind="stable")[dropped : len(areas) - dropped])
    kept = kept[areas[kept] > 0]
    return Bank(shapes, shape_index[kept], angles[kept], sizes[kept])


def _compute_sizes(zooms: np.ndarray) -> np.ndarray:
    """Sizes in equal ratios over the range of the examples: two at least."""
    median = np.median(zooms)
    minimum, maximum = np.clip(np.quantile(zooms, [0.05, 0.95]) / median, [0.4, 1.1], [0.9, 2])
    count = np.clip(round(np.log(maximum / minimum) / np.log(_SIZE_STEP)) + 1, 2, _MAX_SIZES)
    return median * np.geomspace(minimum, maximum, count)
