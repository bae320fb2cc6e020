"""Simulated smears in transmitted light: small nuclei in large, flat, overlapping cells."""

import numpy as np
from PIL import Image, ImageDraw

from fitting.datasets import Sample
from fitting.fluorescence import render_nuclei
from fitting.layouts import draw_layout
from fitting.staining import HAEMATOXYLIN
from fitting.textures import blur, draw_field, draw_log_uniform, draw_spots


def simulate_smear(rng: np.random.Generator, side: int, patterns: np.ndarray) -> Sample:
    diameter, shape = draw_log_uniform(rng, 12, 22), (side, side)
    layout = draw_layout(rng, side, diameter, patterns, False, False, False)
    radius = diameter * draw_log_uniform(rng, 1.1, 3.5)
    present = np.unique(layout.labels)[1:]
    kept = rng.permutation(present)[: 1 + int(rng.uniform(0.03, 0.25) * (side / radius) ** 2)]
    labels = layout.labels * np.isin(layout.labels, kept)
    cytoplasm = np.zeros(shape, np.float32)
    for label in kept:
        centre = np.argwhere(labels == label).mean(axis=0)[::-1] + rng.normal(0, 0.12 * radius, 2)
        count = rng.integers(6, 20)
        angles = 2 * np.pi * (np.arange(count) + rng.random() + rng.uniform(-0.3, 0.3, count)) / count
        extents = radius * rng.uniform(0.7, 1.2) * (1 + rng.uniform(0, 0.3) * np.cos(2 * angles + rng.uniform(0, 7)))
        canvas = Image.new("L", shape)
        corners = centre + extents[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
        ImageDraw.Draw(canvas).polygon(corners.ravel().tolist(), 1)
        cytoplasm += np.asarray(canvas) * rng.uniform(0.5, 1.4)
    cytoplasm = blur(cytoplasm**0.7, 0.8) * np.exp(rng.uniform(0.05, 0.25) * draw_field(rng, shape, radius / 5))
    cytoplasm *= 1 + rng.uniform(0, 0.6) * draw_spots(rng, np.full(shape, 1 / diameter**2), 1)
    nuclei = render_nuclei(rng, layout).clip(0.5, 1.6) * blur(labels > 0, rng.uniform(0.5, 1.2))
    densities = np.dstack([nuclei * rng.uniform(0.4, 1.3), cytoplasm * draw_log_uniform(rng, 0.1, 0.55)])
    colours = np.ones((2, 3)) if rng.random() < 0.5 else [HAEMATOXYLIN, rng.uniform(0.3, 1.2, 3)]
    return Sample(rng.uniform(0.7, 0.97) * np.exp(-densities @ colours), labels, True)
