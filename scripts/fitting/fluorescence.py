"""Simulated fluorescence. Planes have their background near 0 and a typical nucleus near 1."""

from dataclasses import replace

import numpy as np

from fitting.layouts import Layout, measure_edge_distance
from fitting.textures import blur, draw_field, draw_log_uniform, draw_spots


def render_nuclei(rng: np.random.Generator, layout: Layout, packed: bool = False) -> np.ndarray:
    labels, diameter, shape = layout.labels, layout.diameter, layout.labels.shape
    count = labels.max() + 1
    brightness = np.exp(rng.normal(0, rng.uniform(0, 0.45), count))
    if not packed and rng.random() < 0.12:
        brightness = np.exp(rng.uniform(-1, 1, count) * rng.uniform(1, 2.4))
        if rng.random() < 0.4:
            brightness = rng.uniform(0.1, 1.4, count) ** 2
    plane = (brightness[labels] * (labels > 0)).astype(np.float32)
    if not packed and rng.random() < 0.15:
        return plane if rng.random() < 0.5 else blur(plane, rng.uniform(0.01, 0.05) * diameter)
    if rng.random() < 0.7:
        plane *= 1 + rng.uniform(0.5, 1.3) * (layout.pattern - 1)
    plane *= np.exp(rng.uniform(0, 0.25) * draw_field(rng, shape, diameter * rng.uniform(0.025, 0.12)))
    dome = rng.uniform(0, 0.8) * (rng.random() < 0.6)
    plane *= 1 - dome + 1.3 * dome * np.sqrt(1 - (1 - layout.depth) ** 2)
    plane *= np.maximum(layout.coverage, 1) ** (rng.uniform(0, 0.9) * (rng.random() < (0.3 if packed else 0.6)))
    if rng.random() < (0.9 if packed else 0.4):
        seam = np.exp(-measure_edge_distance(labels) / (diameter * rng.uniform(0.025, 0.07)))
        plane *= 1 - (rng.uniform(0.25, 0.9) + 0.25 * draw_field(rng, shape, diameter / 3)).clip(0, 1) * seam
    if rng.random() < (0.6 if packed else 0.25):
        plane *= 1 + rng.uniform(0.2, 1.2) * _draw_foci(rng, labels, diameter, rng.uniform(2, 15))
    if rng.random() < 0.25:
        plane *= 1 - rng.uniform(0.3, 0.8) * (1.5 * _draw_foci(rng, labels, 1.5 * diameter, rng.uniform(3, 25))).clip(
            0, 1
        )
    plane = blur(plane.clip(0), rng.uniform(0.015, 0.05) * diameter)
    if rng.random() < 0.3:
        defocus = (0.3 + 0.5 * draw_field(rng, shape, 2 * diameter)).clip(0, 1)
        plane += defocus * (blur(plane, rng.uniform(0.04, 0.09) * diameter) - plane)
    return plane


def render_specimen(rng: np.random.Generator, layout: Layout, packed: bool) -> tuple[np.ndarray, np.ndarray]:
    """The plane, from 0 to 1, and labels of an embryo or organoid: a glowing body with nuclei, often in its rim."""
    shape, diameter = layout.labels.shape, layout.diameter
    radii = shape[0] * rng.uniform(0.2, 0.6, 2)
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - rng.uniform(0.3, 0.7, 2) * shape) / radii
    depth = (1 - np.linalg.norm(offsets, axis=2) + 0.04 * draw_field(rng, shape, 3 * diameter)) * radii.min() / diameter
    depths = np.bincount(layout.labels.ravel(), depth.ravel()) / np.bincount(layout.labels.ravel()).clip(1)
    is_kept = (depths > 0.3) & (depths < (rng.uniform(1.1, 2.2) if rng.random() < 0.6 else np.inf))
    labels = layout.labels * is_kept[layout.labels]
    nuclei = render_nuclei(rng, replace(layout, labels=labels), packed)
    body = blur(depth > rng.uniform(-0.5, 0), diameter * rng.uniform(0.05, 0.5))
    body *= draw_log_uniform(rng, 0.15, 1.5) * np.exp(0.25 * draw_field(rng, shape, diameter * rng.uniform(0.5, 3)))
    plane = nuclei + body + rng.uniform(0, 1) * blur(nuclei, diameter * rng.uniform(0.3, 1))
    return plane / (plane.max() * rng.uniform(1, 1.5)), labels


