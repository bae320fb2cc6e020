"""Nuclei in three dimensions before imaging: simulated ones, and real 2D ones that are given a depth.

Lengths are in voxels of a grid with twice the working resolution.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from fitting.datasets import list_images, measure_diameter, read_sample
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage.measure import label as label_components

from nucseg.simulation.rendering import generate_smooth_noise, separate_spheres

_SET_WEIGHTS = {"dsb_fluo": 0.55, "kromp_cells": 0.25, "kromp_tissue": 0.2}


class Specimen(NamedTuple):
    """The stain's `density`, about 1 in a nucleus, and the true `labels`."""

    density: np.ndarray
    labels: np.ndarray


class Section(NamedTuple):
    """A real image, scaled to 0 in the background and about 1 in a nucleus."""

    image: np.ndarray
    labels: np.ndarray
    diameter: float


def draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_optional(rng: np.random.Generator, probability: float, low: float, high: float) -> float:
    return rng.uniform(low, high) if rng.random() < probability else 0.0


def simulate_specimen(shape: tuple[int, ...], depth: float, diameter: float, rng: np.random.Generator) -> Specimen:
    sizes = np.array([depth, diameter, diameter])
    centres, axes = _arrange_nuclei(shape, sizes, rng)
    count = len(centres)
    is_mitotic = rng.random(count) < rng.choice([0, 0.03, 0.3], p=[0.5, 0.44, 0.06])
    axes[is_mitotic] *= rng.uniform((0.7, 0.55, 0.25), (1.05, 1.0, 0.55), (is_mitotic.sum(), 3))[..., None]
    labels, radius, second_radius = _draw_nuclei(shape, centres, axes, sizes, rng)

    brightness = np.exp(rng.uniform(0.03, 0.6) * rng.standard_normal(count).clip(-2.2, 2.2))
    brightness[is_mitotic] *= rng.uniform(1.3, 5, is_mitotic.sum())
    inside = labels > 0
    index, radius, margin = labels[inside] - 1, radius[inside], (second_radius - radius)[inside]

    def sample_noise(low: float, high: float) -> np.ndarray:
        return generate_smooth_noise(shape, np.maximum(sizes * rng.uniform(low, high), 1), rng)[inside]

    texture = rng.uniform(0, 0.45) * sample_noise(0.08, 0.18) + rng.uniform(0, 0.25) * sample_noise(0.2, 0.45)
    values = brightness[index] * np.exp(texture * (1 + is_mitotic[index]))
    if rng.random() < 0.25:  # peripheral chromatin
        values *= 1 - (rng.uniform(0.2, 0.8) * rng.uniform(0.5, 1, count))[index] * (1 - radius**4)
    else:
        values *= 1 - rng.uniform(0, 0.7) * radius ** rng.uniform(2, 6)
    if rng.random() < 0.3:  # chromocentres
        values *= 1 + rng.uniform(1, 5) * np.maximum(sample_noise(0.1, 0.22) - rng.uniform(0.8, 1.5), 0)
    if rng.random() < 0.35:  # nucleoli
        holes = 3 * (sample_noise(0.2, 0.4) + rng.uniform(0.5, 1.8) - 3.5 * radius**2 - 0.7)
        values *= 1 - rng.uniform(0.4, 0.95) * holes.clip(0, 1) * ~is_mitotic[index]
    values *= 1 - rng.uniform(0, 1) * np.exp(-((margin / rng.uniform(0.08, 0.3)) ** 2))
    values *= ((rng.uniform(0.95, 1.08) - radius) * 8).clip(0, 1)  # outlines are drawn outside the dim fringe
    values /= np.mean(values / brightness[index]) + 1e-6 if len(values) else 1
    density = _simulate_cytoplasm(inside, sizes, rng)
    density[inside] = values + rng.uniform(0.3, 1) * density[inside]
    return Specimen(density, labels)


