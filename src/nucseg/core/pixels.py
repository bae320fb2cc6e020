"""Validate a user's array once, and convert it to the layout that the methods take."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError, NucsegWarning, Parameter

MAX_VOXELS = 1 << 31

_KERNEL_TYPES = (np.uint8, np.uint16, np.float32)
_MAX_MAGNITUDE = 1e30  # larger values are "no data" sentinels, and their sums overflow


def move_channels_last(image: ArrayLike, channel_axis: int | None = None, spatial_axes: int = 2) -> np.ndarray:
    """Return a view of `image` with its channels on a last axis, which is added if there is none."""
    array = np.asarray(image)
    if array.dtype.kind not in "buif":
        raise NucsegError(f"the image must hold real numbers, not {array.dtype}")
    if array.size == 0:
        raise NucsegError(f"the image is empty: its shape is {array.shape}")
    if channel_axis is None and array.ndim == spatial_axes:
        return array[..., None]
    if array.ndim != spatial_axes + 1:
        raise NucsegError(f"expected {spatial_axes} spatial axes and at most one of channels, not shape {array.shape}")
    if channel_axis is None:
        if array.shape[-1] not in (1, 3, 4):
            raise NucsegError(
                t"the axes of an image of shape {array.shape} are ambiguous: "
                t"set {Parameter('channel_axis')} for channels, or {Parameter('spacing')} for a z-stack"
            )
        return array[..., :3]
    if not -array.ndim <= channel_axis < array.ndim:
        raise NucsegError(
            t"{Parameter('channel_axis', channel_axis)} is not an axis of an image of shape {array.shape}"
        )
    return np.moveaxis(array, channel_axis, -1)


def validate_stack_size(shape: tuple[int, ...], size: int, limit: int = MAX_VOXELS, unit: str = "voxels") -> None:
    """Raise if a stack of (Z, Y, X) `shape` has more than `limit` units."""
    if size > limit:
        raise NucsegError(
            f"a stack of shape {shape} has {size:,} {unit}, above the limit of {limit:,}: "
            "crop or bin it, or segment it plane by plane"
        )


def to_kernel_pixels(image: np.ndarray, warn: bool = True) -> np.ndarray:
    """Return a channels-last image as the kernels read it: contiguous, finite, and uint8, uint16 or float32."""
    if image.dtype not in _KERNEL_TYPES:
        _validate_precision(image)
        native = image.dtype.newbyteorder("=")
        image = image.astype(native if native in _KERNEL_TYPES else np.float32)
    if image.dtype == np.float32 and not -_MAX_MAGNITUDE < image.min() <= image.max() < _MAX_MAGNITUDE:
        image = _fill_missing(image, warn)
    if image.flags.c_contiguous:
        return image
    packed = np.empty(image.shape, image.dtype)
    for channel in range(image.shape[-1]):  # several times faster than copying pixel by pixel
        packed[..., channel] = image[..., channel]
    return packed


def find_missing_pixels(image: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels of a channels-last float image that have no usable value."""
    return ~(np.abs(image) < np.float64(_MAX_MAGNITUDE)).all(-1)


def _validate_precision(image: np.ndarray) -> None:
    """Raise for integers that differ only below the precision of float32."""
    if image.dtype.kind in "iu" and image.dtype.itemsize > 2:
        minimum, maximum = int(image.min()), int(image.max())
        if max(-minimum, maximum) > 2**24 and 0 < maximum - minimum < max(-minimum, maximum) >> 12:
            raise NucsegError(
                f"the image's values, {minimum} to {maximum}, vary too little for float32: subtract {minimum}"
            )


def _fill_missing(image: np.ndarray, warn: bool) -> np.ndarray:
    from scipy import ndimage

    missing = find_missing_pixels(image)
    if missing.all():
        raise NucsegError("every pixel of the image is NaN or infinite")
    if warn:
        message = f"{missing.sum()} pixels are NaN or infinite; each takes its nearest neighbour's value"
        warnings.warn(message, NucsegWarning, 2)
    return image[tuple(ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True))]
