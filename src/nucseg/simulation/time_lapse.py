"""Simulated time-lapse series with true tracks."""

import math
from collections.abc import Sequence

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.simulation.rendering import (
    draw_ellipsoids,
    generate_texture,
    record_fluorescence,
    separate_spheres,
    validate_ranges,
    validate_shape,
)

_MIN_AGE = 8  # frames from birth to the earliest division
_GROWTH = 0.15  # the fraction of the missing size that a daughter gains per frame


def simulate_time_lapse(
    shape: tuple[int, ...] = (256, 256),
    *,
    frame_count: int = 20,
    diameter: float = 18,
    coverage: float = 0.15,
    speed: float = 0.12,
    drift: float | Sequence[float] = 0.0,
    division_rate: float = 0.02,
    gap_rate: float = 0.0,
    anisotropy: float = 1.0,
    noise: float = 0.05,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray, dict[int, int]]:
    """Simulate nuclei that move, push each other, divide, and enter and leave the field.

    Parameters
    ----------
    shape : (int, int) or (int, int, int)
        Of one frame.
    frame_count : int
    diameter : float
        The median diameter in pixels.
    coverage : float
        The fraction of the first frame that nuclei cover. Divisions stop where it would exceed 0.6 in 2D, 0.4 in 3D.
    speed : float
        The sigma of a step along each axis, as a fraction of `diameter`. Consecutive steps are correlated.
    drift : float or sequence of float
        The stage's drift in pixels per frame: along x, or along each axis.
    division_rate, gap_rate : float
        The probability per frame that a nucleus divides, and that it is missing from the image and the labels.
    anisotropy : float
        The z step in pixels, for 3D frames.
    noise : float
        As for `simulate`.
    seed : int

    Returns
    -------
    images : ndarray of uint16, shape (frame_count, *shape)
    labels : ndarray of int32, of the same shape
        The label is the track id. Ids are not consecutive.
    parents : dict
        The parent's id for each daughter of a division whose three nuclei are in the field of view.
    """
    from scipy import ndimage

    validate_shape(shape, 2, 3)
    validate_ranges(
        frame_count=(frame_count, 1, 10**5), diameter=(diameter, 4, 200), coverage=(coverage, 0, 0.6),
        speed=(speed, 0, 2), division_rate=(division_rate, 0, 1), gap_rate=(gap_rate, 0, 1),
        anisotropy=(anisotropy, 0.5, 20), noise=(noise, 0, 10),
    )  # fmt: skip
    rng, ndim = np.random.default_rng(seed), len(shape)
    spacing = np.array([anisotropy, 1, 1][-ndim:], float)
    shift = np.append(np.zeros(ndim - 1), drift) if np.ndim(drift) == 0 else np.array(drift, float)
    if shift.shape != (ndim,) or not np.isfinite(shift).all():
        raise NucsegError(f"drift must be a number or {ndim} numbers, not {drift!r}")
    # The population fills all that the field of view ever covers.
    low = np.minimum(-shift * frame_count, 0) - diameter
    high = np.maximum(-shift * frame_count, 0) + shape * spacing + diameter
    capacity = np.prod(high - low) / (math.pi * diameter**ndim / (2 * ndim))
    count = round(coverage * capacity)
    ids, ages, growth = np.arange(1, count + 1), np.full(count, _MIN_AGE), np.ones(count)
    radii = diameter / 2 * np.exp(0.1 * rng.standard_normal(count).clip(-2.5, 2.5))
    centres, velocities = rng.uniform(low, high, (count, ndim)), rng.standard_normal((count, ndim))
    rotations = np.linalg.qr(rng.standard_normal((count, ndim, ndim)))[0]
    images, labels = np.empty((frame_count, *shape), np.uint16), np.empty((frame_count, *shape), np.int32)
    parents: dict[int, int] = {}
    for frame in range(frame_count):
        is_dividing = (rng.random(len(ids)) < division_rate) & (ages >= _MIN_AGE) & (frame > 0)
        dividing = np.flatnonzero(is_dividing)[: max(int((1 - 0.2 * ndim) * capacity) - len(ids), 0)]
        rows = np.append(np.delete(np.arange(len(ids)), dividing), np.repeat(dividing, 2))
        ids, ages, growth, radii, centres, velocities, rotations = (
            column[rows] for column in (ids, ages, growth, radii, centres, velocities, rotations)
        )
        daughters = slice(len(ids) - 2 * len(dividing), None)
        new_ids, parent_ids = ids.max(initial=0) + 1 + np.arange(2 * len(dividing)), ids[daughters].copy()
        ids[daughters], ages[daughters] = new_ids, 0
        growth[daughters] *= rng.uniform(0.45, 0.6, len(new_ids))
        distances = np.repeat(rng.uniform(0.8, 1.4, len(dividing)), 2) * np.tile([-1, 1], len(dividing))
        centres[daughters] += (distances * radii[daughters])[:, None] * rotations[daughters, 0]

        velocities = 0.6 * velocities + 0.8 * rng.standard_normal(velocities.shape)
        centres += speed * diameter * velocities
        sizes = radii * growth ** (1 / ndim)
        for _ in range(3 if frame else 40):
            centres = separate_spheres(centres, 1.1 * sizes).clip(low, high)
        axes = sizes[:, None, None] * np.array([1.15, 1 / 1.15, 1])[:ndim, None] * rotations
        shown = (rng.random(len(ids)) >= gap_rate) | (ages == 0)
        labels[frame], depth = draw_ellipsoids(
            shape, spacing.tolist(), centres[shown] + shift * frame, axes[shown], ids[shown]
        )
        signal = (labels[frame] > 0) * (1 - 0.3 * depth**4) * generate_texture(shape, diameter / 6 / spacing, 0.12, rng)
        images[frame] = record_fluorescence(ndimage.gaussian_filter(signal, 0.8 / spacing), 1.0, noise, rng)
        is_visible = np.isin(new_ids, labels[frame]) & np.isin(parent_ids, labels[max(frame - 1, 0)])
        is_visible = is_visible.reshape(-1, 2).all(1).repeat(2)
        parents |= dict(zip(new_ids[is_visible].tolist(), parent_ids[is_visible].tolist(), strict=True))
        ages, growth = ages + 1, growth + _GROWTH * (1 - growth)
    return images, labels, parents
