"""Random fields, and the chromatin patterns of real nuclei."""

import numpy as np
from PIL import Image
from scipy import ndimage

from fitting.datasets import Sample

PATTERN_SIDE = 40


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def blur(plane: np.ndarray, sigma: float | tuple[float, float]) -> np.ndarray:
    return ndimage.gaussian_filter(plane.astype(np.float32), sigma, truncate=3)


def resize(plane: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(shape[1::-1], Image.Resampling.BICUBIC))


def draw_field(rng: np.random.Generator, shape: tuple[int, ...], sigma: float, aspect: float = 1.0) -> np.ndarray:
    """Gaussian noise of unit variance, correlated over `sigma` pixels along y and `aspect` times that along x."""
    steps = max(1, sigma / 1.2), max(1, sigma * aspect / 1.2)
    noise = rng.standard_normal([int(size / step) + 3 for size, step in zip(shape, steps, strict=False)], np.float32)
    field = blur(noise, (sigma / steps[0], sigma * aspect / steps[1]))
    return resize((field - field.mean()) / field.std(), shape)


def draw_spots(rng: np.random.Generator, density: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian spots with peaks of about 1, at `density` spots a pixel."""
    peaks = (rng.random(density.shape, np.float32) < density) * np.exp(
        rng.normal(0, rng.uniform(0, 0.5), density.shape)
    )
    return blur(peaks, sigma) * (2 * np.pi * sigma**2)


def extract_density(sample: Sample) -> np.ndarray:
    """The nuclear stain, with the background near 0 and a typical nucleus at 1."""
    inside = sample.labels > 0
    plane = sample.image
    if sample.stained:
        plane = -np.log(plane + 0.03)
        difference = plane[inside].mean(axis=0) - plane[~inside].mean(axis=0)
        scatter = np.cov(plane[~inside][::7].T)
        plane = plane @ np.linalg.solve(scatter + (0.05 * np.trace(scatter) + 1e-6) * np.eye(3), difference)
    background = np.quantile(plane[~inside][::7], 0.3)
    return ((plane - background) / max(np.median(plane[inside]) - background, 1e-3)).astype(np.float32)


def extract_patterns(sample: Sample, count: int) -> list[np.ndarray]:
    """The interiors of up to `count` large nuclei, each mapped to the unit disc and scaled to a mean of 1."""
    areas = np.bincount(sample.labels.ravel())
    large = [label for label in np.flatnonzero(areas > 300) if label][:count]
    if not large:
        return []
    density = extract_density(sample)
    axis = np.linspace(-1, 1, PATTERN_SIDE)
    disc = np.stack(np.meshgrid(axis, axis, indexing="ij")).reshape(2, -1)
    disc /= np.maximum(np.hypot(*disc), 1)
    patterns = []
    for label in large:
        points = np.array(np.nonzero(sample.labels == label))
        variances, directions = np.linalg.eigh(np.cov(points))
        coordinates = points.mean(axis=1)[:, None] + directions @ (1.75 * np.sqrt(variances)[:, None] * disc)
        pattern = ndimage.map_coordinates(density, coordinates, order=1, mode="nearest")
        if pattern.mean() > 0.4:
            patterns.append((pattern / pattern.mean()).clip(0).reshape(PATTERN_SIDE, PATTERN_SIDE))
    return patterns
