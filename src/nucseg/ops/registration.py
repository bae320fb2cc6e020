"""Non-rigid registration by multi-scale gradient ascent on squared NCC (Chen et al., appendix)."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.ops.validation import to_channel_planes, to_real_array
from nucseg.ops.warping import rescale_planes
from nucseg_core import ascent

_MIN_LEVEL_SIDE = 10  # pixels a side


def register(
    reference: ArrayLike,
    moving: ArrayLike,
    *,
    sigma: float = 1.5,
    levels: int = 3,
    iterations: int = 50,
    tolerance: float = 1e-5,
    centre: bool = True,
    weight: ArrayLike | None = None,
    channel_axis: int | None = None,
) -> np.ndarray:
    """Find the smooth flow for which ``warp(moving, flow)`` correlates best with `reference`.

    Parameters
    ----------
    reference, moving : array_like, shape (Y, X), or with channels
        The paper's T and S. Gain and sign of each channel do not matter.
    sigma : float
        Width, in pixels of each level, of the Gaussian that smooths every step. Higher is stiffer.
    levels : int
        Number of scales, each half the size of the next. Each one doubles the distance that can be found.
    iterations : int
        The maximum number of steps at each level.
    tolerance : float
        A level ends when a step raises squared NCC by less.
    centre : bool
        Subtract the means, so that an offset does not matter either. False is the paper's eq. 4.
    weight : array_like, shape (Y, X), optional
        The weight of each pixel of `reference`; 0 excludes it.
    channel_axis : int, optional

    Returns
    -------
    ndarray of float32, shape (2, Y, X)
        Displacements along rows and columns, as in scikit-image's optical flow: the paper's -u.
    """
    fixed, source = (
        to_channel_planes("reference", reference, channel_axis),
        to_channel_planes("moving", moving, channel_axis),
    )
    if fixed.shape != source.shape:
        raise NucsegError(f"reference and moving differ in shape: {np.shape(reference)} and {np.shape(moving)}")
    if not (isinstance(sigma, Real) and 0 < sigma <= 1000):
        raise NucsegError(f"sigma must be above 0 and at most 1000, not {sigma!r}")
    if not (isinstance(tolerance, Real) and tolerance >= 0):
        raise NucsegError(f"tolerance must be 0 or more, not {tolerance!r}")
    for name, count in (("levels", levels), ("iterations", iterations)):
        if not (isinstance(count, Integral) and 1 <= count <= 1_000_000):
            raise NucsegError(f"{name} must be an integer from 1 to 1000000, not {count!r}")
    weights = None
    if weight is not None:
        weights = to_real_array("weight", weight, (2,)).astype(np.float32)
        if weights.shape != fixed.shape[1:] or weights.min() < 0 or not weights.any():
            raise NucsegError(f"weight must have shape {fixed.shape[1:]}, no negative value and a positive one")
    return find_flow(
        _scale_to_unit_range(fixed, centre),
        _scale_to_unit_range(source, centre),
        weights,
        sigma=sigma,
        levels=levels,
        iterations=iterations,
        tolerance=tolerance,
        centre=centre,
    )


def _scale_to_unit_range(planes: np.ndarray, centre: bool) -> np.ndarray:
    """As float32, without losing the signal to a large offset or an extreme gain."""
    values = planes.astype(np.float64)
    if centre:
        values -= values.mean((1, 2), keepdims=True)
    peaks = np.abs(values).max((1, 2), keepdims=True)
    return np.ascontiguousarray(values / np.where(peaks > 0, peaks, 1), np.float32)


def find_flow(
    reference: np.ndarray,
    moving: np.ndarray,
    weight: np.ndarray | None,
    *,
    sigma: float,
    levels: int,
    iterations: int,
    tolerance: float,
    centre: bool,
) -> np.ndarray:
    """`register` for float32 (C, Y, X) arrays that need no checks."""
    channels = len(reference)
    weights = np.ones_like(reference[:1]) if weight is None else weight[None]
    pyramid = [np.concatenate([reference, moving, weights], dtype=np.float32)]
    while len(pyramid) < levels and min(pyramid[-1].shape[1:]) >= 2 * _MIN_LEVEL_SIDE:
        pyramid.append(_downsample_level(pyramid[-1], channels))
    taps = np.exp(-0.5 * (np.arange(int(3 * sigma) + 1) / sigma) ** 2).astype(np.float32)
    scratch = np.empty(ascent.get_scratch_size(*reference.shape[1:], len(taps)), np.float32)
    flow = np.zeros((2, *pyramid[-1].shape[1:]), np.float32)
    for level in reversed(pyramid):
        if flow.shape[1:] != level.shape[1:]:
            flow = rescale_planes(2 * flow, 0.5, level.shape[1:])
        target = standardize_planes(level[:channels], level[-1], centre)
        ascent.ascend(level[channels:-1], target, level[-1], centre, flow, taps, iterations, tolerance, scratch)
    return flow


def _downsample_level(level: np.ndarray, channels: int) -> np.ndarray:
    """The next level of stacked reference, moving and weight planes. The reference is averaged by its weights."""
    weighted = level.copy()
    weighted[:channels] *= level[-1]
    halved = rescale_planes(weighted, 2, tuple((side + 1) // 2 for side in level.shape[1:]))
    halved[:channels] /= np.maximum(halved[-1], np.float32(1e-20))
    return halved


def standardize_planes(planes: np.ndarray, weight: np.ndarray, centre: bool) -> np.ndarray:
    """Each plane with unit weighted norm and, if `centre`, zero weighted mean. Flat planes become 0."""
    if centre:
        means = (planes * weight).sum((1, 2), np.float64, keepdims=True) / max(weight.sum(dtype=np.float64), 1e-30)
        planes = planes - means.astype(np.float32)
    norms = np.sqrt((planes * planes * weight).sum((1, 2), keepdims=True))
    return planes / np.where(norms > 0, norms, np.float32(1))
