"""Simulated assays with truth: translocation, foci and immunohistochemistry."""

import numpy as np

from nucseg.core.objects import Objects
from nucseg.simulation.nuclei import DAB, HAEMATOXYLIN, simulate
from nucseg.simulation.organoids import simulate_organoid
from nucseg.simulation.rendering import (
    generate_illumination,
    generate_texture,
    record_fluorescence,
    record_transmission,
    validate_ranges,
    validate_shape,
)

_DAB_RANGES = np.array([(0, 0.06), (0.26, 0.36), (0.46, 0.56), (0.68, 0.95)])  # optical density of each grade


def simulate_translocation(
    shape: tuple[int, int] = (256, 256), *, ratio: float = 2.0, diameter: float = 20, noise: float = 0.02, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Simulate cells with a DNA stain and a marker that is divided between nucleus and cytoplasm.

    Parameters
    ----------
    shape : (int, int)
    ratio : float
        The marker's concentration in the nucleus over that in the cytoplasm.
    diameter, noise : float
        As for `simulate`.
    seed : int

    Returns
    -------
    image : ndarray of uint16, shape (2, Y, X)
        The DNA stain and the marker.
    labels : ndarray of int32
    """
    from scipy import ndimage

    validate_ranges(ratio=(ratio, 0, 100))
    dna, labels = simulate(shape, coverage=0.08, diameter=diameter, noise=noise, seed=seed)
    rng = np.random.default_rng([seed, 1])
    distances, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
    expression = np.append(0, np.exp(rng.normal(0, 0.2, labels.max())))[labels[tuple(nearest)]]
    marker = expression * np.where(labels > 0, ratio, distances < 0.45 * diameter) * 2 / (1 + ratio)
    marker = ndimage.gaussian_filter(marker * generate_texture(shape, 4, 0.05, rng), 0.4)
    return np.stack([dna, record_fluorescence(marker, generate_illumination(shape, 0.2, rng), noise, rng)]), labels


def simulate_foci(
    shape: tuple[int, ...] = (384, 384),
    *,
    min_count: int = 0,
    max_count: int = 30,
    diameter: float = 48,
    spot_sigma: float = 1.3,
    amplitude: float = 0.6,
    diffuse: float = 0.25,
    texture: float = 0.1,
    anisotropy: float = 3.0,
    noise: float = 0.03,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Simulate nuclei with Gaussian foci in a second channel.

    Parameters
    ----------
    shape : (int, int) or (int, int, int)
    min_count, max_count : int
        The range of the number of foci drawn for a nucleus. Foci are at least 3.2 sigmas apart, so a small nucleus
        may get fewer.
    diameter, noise : float
        As for `simulate`.
    spot_sigma : float
        The median sigma of a focus in pixels. Along z it is twice that.
    amplitude, diffuse : float
        The median peak of a focus and the nucleus's diffuse signal, as fractions of the DNA stain's contrast.
    texture : float
        The sigma of the diffuse signal's pattern, as a fraction of it.
    anisotropy : float
        The z step in pixels, for a stack.
    seed : int

    Returns
    -------
    image : ndarray of uint16, shape (2, *shape)
        The DNA stain and the foci.
    labels : ndarray of int32
    counts : ndarray of int
        ``counts[i]`` is the number of foci in label ``i + 1``.
    """
    from scipy import ndimage

    validate_shape(shape, 2, 3)
    validate_ranges(
        min_count=(min_count, 0, 1000), max_count=(max_count, min_count, 1000), spot_sigma=(spot_sigma, 0.5, 20),
        amplitude=(amplitude, 0, 20), diffuse=(diffuse, 0, 20), texture=(texture, 0, 1),
    )  # fmt: skip
    if len(shape) == 2:
        dna, labels = simulate(shape, coverage=0.25, diameter=diameter, noise=noise, seed=seed)
    else:
        dna, labels = simulate_organoid(
            (shape[0], shape[1], shape[2]),
            anisotropy=anisotropy,
            diameter=diameter,
            packing=0.3,
            noise=noise,
            seed=seed,
        )
    rng, ndim = np.random.default_rng([seed, 1]), len(shape)
    sigmas = spot_sigma * np.array([2 / anisotropy, 1, 1][-ndim:])
    signal = ndimage.gaussian_filter(diffuse * (labels > 0) * generate_texture(shape, 6, texture, rng), 0.8 * sigmas)
    interior = ndimage.minimum_filter(labels, (1, 5, 5)[-ndim:], mode="constant") == ndimage.maximum_filter(labels, 3)
    counts, centres = np.zeros(labels.max(), np.int64), np.empty((0, ndim))
    for label, pixels in ndimage.value_indices(labels * interior, ignore_value=0).items():
        target = rng.integers(min_count, max_count + 1)
        for centre in rng.permutation(np.transpose(pixels))[:2000] + rng.uniform(-0.5, 0.5, ndim):
            if counts[label - 1] == target:
                break
            if np.linalg.norm((centres - centre) / np.maximum(sigmas, 0.8), axis=1).min(initial=np.inf) >= 3.2:
                centres = np.vstack([centres, centre])
                counts[label - 1] += 1
    for centre in centres:
        widths = sigmas * np.exp(rng.normal(0, 0.08))
        low, high = ((centre + sign * 4 * widths + 1).clip(0, shape).astype(int) for sign in (-1, 1))
        window = tuple(map(slice, low, high, strict=True))
        squares = (((np.moveaxis(np.mgrid[window], 0, -1) - centre) / widths) ** 2).sum(-1)
        signal[window] += amplitude * np.exp(rng.normal(0, 0.2) - squares / 2)
    return np.stack([dna, record_fluorescence(signal, 1.0, noise, rng)]), labels, counts


def simulate_ihc(
    shape: tuple[int, int] = (512, 512),
    *,
    positive_fraction: float = 0.2,
    diameter: float = 20,
    coverage: float = 0.2,
    noise: float = 0.02,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Simulate a nuclear DAB stain, such as Ki-67, with a haematoxylin counterstain.

    Parameters
    ----------
    shape : (int, int)
    positive_fraction : float
        The fraction of nuclei with DAB, rounded to a number of nuclei. The three positive grades are equally likely.
    diameter, coverage, noise : float
        As for `simulate`.
    seed : int

    Returns
    -------
    image : ndarray of uint8, shape (Y, X, 3)
    labels : ndarray of int32
    grades : ndarray of int
        ``grades[i]`` is 0 (negative), 1, 2 or 3 (3+) for label ``i + 1``, at optical densities of 0.2, 0.4 and 0.6.
    """
    from scipy import ndimage

    validate_ranges(positive_fraction=(positive_fraction, 0, 1))
    labels = simulate(shape, coverage=coverage, diameter=diameter, overlap=0.1, noise=noise, seed=seed)[1]
    rng, count = np.random.default_rng([seed, 1]), len(Objects.from_labels(labels))
    grades = rng.integers(1, 4, count) * (rng.permutation(count) < round(positive_fraction * count))
    haematoxylin = np.append(0.07, rng.uniform(0.3, 0.6, count) * np.where(grades, 0.6, 1))[labels]
    dab = np.append(0.015, rng.uniform(*_DAB_RANGES[grades].T))[labels]
    texture = generate_texture(shape, max(diameter / 8, 1.5), 0.12, rng)
    texture *= np.where(labels > 0, 1, generate_texture(shape, (diameter / 4, 2 * diameter), 0.35, rng))
    density = (haematoxylin * texture)[..., None] * HAEMATOXYLIN + (dab * texture)[..., None] * DAB
    light = (
        252
        * generate_illumination(shape, 0.03, rng)[..., None]
        * 10 ** -ndimage.gaussian_filter(density, (0.6, 0.6, 0))
    )
    return record_transmission(light, noise, rng), labels, grades
