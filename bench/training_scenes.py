"""Simulated fields for the training benchmark: appearances that the default method fails on, and mitoses."""

import numpy as np
from scipy import ndimage

import nucseg
from nucseg.core.objects import Objects

APPEARANCES = ("Inverted ring", "Unstained, relief contrast", "Unstained, texture only")
MITOTIC_FRACTION = 0.15
_DIAMETER = 26


def simulate_appearance(name: str, seed: int, shape: tuple[int, int] = (448, 448)) -> tuple[np.ndarray, np.ndarray]:
    """Return a field of one of `APPEARANCES`, and its true labels."""
    rng = np.random.default_rng(seed)
    labels = nucseg.simulate(shape, diameter=_DIAMETER, coverage=0.2, overlap=0.1, seed=seed)[1]
    interior = ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3)
    depth = ndimage.distance_transform_edt(interior & (labels > 0)) - ndimage.distance_transform_edt(labels == 0)
    inside = ndimage.gaussian_filter((labels > 0).astype(float), 1)
    if name == "Inverted ring":  # a dark envelope, with the same texture on both sides
        signal = -np.exp(-((depth / 1.8) ** 2)) + 0.25 * _generate_texture(shape, 2.5, rng)
    elif name == "Unstained, relief contrast":  # differential interference contrast: the gradient of the optical path
        path = np.sqrt(depth.clip(0) + 0.5) * inside + 0.25 * _generate_texture(shape, 2, rng) * (1 - 0.6 * inside)
        signal = sum(np.gradient(ndimage.gaussian_filter(path, 1))) / 0.7
    else:  # grainy nuclei in a blotchy cytoplasm of the same mean
        signal = inside * _generate_texture(shape, 1, rng) + (1 - inside) * _generate_texture(shape, 4, rng)
    signal += 0.2 * _generate_texture(shape, 60, rng) + 0.1 * rng.standard_normal(shape)
    return np.rint(rng.uniform(0.7, 1.3) * (2000 + 300 * signal)).astype(np.uint16), labels


def simulate_mitoses(seed: int, shape: tuple[int, int] = (512, 512)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a field, its true labels, and whether each label is a prophase, a rosette or a metaphase plate."""
    rng = np.random.default_rng(seed)
    labels = nucseg.simulate(shape, diameter=_DIAMETER, coverage=0.2, seed=seed)[1]
    is_mitotic = np.append(False, rng.random(labels.max()) < MITOTIC_FRACTION)
    brightness = np.exp(rng.normal(0, 0.2, len(is_mitotic)))
    y, x = np.indices(shape)
    for label, centre in enumerate(Objects.from_labels(labels).centres, 1):
        if is_mitotic[label]:
            angle, (length, width) = rng.uniform(0, np.pi), [(12, 11), (10, 9), (12, 5)][rng.integers(3)]
            along = (x - centre[1]) * np.cos(angle) + (y - centre[0]) * np.sin(angle)
            across = (y - centre[0]) * np.cos(angle) - (x - centre[1]) * np.sin(angle)
            labels[(labels == label) & (np.hypot(along / length, across / width) > 1)] = 0
            brightness[label] *= (170 / (length * width)) ** 0.5
    chromatin = np.where(is_mitotic[labels], 0.35, 0.15) * _generate_texture(shape, 1.3, rng)
    signal = ndimage.gaussian_filter((labels > 0) * brightness[labels] * (1 + chromatin).clip(0.1), 0.9)
    image = 400 + rng.uniform(1400, 2600) * (signal + 0.05 * rng.standard_normal(shape))
    return np.rint(image).clip(0).astype(np.uint16), labels, is_mitotic


def _generate_texture(shape: tuple[int, int], sigma: float, rng: np.random.Generator) -> np.ndarray:
    spectrum = ndimage.fourier_gaussian(np.fft.rfft2(rng.standard_normal(shape)), sigma, shape[1])
    texture = np.fft.irfft2(spectrum, shape)
    return (texture - texture.mean()) / texture.std()
