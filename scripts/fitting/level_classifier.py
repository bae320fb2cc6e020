"""Fit the perceptron that picks the polarity and pyramid level, on what the scale network makes of whole images."""

import numpy as np
import torch
from torch import Tensor

from fitting.corpus import Entry
from fitting.datasets import measure_diameter
from fitting.images import draw_variant
from fitting.perceptron import fit_perceptron
from fitting.textures import draw_log_uniform
from nucseg.methods.learned.levels import describe_levels
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.pyramid import LEVEL_COUNT, LEVEL_DIAMETER, scan_pyramid
from nucseg.ops.stain import sample_colours

_MAX_SIDE = 1024
_DISC_FRACTION = 0.03
_EXCESS_COST = 0.2  # a diameter that is too large loses more nuclei than one that is too small


def fit_level_classifier(
    parameters: dict[str, np.ndarray], entries: list[Entry], weights: np.ndarray, image_count: int, seed: int
) -> dict[str, np.ndarray]:
    """Return the arrays of the network "level"."""
    features, *targets = collect_examples(parameters, entries, weights, image_count, seed)
    return fit_perceptron("level", features, targets, _compute_loss, 128, step_count=8000)


def collect_examples(
    parameters: dict[str, np.ndarray], entries: list[Entry], weights: np.ndarray, image_count: int, seed: int
) -> list[np.ndarray]:
    """The features, level weights and size offsets of each stage of the scan of each image."""
    rng, network = np.random.default_rng(seed), Network.from_arrays(parameters, "scale")
    examples, levels = [], np.arange(LEVEL_COUNT)
    for index in rng.choice(len(entries), image_count, p=weights / weights.sum()):
        kind = rng.random()
        image, diameter, is_dark = (
            _draw_discs(rng)
            if kind < _DISC_FRACTION
            else (_draw_lamp(rng), 0, False)
            if kind > 0.97
            else draw_image(rng, entries, index)
        )
        mix, position = [1 / image.shape[2]] * image.shape[2], np.log2((diameter or 1) / LEVEL_DIAMETER)
        for scan in scan_pyramid(image, network, mix, 0, image.shape[2] == 3, sample_colours(image)):
            scanned, target = [view.level for view in scan.views], np.zeros((2, LEVEL_COUNT))
            if diameter:
                target[int(is_dark)] = (1 - np.abs(position.clip(0, max(scanned)) - levels)).clip(0)
            examples.append((describe_levels(scan), target, np.tile(position - levels, (2, 1))))
            # The scan usually ends once it resolves the nuclei.
            if diameter and position > min(scanned) - 0.5 and rng.random() < 0.4:
                break
    return [np.array(part, np.float32) for part in zip(*examples, strict=True)]


def _compute_loss(outputs: Tensor, targets: Tensor, offsets: Tensor) -> Tensor:
    logits = torch.nn.functional.pad(outputs[..., 0].flatten(1), (0, 1))  # the last class is the empty image
    entropy = logits.logsumexp(1) - (targets * outputs[..., 0]).sum((1, 2))
    errors = outputs[..., 1] - offsets
    size_loss = 4 * compute_size_loss(errors) + 4 * (outputs[..., 2] - errors.detach().abs()) ** 2
    return (entropy + (targets.sqrt() * size_loss).sum((1, 2))).mean()


def compute_size_loss(errors: Tensor) -> Tensor:
    return errors.abs() + _EXCESS_COST * errors


def _draw_lamp(rng: np.random.Generator) -> np.ndarray:
    """An empty field under vignetted illumination."""
    windows = [
        np.hanning(int(size)) ** rng.uniform(0.3, 1.5) for size in rng.uniform(0.8, 1.2, 2) * rng.uniform(150, 500)
    ]
    image = draw_log_uniform(rng, 2, 300) * np.outer(*windows)[..., None]
    return (image + rng.standard_normal(image.shape)).astype(np.float32)