def relabel_compartment(rng: np.random.Generator, plane: np.ndarray, labels: np.ndarray, diameter: float) -> np.ndarray:
    """The same nuclei with a marker of foci, speckles or the nuclear envelope."""
    expression = np.exp(rng.normal(0, 0.3, labels.max() + 1))[labels]
    kind = rng.random()
    if kind < 0.35:
        distance = measure_edge_distance(labels)
        width = max(0.6, diameter * draw_log_uniform(rng, 0.012, 0.07))
        ring = np.exp(-0.5 * ((np.where(labels > 0, distance, -distance) - width) / width) ** 2)
        ring *= np.exp(rng.uniform(0, 0.45) * draw_field(rng, labels.shape, diameter * rng.uniform(0.02, 0.1)))
        return blur(ring * expression, 0.6) + rng.uniform(0, 0.7) ** 2 * plane
    if kind < 0.65:
        return plane * (1 + draw_log_uniform(rng, 0.7, 6) * _draw_foci(rng, labels, diameter, rng.uniform(4, 35)))
    # Speckles alone may show the nucleus, and may avoid its periphery.
    support = labels * (measure_edge_distance(labels) > diameter * rng.uniform(0, 0.1))
    speckles = _draw_foci(rng, support, rng.uniform(0.8, 1.1) * diameter, draw_log_uniform(rng, 12, 50)) * expression
    return draw_log_uniform(rng, 0.04, 0.8) * plane + 3 * speckles.clip(0, rng.uniform(0.7, 3))


def _draw_foci(rng: np.random.Generator, labels: np.ndarray, diameter: float, count: float) -> np.ndarray:
    """About `count` spots in a nucleus of `diameter`."""
    sigma = max(0.6, diameter * draw_log_uniform(rng, 0.015, 0.06))
    spots = draw_spots(rng, (labels > 0) * (count / (np.pi / 4 * diameter**2)), sigma)
    return spots if rng.random() < 0.6 else blur(spots > 0.5, 0.7)


def draw_cytoplasm(rng: np.random.Generator, labels: np.ndarray, diameter: float) -> np.ndarray:
    bodies = blur(labels > 0, diameter * rng.uniform(0.2, 0.5))
    bodies *= np.exp(0.6 * draw_field(rng, labels.shape, diameter * 0.4))
    texture = np.exp(rng.uniform(0.05, 0.5) * draw_field(rng, labels.shape, diameter * rng.uniform(0.03, 0.12)))
    return np.tanh(bodies * rng.uniform(2, 8)) ** 2 * texture


def add_background(rng: np.random.Generator, plane: np.ndarray, labels: np.ndarray, diameter: float) -> np.ndarray:
    """Cytoplasm, haze, autofluorescence and debris."""
    shape, outside = plane.shape, 1 - blur(labels > 0, 1)
    plane = plane + rng.uniform(0, 0.3) ** 2
    if rng.random() < 0.25:
        plane += rng.uniform(0.04, 0.4) * draw_cytoplasm(rng, labels, diameter) * outside
    if rng.random() < 0.3:
        plane += rng.uniform(0.1, 0.7) * blur(plane, diameter * rng.uniform(0.2, 0.6))
    if rng.random() < 0.22:
        field = draw_field(rng, shape, diameter * draw_log_uniform(rng, 0.04, 0.25), rng.choice([1, 1, 4]))
        plane += draw_log_uniform(rng, 0.04, 0.3) * np.exp(rng.uniform(0.3, 0.7) * field)
    if rng.random() < 0.35:
        density = outside * draw_log_uniform(rng, 0.02, 0.6) / diameter**2
        specks = draw_spots(rng, density, max(0.6, diameter * rng.uniform(0.02, 0.08)))
        plane += draw_log_uniform(rng, 0.2, 4) * (specks if rng.random() < 0.6 else blur(specks > 0.4, 0.8))
    if rng.random() < 0.2:
        # Defocused debris, far brighter than the nuclei.
        rows, columns = np.ogrid[: shape[0], : shape[1]]
        for _ in range(rng.integers(1, 5)):
            distance = np.hypot(
                rows - rng.uniform(0, shape[0]), (columns - rng.uniform(0, shape[1])) * rng.uniform(0.8, 1.2)
            )
            profile = (1 + (distance / (diameter * draw_log_uniform(rng, 0.15, 1.1))) ** 2) ** -rng.uniform(1.2, 3)
            plane += draw_log_uniform(rng, 0.5, 10) * profile
    return plane


