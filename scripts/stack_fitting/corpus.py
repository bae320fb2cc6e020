"""Image specimens with a random microscope, and prepare the network's inputs and targets."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nucseg.methods.learned.stacks.grid import resample_stack
from nucseg.methods.learned.stacks.normalize import normalize_stack
from nucseg.simulation.rendering import generate_illumination, generate_smooth_noise
from stack_fitting.specimens import Section, draw_log_uniform, draw_optional, extrude_section, simulate_specimen

_SIDE = 40
_DEPTH, _DIAMETER = 6.4, 8.8
_REAL_FRACTION, _OVERSIZED_FRACTION = 0.25, 0.06


class Example(NamedTuple):
    """On the working grid: the network's `inputs`, the true `labels`, and the `coverage` by nuclei in eighths."""

    inputs: np.ndarray
    labels: np.ndarray
    coverage: np.ndarray


def draw_example(sections: list[Section], weights: np.ndarray, seed: int) -> Example:
    rng = np.random.default_rng(seed)
    spread = 0.4 if rng.random() < 0.2 else 0.16
    scale, flatness = np.exp(spread * rng.standard_normal(2).clip(-2, 2))
    diameter, depth = max(_DIAMETER * scale, 4.5), np.clip(_DEPTH * scale**0.6 * flatness, 3.2, 16)
    z_step = draw_log_uniform(rng, 1.8, 16) / depth  # planes per working plane
    # Nuclei that are far too large for the grid are negatives, so that their chromatin is not taken for nuclei.
    zoom = draw_log_uniform(rng, 3.2, 7) if rng.random() < _OVERSIZED_FRACTION else 1.0
    if zoom > 1:
        diameter, depth, z_step = zoom * _DIAMETER, zoom * _DEPTH, draw_log_uniform(rng, 0.25, 1.5)
    plane_count = max(round(z_step * (rng.uniform(2, 12) if rng.random() < 0.22 else rng.uniform(15, 27))), 2)
    shape = (2 * int(np.ceil(plane_count / z_step)), 2 * _SIDE, 2 * _SIDE)
    if rng.random() < _REAL_FRACTION * (1 if zoom == 1 else 1.5):
        section = sections[rng.choice(len(sections), p=weights)]
        density, labels = extrude_section(section, shape, 2 * depth, 2 * diameter, rng)
    else:
        density, labels = simulate_specimen(shape, 2 * depth, 2 * diameter, rng)
    signal = _apply_optics(
        resample_stack(density[..., None], (1, 2, 2)), 2 * depth / zoom**0.5, diameter / zoom**0.5, rng
    )
    positions = ((np.arange(plane_count) + 0.5) * 2 / z_step).astype(int).clip(max=shape[0] - 1)
    planes = _add_noise(signal[positions], max(z_step, 1), rng)
    stain = resample_stack(planes[..., None], (z_step, 1, 1), shape=(shape[0] // 2, _SIDE, _SIDE))

    blocks = labels.reshape(-1, 2, _SIDE, 2, _SIDE, 2).transpose(1, 3, 5, 0, 2, 4).reshape(8, *stain.shape)
    coverage = (blocks > 0).sum(axis=0, dtype=np.uint8)
    agreement = np.array([(blocks == block).sum(axis=0, dtype=np.uint8) * (block > 0) for block in blocks])
    labels = np.take_along_axis(blocks, agreement.argmax(axis=0)[None], 0)[0]
    # The estimates of background and contrast have errors, and come from other parts of a large stack.
    background = np.percentile(stain[::2, ::2, ::2], rng.uniform(2, 30))
    contrast = max(np.median(stain[coverage == 8]) - background, 0.1) if (coverage == 8).any() else 1.0
    background += 0.08 * contrast * rng.standard_normal()
    contrast *= np.exp(0.45 * rng.standard_normal() + draw_optional(rng, 0.15, 0.5, 2))
    is_valid = np.full(stain.shape, zoom == 1)
    if rng.random() < 0.05:  # the zeros that stitching and deskewing add
        normal = rng.standard_normal(3) * (rng.random(3) < 0.6)
        is_blank = (np.moveaxis(np.indices(stain.shape), 0, -1) - rng.random(3) * stain.shape) @ normal > 0
        stain[is_blank], is_valid[is_blank] = background - contrast * draw_log_uniform(rng, 0.05, 2), False
    inputs = normalize_stack(stain, float(background), float(contrast))[: len(stain)]
    return Example(inputs.astype(np.float16), labels * is_valid, coverage * is_valid)


def _apply_optics(density: np.ndarray, depth: float, diameter: float, rng: np.random.Generator) -> np.ndarray:
    """Blur by a core and two halos of out-of-focus light, and attenuate with depth."""
    sizes = np.array([depth, diameter, diameter])
    lateral = draw_log_uniform(rng, 0.015, 0.11)
    signal = ndimage.gaussian_filter(density, sizes * (rng.uniform(0.03, 0.26), lateral, lateral), truncate=3)
    for axial, lateral in (
        (rng.uniform(0.3, 0.6), rng.uniform(0.05, 0.2)),
        (rng.uniform(0.5, 1.3), rng.uniform(0.25, 0.6)),
    ):
        if gain := (draw_optional(rng, 0.6, 0.05, 1.1) + draw_optional(rng, 0.08, 0, 0.8)) ** 2:
            halo = ndimage.gaussian_filter(signal, sizes * (axial, lateral, lateral), truncate=2.5)
            signal = (signal + gain * halo) / (1 + 0.5 * gain)
    attenuation = np.exp(-draw_optional(rng, 0.6, 0, 0.5) * (np.arange(len(signal)) - len(signal) / 3) / depth)
    signal *= attenuation[:, None, None] * generate_illumination(signal.shape, draw_optional(rng, 0.5, 0, 0.6), rng)
    signal *= np.exp(draw_optional(rng, 0.1, 0, 0.2) * generate_smooth_noise(signal.shape, (4, 2, 50), rng))  # stripes
    return signal + np.float32(draw_optional(rng, 0.3, 0, 0.12)) * generate_smooth_noise(signal.shape, 3 * sizes, rng)


def _add_noise(planes: np.ndarray, averaged_planes: float, rng: np.random.Generator) -> np.ndarray:
    sigma, shot_fraction = draw_log_uniform(rng, 0.006, 0.3) * averaged_planes**0.4, rng.random()
    noise = rng.standard_normal(planes.shape, np.float32)
    if rng.random() < 0.2:
        noise = 1.5 * ndimage.gaussian_filter(noise, (0, 0.55, 0.55))
    planes = planes * np.exp(draw_optional(rng, 0.2, 0, 0.08) * rng.standard_normal((len(planes), 1, 1)))
    planes += sigma * np.sqrt(1 - shot_fraction + shot_fraction * np.maximum(planes, 0)) * noise
    black, white = draw_optional(rng, 0.1, 0.01, 0.2) or None, draw_optional(rng, 0.1, 0.9, 2) or np.inf
    return planes.clip(black, white).astype(np.float32)
