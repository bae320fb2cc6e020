"""Common parts of the simulators: argument checks, smooth noise, ellipsoids and the camera."""

from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from nucseg.core.errors import NucsegError

BACKGROUND, CONTRAST = 400, 2000


def validate_shape(shape: Sequence[int], *ndims: int) -> None:
    if np.ndim(shape) != 1 or len(shape) not in ndims or not all(isinstance(n, Integral) and n > 0 for n in shape):
        raise NucsegError(f"shape must be {' or '.join(map(str, ndims))} positive integers, not {shape!r}")


def validate_ranges(**arguments: tuple[float, float, float]) -> None:
    """Check each keyword's (value, minimum, maximum)."""
    for name, (value, minimum, maximum) in arguments.items():
        if not (isinstance(value, Real) and minimum <= value <= maximum):
            raise NucsegError(f"{name} must be a number from {minimum} to {maximum}, not {value!r}")


def generate_smooth_noise(
    shape: tuple[int, ...], feature_size: float | Sequence[float], rng: np.random.Generator
) -> np.ndarray:
    """Generate smooth noise with a sigma near 1, whose features are about `feature_size` pixels wide."""
    sizes = np.broadcast_to(feature_size, len(shape))
    values = rng.standard_normal((shape / sizes).astype(int) + 2, np.float32) * np.float32(1.35)
    for axis in reversed(range(len(shape))):
        position = np.arange(shape[axis]) / sizes[axis]
        index = position.astype(int)
        weight = (position - index).astype(np.float32).reshape(-1, *[1] * (len(shape) - 1 - axis))
        weight = weight * weight * (3 - 2 * weight)
        values = values.take(index, axis) * (1 - weight) + values.take(index + 1, axis) * weight
    return values


def generate_texture(
    shape: tuple[int, ...], feature_size: float | Sequence[float], texture: float, rng: np.random.Generator
) -> np.ndarray:
    """Generate a positive factor with a mean of 1 and a sigma of `texture`."""
    return np.maximum(1 + np.float32(texture) * generate_smooth_noise(shape, feature_size, rng), 0.1)


def generate_illumination(shape: tuple[int, ...], uneven_light: float, rng: np.random.Generator) -> np.ndarray:
    """Generate a smooth factor from ``1 - uneven_light`` to 1."""
    shading = generate_smooth_noise(shape, max(shape), rng)
    return 1 - np.float32(uneven_light) * (shading - shading.min()) / max(np.ptp(shading), np.float32(1e-6))


def record_fluorescence(
    signal: np.ndarray, illumination: np.ndarray | float, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """Convert a `signal` of about 1 in a nucleus to uint16 counts, with a background and Gaussian noise."""
    image = illumination * (BACKGROUND + CONTRAST * signal)
    image += np.float32(noise * CONTRAST) * rng.standard_normal(signal.shape, np.float32)
    return np.rint(image).clip(0, 65535).astype(np.uint16)


def record_transmission(light: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
    """Convert transmitted `light` from 0 to 255 to uint8, with Gaussian noise."""
    image = light + np.float32(noise * 120) * rng.standard_normal(light.shape, np.float32)
    return np.rint(image).clip(0, 255).astype(np.uint8)


def draw_ellipsoids(
    shape: tuple[int, ...], spacing: Sequence[float], centres: np.ndarray, axes: np.ndarray, ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return int32 labels, and the normalized radius of each labelled pixel. A contested pixel goes to the smaller.

    The rows of ``axes[i]`` are the semi-axis vectors of ellipsoid i, in the units of `spacing` and `centres`.
    """
    labels, radii = np.zeros(shape, np.int32), np.ones(shape, np.float32)
    for centre, semi_axes, label in zip(centres, axes, ids, strict=True):
        extent = np.linalg.norm(semi_axes, axis=0)
        low, high = (np.ceil((centre + sign * extent) / spacing).clip(0, shape).astype(int) for sign in (-1, 1))
        window = tuple(map(slice, low, high, strict=True))
        offsets = np.moveaxis(np.mgrid[window], 0, -1) * spacing - centre
        radius = np.linalg.norm(offsets @ np.linalg.inv(semi_axes), axis=-1)
        is_closer = radius < radii[window]
        labels[window][is_closer], radii[window][is_closer] = label, radius[is_closer]
    return labels, radii


def separate_spheres(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return `centres` after one step that moves each pair of overlapping spheres apart."""
    from scipy.spatial import KDTree

    first, second = KDTree(centres).query_pairs(2 * radii.max(initial=0), output_type="ndarray").T
    vectors = centres[second] - centres[first]
    distances = np.maximum(np.linalg.norm(vectors, axis=1), 1e-6)
    steps = vectors * (0.4 * np.maximum(radii[first] + radii[second] - distances, 0) / distances)[:, None]
    moved = centres.copy()
    np.add.at(moved, np.append(first, second), np.concatenate([-steps, steps]))
    return moved