def draw_debris(rng: np.random.Generator, labels: np.ndarray, diameter: float) -> np.ndarray:
    """Ragged fragments and faint smears between the nuclei."""
    free = blur(labels > 0, diameter / 5) < 0.05
    spots = draw_spots(rng, free * rng.uniform(0.02, 0.2) / diameter**2, diameter * rng.uniform(0.07, 0.2))
    texture = np.exp(rng.uniform(0.4, 0.9) * draw_field(rng, labels.shape, diameter * rng.uniform(0.02, 0.05)))
    return draw_log_uniform(rng, 0.15, 2.5) * blur((spots * texture).clip(0, 1) ** 2, 0.8)


def add_granules(rng: np.random.Generator, plane: np.ndarray, labels: np.ndarray, diameter: float) -> np.ndarray:
    """A dense background of dimmer granules, such as yolk, round nuclei that may be condensed into lumps."""
    shape, sigma = plane.shape, diameter * rng.uniform(0.035, 0.11)
    lumps = 1 + rng.uniform(0, 0.55) * draw_field(rng, shape, diameter * rng.uniform(0.04, 0.1))
    plane = blur(plane * lumps.clip(0.1), sigma / 2)
    granules = np.exp(
        rng.uniform(0.25, 0.55) * (draw_field(rng, shape, sigma) + 0.5 * draw_field(rng, shape, 3 * sigma))
    )
    clearance = 1 - (rng.uniform(0, 2) * blur(labels > 0, diameter / 3)).clip(0, 0.7)
    return plane + rng.uniform(0.15, 0.45) * granules * clearance


def draw_empty_field(rng: np.random.Generator, side: int) -> np.ndarray:
    """A plane from 0 to 1 with no nuclei: denoised noise, sparse photons, or a quantised ramp."""
    shape, kind = (side, side), rng.random()
    if kind < 0.6:
        plane = draw_field(rng, shape, draw_log_uniform(rng, 0.5, 8))
        plane = plane.clip(rng.uniform(-1.5, 0.5)) if rng.random() < 0.25 else plane
    elif kind < 0.75:
        plane = blur(rng.poisson(draw_log_uniform(rng, 0.01, 1), shape), rng.uniform(0, 1.5))
    else:
        plane = np.rint(draw_log_uniform(rng, 1, 60) * draw_field(rng, shape, rng.uniform(40, 150)))
    return (plane - plane.min()) / (np.ptp(plane) or 1)


def compose_channels(rng: np.random.Generator, plane: np.ndarray, labels: np.ndarray, diameter: float) -> np.ndarray:
    """An RGB composite of a nuclear `plane` from 0 to 1 with other markers."""
    colours = np.eye(3)[[2, *rng.permutation(2)] if rng.random() < 0.6 else rng.permutation(3)]
    colours += (rng.random() < 0.4) * rng.random((3, 3)) ** 2
    cytoplasm = draw_cytoplasm(rng, labels, diameter) * (1 - rng.uniform(0.3, 1) * blur(labels > 0, 1))
    marker = plane * (rng.random(labels.max() + 1) < rng.random())[labels]
    gains = rng.uniform(0.5, 1), *(rng.random(2) * (rng.random(2) < 0.6))
    image = np.dstack([plane, cytoplasm, marker]) * gains @ colours
    return image + rng.uniform(0, 0.55) ** 2 * rng.random(3) + rng.normal(0, 0.01, image.shape)
