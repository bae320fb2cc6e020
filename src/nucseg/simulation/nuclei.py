"""Simulated fields of nuclei, with their truth."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.core.objects import Objects
from nucseg.simulation import rendering

# Optical densities in red, green and blue, from Ruifrok and Johnston (2001).
HAEMATOXYLIN, EOSIN, DAB = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
_HARMONICS = np.arange(3, 6)
_ANGLES = np.linspace(-np.pi, np.pi, 129)
_MAX_ATTEMPTS = 200


def simulate(
    shape: tuple[int, int] = (512, 512),
    *,
    count: int | None = None,
    coverage: float = 0.15,
    diameter: float = 24,
    size_spread: float = 0.15,
    elongation: float = 1.5,
    irregularity: float = 0.08,
    texture: float = 0.15,
    overlap: float = 0.0,
    uneven_light: float = 0.2,
    noise: float = 0.05,
    stained: bool = False,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Simulate a field of nuclei and its true labels. The same arguments give the same field.

    Parameters
    ----------
    shape : (int, int)
        Rows and columns. Nuclei may be cut by the border, but their centres are inside.
    count : int, optional
        Exactly how many nuclei. By default, as many as give `coverage`, or as fit.
    coverage : float
        The nuclei's summed area as a fraction of the field's.
    diameter : float
        Median width in pixels of the disc with a nucleus's area.
    size_spread : float
        Sigma of the logarithm of that width.
    elongation : float
        The largest ratio of a nucleus's two axes.
    irregularity : float
        Deviation of the outline from an ellipse, as a fraction of the radius.
    texture : float
        Sigma of the chromatin pattern, and of the brightness between nuclei, as a fraction of the contrast.
    overlap : float
        Maximum overlap depth of two nuclei, as a fraction of the radius. At 0, no two touch.
    uneven_light : float
        The fraction of light that is lost from the brightest part of the field to the darkest.
    noise : float
        Sigma of the pixel noise, as a fraction of the contrast.
    stained : bool
        Haematoxylin and eosin under a bright field, instead of fluorescence.
    seed : int

    Returns
    -------
    image : ndarray
        uint16 of `shape`; or, if `stained`, uint8 with a last axis of red, green and blue.
    labels : ndarray of int32
        0 is background and ids are 1..n. A pixel of two nuclei goes to the one it lies is_closer in.
    """
    rendering.validate_shape(shape, 2)
    if count is not None and not (isinstance(count, Integral) and 0 <= count <= math.prod(shape)):
        raise NucsegError(f"count must be an integer from 0 to the number of pixels, not {count!r}")
    rendering.validate_ranges(
        coverage=(coverage, 0, 1), diameter=(diameter, 3, 1000), size_spread=(size_spread, 0, 1),
        elongation=(elongation, 1, 5), irregularity=(irregularity, 0, 0.3), texture=(texture, 0, 1),
        overlap=(overlap, 0, 0.9), uneven_light=(uneven_light, 0, 1), noise=(noise, 0, 10),
    )  # fmt: skip

    rng = np.random.default_rng(seed)
    target_count = round(coverage * math.prod(shape) / (np.pi * diameter**2 / 4)) if count is None else count
    radii = diameter / 2 * np.exp(size_spread * rng.standard_normal(target_count).clip(-2.5, 2.5))
    field = _Canvas(shape, overlap, rng)
    failure_count = 0
    for radius in np.maximum(radii, 1.5):
        outline = _create_radial_patch(radius, rng.uniform(1, elongation), irregularity, rng)
        failure_count = 0 if field.add_nucleus(outline, radius, math.exp(rng.normal(0, texture))) else failure_count + 1
        if failure_count and count is not None:
            raise NucsegError(f"only {field.count} of {count} nuclei fit: increase overlap or reduce diameter")
        if failure_count > 10:
            break
    return _render_image(field.stain, diameter, texture, uneven_light, noise, stained, rng), field.labels


