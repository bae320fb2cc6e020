"""Simulated transmitted light: stains add in optical density."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from fitting.datasets import Sample
from fitting.layouts import measure_edge_distance
from fitting.textures import blur, draw_field, draw_log_uniform, draw_spots, extract_density

HAEMATOXYLIN, BLUED_HAEMATOXYLIN = np.array([0.65, 0.70, 0.29]), np.array([0.72, 0.58, 0.30])
EOSIN, DAB = np.array([0.12, 0.95, 0.25]), np.array([0.33, 0.58, 0.76])


def split_stains(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The nuclear and the cytoplasmic density of a real image, each typically 1."""
    density = -np.log(sample.image.mean(axis=2) + 0.03)
    density -= np.quantile(density, 0.02)
    outside = 1 - blur(sample.labels > 0, 1)
    typical = max(np.median(density[sample.labels == 0]), 0.05)
    return extract_density(sample).clip(0), (density / typical).clip(0, 3) * outside + 0.7 * (1 - outside)


def draw_stroma(rng: np.random.Generator, shape: tuple[int, ...], diameter: float) -> np.ndarray:
    """Fibres, cytoplasm and gaps, typically of density 1."""
    fibres = draw_field(rng, shape, diameter * rng.uniform(0.04, 0.15), draw_log_uniform(rng, 1, 8))
    rows, columns = np.indices(shape[:2])
    rows = (rows + diameter * 0.6 * draw_field(rng, shape, 2 * diameter)).astype(int) % shape[0]
    gaps = draw_field(rng, shape, diameter * draw_log_uniform(rng, 0.15, 1)) > rng.uniform(0.3, 2.5)
    return (1 + rng.uniform(0.05, 0.5) * fibres[rows, columns]).clip(0) * (1 - blur(gaps, 1))


def render_stains(
    rng: np.random.Generator, nuclei: np.ndarray, stroma: np.ndarray, labels: np.ndarray, diameter: float
) -> np.ndarray:
    """H&E, or immunohistochemistry with DAB in nuclei, cytoplasm or membranes, from two density planes."""

    def vary(colour: np.ndarray) -> np.ndarray:
        return (colour + rng.normal(0, 0.05, 3)).clip(0.02)

    haematoxylin = nuclei * draw_log_uniform(rng, 0.45, 1.6)
    if rng.random() < 0.35:
        counterstain = stroma * rng.uniform(0.1, 0.9) + nuclei * rng.uniform(0, 0.3)
        basophilia = (rng.uniform(-0.5, 1) + 0.5 * draw_field(rng, labels.shape, 2.5 * diameter)).clip(0, 1)
        haematoxylin = haematoxylin + 0.6 * basophilia * stroma
        return np.exp(-np.dstack([haematoxylin, counterstain]) @ [vary(HAEMATOXYLIN), vary(EOSIN)])
    shape, outside = labels.shape, 1 - blur(labels > 0, 0.8)
    dab = np.zeros(shape)
    kind = rng.random()
    if kind < 0.4:
        count = labels.max() + 1
        positive = (rng.random(count) < rng.uniform(0, 1.1)) * rng.uniform(0.4, 2.4, count)
        positive = blur(positive[labels] * (labels > 0), 0.8)
        dab += positive * (0.4 + 0.6 * nuclei.clip(0, 1.5))
        haematoxylin *= 1 - rng.uniform(0, 0.9) * positive.clip(0, 1)
    if kind > 0.3:
        region = (draw_field(rng, shape, 2.5 * diameter) + rng.uniform(-0.2, 1.3)).clip(0, 1.3)
        texture = np.exp(rng.uniform(0.15, 0.5) * draw_field(rng, shape, diameter * rng.uniform(0.04, 0.15)))
        membranes = _draw_membranes(rng, labels, diameter) * rng.uniform(0, 1.4)
        dab += region * texture * outside * (membranes + draw_log_uniform(rng, 0.05, 0.7) * stroma.clip(0, 1.5))
    haematoxylin += stroma * rng.uniform(0.02, 0.3)
    neutral = stroma * rng.uniform(0, 0.12) + rng.uniform(0.02, 0.15)
    return np.exp(-np.dstack([haematoxylin, dab, neutral]) @ [vary(BLUED_HAEMATOXYLIN), vary(DAB), np.ones(3)])


