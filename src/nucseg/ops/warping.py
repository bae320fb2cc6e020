"""Bilinear warping."""

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.core.threads import map_ranges, use_threads
from nucseg.ops.validation import get_result_dtype, to_channel_planes, to_real_array
from nucseg_core import warp as kernel

IDENTITY = np.eye(2, 3, dtype=np.float32)
_PIXELS_PER_THREAD = 200_000
_INVERSION_ITERATIONS = 6


def warp(
    image: ArrayLike, flow: ArrayLike, *, channel_axis: int | None = None, threads: int | None = None
) -> np.ndarray:
    """Sample `image` at ``x + flow(x)``, bilinearly. Its edge values continue outside it.

    Parameters
    ----------
    image : array_like, shape (Y, X), or with channels
    flow : array_like, shape (2, Y, X)
        Displacements in pixels along rows and columns, as `register` and scikit-image's optical flow return them.
    channel_axis : int, optional
    threads : int, optional
        All cores by default.

    Returns
    -------
    ndarray
        Shaped as `image`; float32 for float32 input, otherwise float64.
    """
    planes = to_channel_planes("image", image, channel_axis)
    shifts = to_real_array("flow", flow, (3,))
    if shifts.shape != (2, *planes.shape[1:]):
        raise NucsegError(f"flow must have shape {(2, *planes.shape[1:])} for this image, not {shifts.shape}")
    with use_threads(threads):
        warped = resample_planes(np.ascontiguousarray(planes, get_result_dtype(planes)), flow=shifts)
    return warped[0] if channel_axis is None else np.moveaxis(warped, 0, channel_axis)


def resample_planes(
    planes: np.ndarray,
    affine: ArrayLike = IDENTITY,
    shape: tuple[int, ...] | None = None,
    flow: np.ndarray | None = None,
) -> np.ndarray:
    """Float (C, Y, X) `planes` at ``affine @ (y, x, 1) + flow[:, y, x]``, on a grid of `shape` or of the flow's."""
    if flow is not None:
        flow = np.ascontiguousarray(flow, np.float32)
        shape = flow.shape[1:]
    rows, columns = shape or planes.shape[1:]
    planes, matrix = np.ascontiguousarray(planes), np.ascontiguousarray(affine, np.float32)
    out = np.empty((len(planes), rows, columns), planes.dtype)
    if rows * columns < 2 * _PIXELS_PER_THREAD:
        kernel.resample(planes, matrix, flow, out, 0, rows)
    else:
        map_ranges(
            lambda start, stop: kernel.resample(planes, matrix, flow, out, start, stop),
            rows,
            _PIXELS_PER_THREAD // columns,
        )
    return out


def rescale_planes(planes: np.ndarray, step: float, shape: tuple[int, ...]) -> np.ndarray:
    """`planes` on a grid whose pixels are `step` of theirs wide and that shares their outer corner."""
    return resample_planes(planes, [[step, 0, (step - 1) / 2], [0, step, (step - 1) / 2]], shape)


def invert_flow(flow: np.ndarray) -> np.ndarray:
    """Return the inverse of `flow`, by damped fixed-point iteration on ``inverse(x) = -flow(x + inverse(x))``."""
    inverse = -flow
    for _ in range(_INVERSION_ITERATIONS):
        inverse -= resample_planes(flow, flow=inverse)
        inverse /= 2
    return inverse
