"""Argument validation for the public operations."""

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.core.pixels import move_channels_last


def to_real_array(name: str, values: ArrayLike, dimensions: tuple[int, ...]) -> np.ndarray:
    """Return `values` as an array, if it is real, finite, not empty and has one of these numbers of axes."""
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise NucsegError(f"{name} must hold real numbers, not {array.dtype}")
    if array.ndim not in dimensions or array.size == 0:
        axes = " or ".join(map(str, dimensions))
        raise NucsegError(f"{name} must have {axes} axes, none of them empty, not shape {array.shape}")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise NucsegError(f"{name} holds NaN or infinite values")
    return array


def to_channel_planes(name: str, image: ArrayLike, channel_axis: int | None) -> np.ndarray:
    """Return a (C, Y, X) view of a 2D image, which has channels only if `channel_axis` says so."""
    array = to_real_array(name, image, (2,) if channel_axis is None else (3,))
    return np.moveaxis(move_channels_last(array, channel_axis), -1, 0)


def get_result_dtype(image: np.ndarray) -> type:
    """scikit-image's rule: float32 for float32 and float16, otherwise float64."""
    return np.float32 if image.dtype.kind == "f" and image.dtype.itemsize <= 4 else np.float64