def _arrange_nuclei(
    shape: tuple[int, ...], sizes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres, and the semi-axes as rows. They are packed as balls of diameter 1, and then stretched."""
    rotation = Rotation.random(rng=rng).as_matrix()
    stretch = np.exp(draw_optional(rng, 0.4, 0, 0.45) * np.array([1, -0.5, -0.5]))
    transform = rotation.T * stretch @ rotation * sizes
    extent = (np.array(shape) / 2 + sizes / 2) @ np.abs(np.linalg.inv(transform))
    packing = rng.uniform(0.3, 0.62) if rng.random() < 0.58 else draw_log_uniform(rng, 0.006, 0.3)
    spread = rng.uniform(0.04, 0.2) + draw_optional(rng, 0.15, 0, 0.15)
    count = rng.poisson(packing * np.prod(2 * extent) * 6 / np.pi * np.exp(-4.5 * spread**2)) + 1
    radii = np.exp(spread * rng.standard_normal(count).clip(-2.3, 2.3)) / 2
    points, separation = rng.uniform(-extent, extent, (count, 3)), rng.uniform(0.85, 1.12)
    for _ in range(10):
        points = separate_spheres(points, separation * radii).clip(-extent, extent)
    centres = points @ transform
    keep = (np.abs(centres) < np.array(shape) / 2 + sizes / 2).all(axis=1)
    layout, origin = rng.random(), rng.uniform(-0.4, 0.4, 3) * shape
    if layout < 0.2:  # a monolayer
        keep &= np.abs(centres[:, 0] - origin[0] / 2) < rng.uniform(0.35, 0.6) * sizes[0]
    elif layout < 0.55:  # a spheroid, or a cyst
        distances, outer = np.linalg.norm((centres - origin) / sizes, axis=1), rng.uniform(1, 3.2)
        keep &= (distances < outer) & (distances > draw_optional(rng, 0.3, 0.5, 1) * (outer - 1))
    elif layout < 0.58:
        keep[:] = False
    centres, radii = centres[keep] + (np.array(shape) - 1) / 2, radii[keep]
    stretches = rng.uniform(0.05, 0.8) * rng.random((len(radii), 3))
    lengths = radii[:, None] * np.exp(stretches - stretches.mean(axis=1, keepdims=True))
    return centres, lengths[..., None] * np.linalg.qr(rng.standard_normal((len(radii), 3, 3)))[0] @ transform


def _draw_nuclei(
    shape: tuple[int, ...], centres: np.ndarray, axes: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the labels, and each voxel's normalised radius in the nearest and in the second nearest nucleus."""
    labels, (nearest, second) = np.zeros(shape, np.int16), np.full((2, *shape), 2, np.float32)
    lobes = 1 + np.float32(rng.uniform(0, 0.11)) * generate_smooth_noise(shape, sizes / 2.5, rng)
    boxiness, bend = draw_optional(rng, 0.5, 0, 0.8), draw_optional(rng, 0.4, 0, 0.35)
    for label, (centre, semi_axes) in enumerate(zip(centres, axes, strict=True), 1):
        extent = 1.3 * np.linalg.norm(semi_axes, axis=0)
        low, high = (np.ceil(centre + sign * extent).clip(0, shape).astype(int) for sign in (-1, 1))
        window = tuple(map(slice, low, high, strict=True))
        z, y, x = (np.float32(index - origin) for index, origin in zip(np.ogrid[window], centre, strict=True))
        u, v, w = (a * z + b * y + c * x for a, b, c in np.linalg.inv(semi_axes).T.tolist())
        v, w = v * v, w * w
        u = (u + bend * (v - 0.3)) ** 2
        radius = np.sqrt((1 - boxiness) * (u + v + w) + 1.2 * boxiness * np.sqrt(u * u + v * v + w * w)) * lobes[window]
        labels[window][(radius < nearest[window]) & (radius < 1)] = label
        second[window] = np.minimum(second[window], np.maximum(radius, nearest[window]))
        nearest[window] = np.minimum(radius, nearest[window])
    return labels, nearest, second


def _simulate_cytoplasm(inside: np.ndarray, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return plateaus of stain round the nuclei, with granules and debris."""
    shape, density = inside.shape, np.zeros(inside.shape, np.float32)
    if rng.random() < 0.45 and sizes[1] < shape[1] / 2:
        coarse = ndimage.gaussian_filter(inside[::2, ::2, ::2].astype(np.float32), sizes * rng.uniform(0.15, 0.4))
        field = coarse / (coarse.max() + 1e-6) + 0.2 * generate_smooth_noise(coarse.shape, sizes, rng)
        plateau = ((field - rng.uniform(0.05, 0.4)) * 10).clip(0, 1).repeat(2, 0).repeat(2, 1).repeat(2, 2)
        texture = np.exp(rng.uniform(0, 0.5) * generate_smooth_noise(shape, sizes * rng.uniform(0.1, 0.4) + 1, rng))
        density += draw_log_uniform(rng, 0.03, 0.45) * plateau * texture
    if rng.random() < (0.5 if inside.mean() < 0.06 else 0.12):  # large cells, with sharp edges
        cells = np.zeros(shape, np.float32)
        for _ in range(rng.integers(1, 4)):
            centre, radii = rng.uniform(-0.1, 1.1, 3) * shape, sizes * rng.uniform(1.5, 4) * rng.uniform(0.85, 1.2, 3)
            z, y, x = (
                np.float32((index - at) / radius) ** 2
                for index, at, radius in zip(np.indices(shape, sparse=True), centre, radii, strict=True)
            )
            np.maximum(cells, z + y + x < 1, out=cells)
        density += draw_log_uniform(rng, 0.03, 0.7) * cells
    for _ in range(int(draw_optional(rng, 0.3, 1, 6) ** 2) if sizes[1] < shape[1] / 2 else 0):
        corner, extent = rng.integers(shape), np.ceil(sizes * rng.uniform(0.05, 0.22)).astype(int)
        density[tuple(map(slice, corner, corner + extent, strict=True))] += draw_log_uniform(rng, 0.3, 4)
    return density


def read_sections(directory: Path) -> tuple[list[Section], np.ndarray]:
    """Return the fluorescence images of the fitting sets, and the probability of each."""
    sections, weights = [], []
    for name, weight in _SET_WEIGHTS.items():
        samples = [sample for sample in map(read_sample, list_images(directory, name)) if sample.labels.any()]
        sections += [make_section(sample.image, sample.labels) for sample in samples]
        weights += [weight / len(samples)] * len(samples)
    return sections, np.array(weights) / sum(weights)


def make_section(image: np.ndarray, labels: np.ndarray) -> Section:
    background = np.percentile(image[labels == 0][::7], 30)
    scaled = (image - background) / (image[labels > 0].mean() - background)
    return Section(scaled.astype(np.float32), labels, measure_diameter(labels))


def extrude_section(
    section: Section, shape: tuple[int, ...], depth: float, diameter: float, rng: np.random.Generator
) -> Specimen:
    """Return layers of crops of `section`, in which each nucleus is the equator of a solid."""
    labels, nearest = np.zeros(shape, np.int16), np.full(shape, np.inf, np.float32)
    nuclei, surroundings, count = np.zeros(shape, np.float32), np.zeros(shape, np.float32), 0
    pitch, exponent, jitter = depth * rng.uniform(0.65, 1.2), rng.uniform(2, 3.5), rng.uniform(0.03, 0.25)
    is_monolayer, planes = rng.random() < 0.3, np.arange(shape[0])
    levels = (
        [rng.uniform(0.25, 0.75) * shape[0]] if is_monolayer else np.arange(-rng.random() * pitch / 2, shape[0], pitch)
    )
    for level in levels:
        image, outlines = _crop_section(section, shape[1], diameter, rng)
        is_clear = ndimage.maximum_filter(outlines, 5) == 0
        filled = ndimage.gaussian_filter(image * is_clear, 4) / (ndimage.gaussian_filter(1.0 * is_clear, 4) + 1e-3)
        profile = np.exp(-2 * ((planes - level) / pitch) ** 2)[:, None, None]
        surroundings += 0.8 * profile * np.where(is_clear, image, filled)
        for label, (rows, columns) in enumerate(ndimage.find_objects(outlines), 1):
            mask, count = outlines[rows, columns] == label, count + 1
            middle = (np.array(mask.shape) - 1) / 2
            radius = depth / 2 * (2 * np.sqrt(mask.sum() / np.pi) / diameter) ** 0.6
            heights = np.abs(planes - level - jitter * depth * rng.standard_normal()) / radius
            z = np.flatnonzero(heights < 1)
            scale = (1 - heights[z, None, None] ** exponent) ** (1 / exponent)
            y, x = (index - centre for index, centre in zip(np.indices(mask.shape, sparse=True), middle, strict=True))
            source = [
                np.rint(offset / scale + centre + 1).astype(int) for offset, centre in zip((y, x), middle, strict=True)
            ]
            source = [index.clip(0, size + 1) for index, size in zip(source, mask.shape, strict=True)]
            distance = heights[z, None, None] ** 2 + (y / (middle[0] + 1)) ** 2 + (x / (middle[1] + 1)) ** 2
            window = np.s_[z[0] : z[-1] + 1, rows, columns] if len(z) else np.s_[:0, rows, columns]
            is_owned = np.pad(mask, 1)[*source] & (distance < nearest[window])
            labels[window][is_owned], nearest[window][is_owned] = count, distance[is_owned]
            nuclei[window][is_owned] = np.pad(image[rows, columns], 1)[*source][is_owned]
    texture = np.exp(
        rng.uniform(0, 0.2) * generate_smooth_noise(shape, (depth / 5 + 1, diameter / 5, diameter / 5), rng)
    )
    return Specimen(np.maximum(np.where(labels > 0, nuclei, surroundings) * texture, 0), labels)


def _crop_section(
    section: Section, side: int, diameter: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a square round a random nucleus, rescaled to `diameter` and mirrored where the image is too small."""
    source_side = max(round(side * section.diameter / diameter), 4)
    points = np.argwhere(section.labels[::4, ::4]) * 4
    centre = rng.choice(points) if len(points) else (0, 0)
    top, left = np.minimum(np.subtract(centre, source_side // 2), np.subtract(section.labels.shape, source_side)).clip(
        0
    )
    crops, turns = [], rng.integers(4)
    for array, resampling in ((section.image, Image.Resampling.BILINEAR), (section.labels, Image.Resampling.NEAREST)):
        crop = array[top : top + source_side, left : left + source_side].astype(np.float32)
        crop = np.pad(crop, [(0, source_side - size) for size in crop.shape], "symmetric")
        crops.append(np.rot90(np.asarray(Image.fromarray(crop).resize((side, side), resampling)), turns))
    return crops[0], label_components(crops[1].astype(np.int32))
