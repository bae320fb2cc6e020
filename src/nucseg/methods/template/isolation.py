"""Separate a boxed nucleus from the neighbours that extend into its box."""

import numpy as np

from nucseg.core.boxes import Box
from nucseg.ops.filtering import smooth_gaussian
from nucseg.ops.warping import resample_planes

_ANGLES = np.linspace(-np.pi, np.pi, 48, endpoint=False)
_RADII = np.geomspace(0.3, 1.45, 48)  # where the ellipse that fills the box is at 1
_RADIUS_STEPS = np.arange(-5, 6)  # steps of radius from one ray to the next
_STIFFNESS = 0.004


def compute_polar_coordinates(shape: tuple[int, ...], box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's radius and angle from the box's centre, where the ellipse that fills the box is the unit circle."""
    rows = (2 * np.arange(shape[0])[:, None] + 1 - box.top - box.bottom) / box.shape[0]
    columns = (2 * np.arange(shape[1]) + 1 - box.left - box.right) / box.shape[1]
    return np.hypot(rows, columns), np.arctan2(rows, columns)


def compute_edge_distance(plane: np.ndarray, box: Box) -> np.ndarray:
    """Signed distance outside the nucleus in `box`, in the units of `compute_polar_coordinates`.

    `plane` has its background near 0 and the nucleus near 1. The edge is the smooth closed path, inside the box,
    with the strongest outward gradient.
    """
    unit = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)])[..., None] * _RADII
    centre = np.array([box.top + box.bottom - 1, box.left + box.right - 1]) / 2
    coordinates = centre[:, None, None] + unit * np.divide(box.shape, 2)[:, None, None]
    smoothed = smooth_gaussian(plane.clip(-0.3, 1.3), round(0.02 * box.size, 1))
    edge_strength = -np.gradient(resample_planes(smoothed[None], np.zeros((2, 3)), flow=coordinates)[0], axis=1)
    # Chromatin has edges too, but they lie further inside the box.
    gain = edge_strength * np.minimum(_RADII, 0.8) - (np.abs(unit).max(0) > 1.05)
    radius, angle = compute_polar_coordinates(plane.shape, box)
    return radius - np.interp(angle, _ANGLES, _RADII[_find_best_closed_path(gain)], period=2 * np.pi)


def _find_best_closed_path(gain: np.ndarray) -> np.ndarray:
    """A column for each row, by dynamic programming. The middle of two revolutions approximates a closed path."""
    rays, steps = gain.shape
    sources = np.clip(np.arange(steps)[:, None] + _RADIUS_STEPS, 0, steps - 1)
    penalty = _STIFFNESS * _RADIUS_STEPS**2 / 2
    totals, origins = np.zeros(steps), []
    for ray in range(2 * rays):
        options = totals[sources] - penalty
        origins.append(options.argmax(1))
        totals = options.max(1) + gain[ray % rays]
    path = [totals.argmax()]
    for origin in origins[:0:-1]:
        path.append(sources[path[-1], origin[path[-1]]])
    return np.roll(path[::-1][rays // 2 : rays // 2 + rays], rays // 2)
