"""The interface of a segmentation method: estimate once, then segment any region given that estimate."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.model import ModelData
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Settings


@dataclass(frozen=True)
class MethodContext:
    """A method's input apart from the pixels.

    Attributes
    ----------
    settings : Settings
        With the model's preset, unless another was requested.
    appearance : Appearance
        With or without the method's `MethodState`.
    threshold : float
        The minimum confidence.
    model : ModelData, optional
    spacing : (float, float, float), optional
        For a z-stack, the voxel size (z, y, x) in units of the x step.
    """

    settings: Settings
    appearance: Appearance
    threshold: float
    model: ModelData | None = None
    spacing: tuple[float, ...] | None = None


class Method(Protocol):
    """The exports of a package under `nucseg.methods`. Adding its name to `MethodName` registers it.

    Images are (Y, X, C), or (Z, Y, X, C) with ``context.spacing``, as `to_kernel_pixels` returns them.
    """

    DEFAULT_THRESHOLD: float

    def validate_input(self, settings: Settings, model: ModelData | None, is_stack: bool) -> None:
        """Raise `NucsegError` for input that the method does not support."""

    def get_tile_geometry(self, appearance: Appearance) -> tuple[int, int]:
        """Return the tiles' halo, and the alignment of their origins, which divides the halo. Both are in pixels.

        Only a method that takes planes has it.
        """

    def estimate_state(self, image: np.ndarray, context: MethodContext) -> Appearance:
        """Return ``context.appearance`` with every whole-image statistic that `segment_region` needs."""

    def segment_region(self, image: np.ndarray, context: MethodContext) -> Segmentation:
        """Segment a whole image or a tile, with ids in raster order.

        Statistics that ``context.appearance`` lacks are measured on `image`, and returned in the result's appearance.
        If it lacks none, a nucleus may depend only on the pixels within the halo of its centroid.
        """


class BlockGeometry(NamedTuple):
    """How a stack may be divided into blocks.

    Attributes
    ----------
    halo, alignment : (int, int, int)
        In voxels along (z, y, x). Block origins are multiples of `alignment`, which divides `halo`.
    bytes_per_voxel : float
        The peak memory of `Method.segment_region` for each voxel of its input, including the labels.
    """

    halo: tuple[int, ...]
    alignment: tuple[int, ...]
    bytes_per_voxel: float


@runtime_checkable
class BlockMethod(Protocol):
    """The further export of a `Method` that can segment a stack block by block."""

    def get_block_geometry(self, appearance: Appearance, spacing: tuple[float, ...]) -> BlockGeometry:
        """Return the geometry for an `appearance` from `Method.estimate_state`, and `MethodContext.spacing`."""


def get_binned_tile_geometry(appearance: Appearance) -> tuple[int, int]:
    """`Method.get_tile_geometry` for a method that bins by `appearance.binning` and looks one nucleus further."""
    alignment = 16 * appearance.binning
    return alignment * int(1.1 * appearance.diameter_range[1] / alignment + 1), alignment