def _draw_membranes(rng: np.random.Generator, labels: np.ndarray, diameter: float) -> np.ndarray:
    """The borders of cells, some of which have no nucleus in the section."""
    free = ndimage.distance_transform_edt(labels == 0) > 0.6 * diameter
    extra = free & (rng.random(labels.shape) < rng.uniform(0.2, 0.8) / diameter**2)
    seeds = np.where(extra, rng.integers(5000, 30000, labels.shape), labels)
    cells = seeds[tuple(ndimage.distance_transform_edt(seeds == 0, return_distances=False, return_indices=True))]
    membranes = np.exp(-measure_edge_distance(cells) / (diameter * rng.uniform(0.04, 0.16)))
    return 1.3 * membranes * (1 + 0.5 * draw_field(rng, labels.shape, diameter / 3)).clip(0)


def add_tissue_artefacts(rng: np.random.Generator, sample: Sample, diameter: float) -> Sample:
    """Red blood cells, pigment or ink. Nuclei that are mostly hidden lose their labels."""
    image, labels, shape = sample.image, sample.labels, sample.labels.shape
    kind = rng.random()
    clusters = draw_field(rng, shape, diameter * rng.uniform(0.5, 2.5)) > rng.uniform(-0.3, 1.3)
    if kind < 0.4:
        colour = np.array([rng.uniform(0.6, 0.95), rng.uniform(0.05, 0.35), rng.uniform(0.12, 0.42)])
        radius = diameter * rng.uniform(0.2, 0.45)
        free = clusters & (ndimage.distance_transform_edt(labels == 0) > 0.7 * radius)
        canvas = Image.new("L", shape[::-1])
        draw, centres = ImageDraw.Draw(canvas), np.full((1, 2), -1e3)
        for centre in rng.permutation(np.argwhere(free & (rng.random(shape) < rng.uniform(0.1, 0.5) / radius**2))):
            if np.hypot(*(centres - centre).T).min() > rng.uniform(1.5, 2.1) * radius:
                centres = np.vstack([centres, centre])
                extent = radius * rng.uniform(0.7, 1.1, 2)
                draw.ellipse([*(centre - extent)[::-1], *(centre + extent)[::-1]], 255)
        opacity = np.asarray(canvas) / 255 * (labels == 0)
        colour = colour + rng.uniform(0, 0.3) * blur(opacity, radius / 2)[..., None] ** 4
    elif kind < 0.75:
        colour = rng.uniform(0.02, 0.14) + (rng.random() < 0.25) * np.array([0.25, 0.13, 0.02])
        sigma = diameter * rng.uniform(0.04, 0.12)
        opacity = (
            draw_spots(rng, (blur(clusters, diameter / 5) + 0.02) * rng.uniform(0.01, 0.08) / sigma**2, sigma) > 0.5
        )
    else:
        colour = rng.uniform(0, 0.15, 3) + np.eye(3)[rng.integers(3)] * rng.uniform(0, 0.4)
        colour = colour * (image / image.mean()) ** rng.random() * np.exp(0.2 * draw_field(rng, shape, 2, 5))[..., None]
        rows, columns = np.indices(shape)
        curve = (
            rng.uniform(0, shape[0])
            + rng.normal(0, 0.3) * columns
            + diameter * np.sin(columns / 90 + rng.uniform(0, 7))
        )
        opacity = np.abs(rows - curve) < diameter * rng.uniform(0.5, 2)
    opacity = blur(opacity, rng.uniform(0.6, 2.5 if kind >= 0.75 else 1.2))
    hidden = np.bincount(labels.ravel(), opacity.ravel()) > 0.6 * np.bincount(labels.ravel())
    image = image + rng.uniform(0.85, 1) * opacity[..., None] * (colour - image)
    return Sample(image, np.where(hidden[labels], 0, labels), True)