def boxes_from_labels(labels: ArrayLike, count: int = 20, *, margin: float = 0.1, seed: int = 0) -> np.ndarray:
    """Sample bounding boxes of nuclei that do not touch the border, as `nucseg.train` takes them.

    Parameters
    ----------
    labels : array_like of int, shape (Y, X)
    count : int
        Number of boxes; fewer are returned if there are not enough nuclei.
    margin : float
        Padding on each side, as a fraction of the nucleus's extent.
    seed : int

    Returns
    -------
    ndarray of int, shape (n, 4)
        x, y, width and height in pixels.
    """
    objects = Objects.from_labels(labels)
    if len(objects.shape) != 2:
        raise NucsegError(f"boxes need 2D labels, not shape {objects.shape}")
    indices = np.random.default_rng(seed).permutation(np.flatnonzero(~objects.on_border))[:count]
    low, high = (corner[indices] for corner in objects.boxes)
    padding = np.rint(margin * (high - low)).astype(int)
    low, high = np.maximum(low - padding, 0), np.minimum(high + padding, objects.shape)
    return np.hstack([low[:, ::-1], (high - low)[:, ::-1]])


def _create_radial_patch(radius: float, ratio: float, irregularity: float, rng: np.random.Generator) -> np.ndarray:
    """Create a square patch of normalized radii, which is 0 at a nucleus's centre and 1 on its outline."""
    perturbation = np.cos(_HARMONICS * _ANGLES[:, None] + rng.uniform(0, 2 * np.pi, 3)) @ (
        rng.random(3) * 2 / _HARMONICS
    )
    rotated_angles = _ANGLES - rng.uniform(0, np.pi)
    outline_radii = (
        radius
        * (1 + irregularity * perturbation)
        / np.sqrt(np.cos(rotated_angles) ** 2 / ratio + np.sin(rotated_angles) ** 2 * ratio)
    )
    half = math.ceil(outline_radii.max() * (1 + 3 / radius))
    y, x = np.arange(-half, half + 1, dtype=np.float32) + rng.random((2, 1), np.float32) - 0.5
    distance = np.sqrt(y[:, None] ** 2 + x**2)
    return (distance / np.interp(np.arctan2(y[:, None], x), _ANGLES, outline_radii)).astype(np.float32)


class _Canvas:
    """A label image and a stain image, filled by rejection sampling."""

    def __init__(self, shape: tuple[int, int], overlap: float, rng: np.random.Generator) -> None:
        self.labels = np.zeros(shape, np.int32)
        self.stain = np.zeros(shape, np.float32)
        self.count = 0
        self._depth = np.ones(shape, np.float32)
        self._overlap, self._rng = overlap, rng

    def add_nucleus(self, outline: np.ndarray, radius: float, brightness: float) -> bool:
        half, (rows, columns) = len(outline) // 2, self.labels.shape
        exclusive = outline < (1 - self._overlap if self._overlap else 1 + 2.5 / radius)
        for _ in range(_MAX_ATTEMPTS):
            y, x = divmod(int(self._rng.integers(rows * columns)), columns)
            if self.labels[y, x]:
                continue
            top, left = max(y - half, 0), max(x - half, 0)
            window = np.s_[top : y + half + 1, left : x + half + 1]
            part = np.s_[top - y + half : rows - y + half, left - x + half : columns - x + half]
            if self.labels[window][exclusive[part]].any() or (self._depth[window][outline[part] < 1] < 0.1).any():
                continue
            self.count += 1
            is_closer = outline[part] < self._depth[window]
            self.labels[window][is_closer] = self.count
            self._depth[window][is_closer] = outline[part][is_closer]
            edge = np.clip(0.5 + (1 - outline[part]) * radius / max(1.5, radius / 10), 0, 1)
            intensity, existing = brightness * edge * (1 - 0.15 * outline[part] ** 2), self.stain[window]
            existing[:] = np.maximum(intensity, existing) + 0.5 * np.minimum(intensity, existing)
            return True
        return False


def _render_image(
    stain: np.ndarray,
    diameter: float,
    texture: float,
    uneven_light: float,
    noise: float,
    stained: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    shape = stain.shape
    stain = stain * rendering.generate_texture(shape, max(diameter / 8, 1.5), texture, rng)
    illumination = rendering.generate_illumination(shape, uneven_light, rng)
    if not stained:
        return rendering.record_fluorescence(stain, illumination, noise, rng)
    eosin = np.maximum(0.35 + 0.1 * rendering.generate_smooth_noise(shape, diameter, rng), 0)
    density = 1.4 * stain[..., None] * HAEMATOXYLIN + eosin[..., None] * EOSIN
    return rendering.record_transmission(245 * illumination[..., None] * np.exp(-density), noise, rng)