def _draw_discs(rng: np.random.Generator) -> tuple[np.ndarray, float, bool]:
    """Equal, sharp discs on a lattice, as on micropatterns and test targets. Coarse levels show them as aliases."""
    diameter = draw_log_uniform(rng, 5.5, 12) if rng.random() < 0.5 else draw_log_uniform(rng, 8, 80)
    pitch = diameter * draw_log_uniform(rng, 1.15, 4)
    axis = np.arange(int(max(draw_log_uniform(rng, 200, 1.2 * _MAX_SIDE), 2 * pitch)), dtype=np.float32)
    rows, columns = ((axis + rng.uniform(0, pitch)) % round(pitch * rng.uniform(1, 1.2)) - pitch / 2 for _ in range(2))
    discs = rows[:, None] ** 2 + columns**2 <= diameter**2 / 4
    image = discs + np.float32(draw_log_uniform(rng, 0.01, 0.15)) * rng.standard_normal(discs.shape, np.float32)
    is_dark = rng.random() < 0.2
    return (-image if is_dark else image)[..., None], diameter, is_dark


def _add_clump(rng: np.random.Generator, image: np.ndarray, source: Entry, diameter: float, sign: int) -> None:
    """Add a small patch of debris, which is another image with far smaller objects."""
    zoom = diameter * rng.uniform(0.12, 0.35) / source.diameter
    patch = draw_variant(rng, source, zoom, min(rng.uniform(2, 5) * diameter, 0.35 * min(image.shape[:2])) / zoom).image
    patch = (patch[..., 0] - patch.mean()) / (np.ptp(patch) + 1e-6) * (-1 if source.stained else 1) + rng.uniform(
        0, 0.3
    )
    patch *= np.sqrt(np.outer(*map(np.hanning, patch.shape))) * sign * np.ptp(image[::4, ::4]) * rng.uniform(0.4, 1.5)
    top, left = rng.integers(np.maximum(np.subtract(image.shape[:2], patch.shape), 0) + 1)
    target = image[top : top + len(patch), left : left + patch.shape[1], 0]
    target += patch[: len(target), : target.shape[1]]


def draw_image(rng: np.random.Generator, entries: list[Entry], index: int) -> tuple[np.ndarray, float, bool]:
    """A (Y, X, C) image of random size, scale and noise, its typical diameter or 0, and whether nuclei are dark."""
    entry = entries[index]
    zoom = np.exp(rng.normal(0, 0.25)) if rng.random() < 0.5 else draw_log_uniform(rng, 6, 130) / entry.diameter
    zoom = max(zoom, 5.5 / entry.diameter)
    side = entry.diameter * draw_log_uniform(rng, 2.5, 12) if rng.random() < 0.2 else np.inf
    image, labels, is_dark = draw_variant(rng, entry, zoom, min(max(side, 32 / zoom), _MAX_SIDE / zoom))
    if rng.random() < (0.5 if zoom < 0.5 else 0.15) and side == np.inf and max(image.shape) < _MAX_SIDE / 2:
        padding = [(0, int(draw_log_uniform(rng, 50, _MAX_SIDE - max(image.shape))))] * 2 + [(0, 0)]
        image = np.pad(image, padding, "reflect")
    if (
        image.shape[2] == 1
        and zoom * entry.diameter > 24
        and len(np.unique(labels[::4, ::4])) > 8
        and rng.random() < 0.2
    ):
        _add_clump(rng, image, entries[rng.integers(len(entries))], zoom * entry.diameter, -1 if is_dark else 1)
    if image.shape[2] == 1 and rng.random() < 0.1:
        top, left = rng.integers(image.shape[:2])
        image[top : top + rng.integers(len(image) // 3), left : left + rng.integers(image.shape[1] // 3)] = rng.choice(
            [-1, 1, 50, 1000]
        )
    is_inverted = image.shape[2] == 1 and rng.random() < (0.7 if is_dark else 0.12)
    image = np.ascontiguousarray(-image if is_inverted else image)
    is_cut = np.zeros(labels.max() + 1, bool)
    is_cut[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    diameter = max(measure_diameter(labels * ~is_cut[labels], 0), measure_diameter(labels, 0))
    return image, zoom * diameter, is_dark != is_inverted
