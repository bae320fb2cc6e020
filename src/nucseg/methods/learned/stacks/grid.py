"""The working grid of a stack, and resampling to and from it."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.threads import map_ranges
from nucseg.ops.stain import compute_stain_plane
from nucseg_core import volume_resampling

WORKING_SIZES = np.array([7.0, 9.0, 9.0])
"""The extent of a typical nucleus along (z, y, x), in working voxels."""
LATTICE = 4
"""The network's stride. Steps are multiples of its inverse, so that blocks can share one working grid."""
_VOXELS_PER_THREAD = 1 << 21


class Taps(NamedTuple):
    """A filter along one axis: the input `indices` and their `weights`, of shape (taps, outputs)."""

    indices: np.ndarray
    weights: np.ndarray


def compute_steps(sizes: np.ndarray) -> tuple[float, ...]:
    """Return the image voxels per working voxel, for nuclei that extend over `sizes` voxels along (z, y, x)."""
    return tuple((np.maximum(np.round(LATTICE * sizes / WORKING_SIZES), 1) / LATTICE).tolist())


@lru_cache(64)
def compute_box_taps(input_size: int, output_size: int, step: float, width: float) -> Taps:
    """Return the means over intervals of `width` inputs whose centres are `step` apart. The ends repeat."""
    low = (np.arange(output_size) + 0.5) * step - width / 2
    indices = np.floor(low) + np.arange(math.ceil(width) + 1)[:, None]
    weights = np.maximum(np.minimum(low + width, indices + 1) - np.maximum(low, indices), 0) / width
    is_used = weights.any(axis=1)
    return Taps(indices[is_used].clip(0, input_size - 1).astype(np.int32), weights[is_used].astype(np.float32))


def apply_taps(image: np.ndarray, taps: Sequence[Taps], mix: Sequence[float] = (1.0,)) -> np.ndarray:
    """Return the float32 `mix` of the channels of a contiguous (Z, Y, X, C) image, filtered along each axis."""
    out = np.empty([axis.indices.shape[1] for axis in taps], np.float32)
    arguments = image, np.array(mix, np.float32), *taps[0], *taps[1], *taps[2], out
    min_planes = _VOXELS_PER_THREAD * len(out) // max(image.size, out.size)
    map_ranges(lambda start, stop: volume_resampling.resample_volume(*arguments, start, stop), len(out), min_planes)
    return out


def get_linear_stain(image: np.ndarray, appearance: Appearance) -> tuple[np.ndarray, tuple[float, ...]]:
    """Return a (Z, Y, X, C) image, and the weights of its channels whose sum is the stain."""
    if appearance.veil:
        return np.stack([compute_stain_plane(plane, appearance) for plane in image])[..., None], (1.0,)
    return image, appearance.stain


def resample_stain(image: np.ndarray, appearance: Appearance, steps: Sequence[float]) -> np.ndarray:
    image, mix = get_linear_stain(image, appearance)
    return resample_stack(image, steps, mix)


def smooth_volume(volume: np.ndarray, widths: Sequence[float]) -> np.ndarray:
    """Return the means of a (Z, Y, X) `volume` over boxes of these `widths`."""
    taps = [compute_box_taps(size, size, 1, width) for size, width in zip(volume.shape, widths, strict=True)]
    return apply_taps(volume[..., None], taps)


def resample_stack(
    image: np.ndarray, steps: Sequence[float], mix: Sequence[float] = (1.0,), shape: Sequence[int] | None = None
) -> np.ndarray:
    """Return the means of a (Z, Y, X, C) image over boxes `steps` apart. A step below 1 interpolates linearly."""
    shape = shape or [math.ceil(size / step) for size, step in zip(image.shape, steps, strict=False)]
    axes = zip(image.shape, shape, steps, strict=False)
    return apply_taps(image, [compute_box_taps(size, count, step, max(step, 1)) for size, count, step in axes], mix)
