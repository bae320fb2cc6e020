"""The outline of the mean template, stored as `depth`: the signed distance to it, positive inside."""

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.ops.components import extract_largest_component
from nucseg.ops.filtering import smooth_gaussian
from nucseg.ops.morphology import compute_distance_transform
from nucseg.ops.split_bregman import Solution, solve_split_bregman
from nucseg.ops.warping import rescale_planes

_FINE_SIDE = 160  # the outline is found on a grid at least this fine
_EDGE_LEVEL = 0.4  # of the contrast
_BAND_WIDTH = 0.35  # of the outline's radius: how far one round may move it
_ROUNDS = 6


def find_outline(template: np.ndarray, box_size: float) -> np.ndarray:
    """The depth map of a (C, S, S) template, from a circle that a box of `box_size` would hold."""
    offsets = np.arange(template.shape[-1]) - (template.shape[-1] - 1) / 2
    return refine_outline(template, np.hypot(offsets[:, None], offsets) <= 0.42 * box_size)


def refine_outline(template: np.ndarray, initial: np.ndarray) -> np.ndarray:
    """The depth map of the two-phase level set that converges near the boolean (S, S) mask `initial`."""
    factor = -(-_FINE_SIDE // len(initial))
    planes = np.stack([template.mean(0), initial], dtype=np.float32)
    plane, start = rescale_planes(planes, 1 / factor, (factor * len(initial),) * 2)
    depth = _compute_signed_distance(start >= 0.5)
    for _ in range(_ROUNDS):
        band_width = _BAND_WIDTH * np.sqrt((depth > 0).sum() / np.pi) + 1
        band = np.abs(depth) <= band_width
        inside, outside = np.median(plane[band & (depth > 0)]), np.median(plane[band & (depth < 0)])
        if inside <= outside:
            break
        cost = np.where(band, _EDGE_LEVEL - (plane - outside) / (inside - outside), -np.sign(depth))
        mask = solve_split_bregman(cost, Solution.from_phi(depth > 0)).mask
        if not mask[1:-1, 1:-1].any() or (mask == (depth > 0)).all():
            break
        depth = _compute_signed_distance(mask)
    return rescale_planes(smooth_gaussian(depth, factor / 2)[None], factor, initial.shape)[0] / factor


def rasterize_contour(contour: ArrayLike, side: int) -> np.ndarray:
    """A user's rough contour, as (row, column) points or a boolean mask, on a template's grid."""
    from skimage.draw import polygon2mask

    expected = f"the contour must be three or more (row, column) points, or a boolean mask of shape {(side, side)}"
    try:
        mask = np.asarray(contour)
        mask = mask if mask.dtype == bool else mask.astype(np.float64)
    except TypeError, ValueError:
        raise NucsegError(expected) from None
    if mask.dtype != bool and mask.ndim == 2 and mask.shape[1] == 2 and len(mask) > 2 and np.isfinite(mask).all():
        mask = polygon2mask((side, side), mask.clip(-side, 2 * side))
    if mask.dtype != bool or mask.shape != (side, side):
        raise NucsegError(expected)
    if mask[1:-1, 1:-1].sum() < 9 or not mask[side // 2, side // 2]:
        raise NucsegError(f"the contour must enclose the centre of the mean template, which is {side} pixels wide")
    return mask


def _compute_signed_distance(mask: np.ndarray) -> np.ndarray:
    """The signed distance to the edge of the mask's largest component, with holes filled."""
    filled = extract_largest_component(np.pad(mask[1:-1, 1:-1], 1))
    inside, outside = (compute_distance_transform(phase, 2 * len(mask), (1, 1)) for phase in (filled, ~filled))
    return np.where(filled, inside - 0.5, 0.5 - outside)
