"""Whole images from the corpus, varied as users' images are, for fitting the perceptrons."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from fitting.corpus import Entry
from fitting.textures import draw_field, draw_log_uniform


class Variant(NamedTuple):
    """A float32 (Y, X, C) image, and its labels at the source's resolution."""

    image: np.ndarray
    labels: np.ndarray
    is_dark: bool


def draw_variant(rng: np.random.Generator, entry: Entry, zoom: float, max_side: float) -> Variant:
    """A crop of at most `max_side` source pixels, resized by `zoom`, with random gamma, shading and noise."""
    height, width = (int(min(size, max_side)) for size in entry.labels.shape)
    top, left = rng.integers(np.subtract(entry.labels.shape, (height, width)) + 1)
    window = np.s_[top : top + height, left : left + width]
    pixels, labels = (
        np.ascontiguousarray(entry.levels[0][window]).view(np.uint8).reshape(height, width, 4),
        entry.labels[window],
    )
    if rng.random() < 0.5:
        pixels, labels = pixels.swapaxes(0, 1), labels.T
    if rng.random() < 0.5:
        pixels, labels = pixels[::-1], labels[::-1]
    is_grey = (pixels[::8, ::8, 0] == pixels[::8, ::8, 2]).all() or (entry.stained and rng.random() < 0.08)
    resized = Image.fromarray(pixels[..., rng.integers(2)] if is_grey else pixels[..., :3])
    resized = resized.resize([max(round(zoom * size), 8) for size in resized.size], Image.Resampling.BICUBIC)
    variation = rng.normal(0, 0.15) + rng.normal(0, 0.06, 1 if is_grey else 3)
    exponents = entry.exponent * np.exp(variation * (1.8 if entry.stained else 1))
    table = (np.linspace(0, 1, 256)[:, None] ** exponents).astype(np.float32)
    image = table[np.atleast_3d(resized), np.arange(len(exponents))]
    contrast = np.ptp(entry.colours.mean(axis=1))
    if is_grey and rng.random() < 0.2:
        shading = draw_field(rng, image.shape, max(image.shape) / 6)
        image += contrast * draw_log_uniform(rng, 0.05, 0.5 if labels.any() else 100) * shading[..., None]
    if is_grey and rng.random() < (0.25 if entry.exponent == 1 else 0.9):
        noise = contrast * draw_log_uniform(rng, 0.004, min(0.6, zoom * entry.diameter / 50))
        image += noise * rng.standard_normal(image.shape, np.float32)
    return Variant(image, labels, entry.stained)
