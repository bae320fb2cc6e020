"""All real and simulated samples, packed into flat arrays from which crops are gathered."""

import multiprocessing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from fitting.datasets import SET_WEIGHTS, Sample, list_images, measure_diameter, read_sample
from fitting.simulation import KIND_WEIGHTS, simulate_sample
from fitting.textures import draw_log_uniform, extract_patterns

LEVEL_COUNT = 4
REAL_FRACTION = 0.6

_real: dict = {}  # what the workers inherit


class Entry(NamedTuple):
    """One sample. `levels` is its pyramid of packed RGBX bytes; a pixel is (byte / 255) ** `exponent`."""

    levels: list[np.ndarray]
    labels: np.ndarray
    exponent: float
    diameter: float
    stained: bool
    composite: bool
    colours: np.ndarray  # of the background and of a typical nucleus


def load_real_samples(directory: Path) -> dict[str, list[Sample]]:
    return {name: [read_sample(path) for path in list_images(directory, name)] for name in SET_WEIGHTS}


def build_corpus(directory: Path, simulated_count: int, seed: int) -> tuple[list[Entry], np.ndarray]:
    """The entries, and the probability of drawing a crop from each."""
    sets = load_real_samples(directory)
    real = [sample for samples in sets.values() for sample in samples]
    weights = []
    for name, samples in sets.items():
        counts = np.array(
            [
                (sample.labels.max() + 1.0) ** 0.3 * (sample.labels.size / measure_diameter(sample.labels) ** 2) ** 0.4
                for sample in samples
            ]
        )
        weights.extend(REAL_FRACTION * SET_WEIGHTS[name] * counts / counts.sum())
    weights.extend([(1 - REAL_FRACTION) / simulated_count] * simulated_count)
    _real.update(
        samples=real,
        cultures=[sample for sample in real if not sample.stained and sample.labels.any()],
        tissues=[sample for sample in sets["nuinsseg"] + 8 * sets["tnbc"] + sets["dsb_stained"] if sample.labels.any()],
    )
    with multiprocessing.get_context("fork").Pool() as pool:
        _real["patterns"] = np.array([one for found in pool.map(_extract_patterns, range(len(real))) for one in found])
    with multiprocessing.get_context("fork").Pool() as pool:
        entries = pool.starmap(_build_entry, [(seed, index) for index in range(len(weights))], 16)
    return entries, np.array(weights)


def _extract_patterns(index: int) -> list[np.ndarray]:
    sample = _real["samples"][index]
    return extract_patterns(sample, 1 if sample.stained else 6)


def _build_entry(seed: int, index: int) -> Entry:
    rng = np.random.default_rng([seed, index])
    if index < len(_real["samples"]):
        return _pack_sample(rng, _real["samples"][index], 1)
    kind = rng.choice(list(KIND_WEIGHTS), p=list(KIND_WEIGHTS.values()))
    sample = simulate_sample(rng, kind, _real["cultures"], _real["tissues"], _real["patterns"])
    return _pack_sample(rng, sample, 1 if sample.stained else 2)


def _pack_sample(rng: np.random.Generator, sample: Sample, exponent: float) -> Entry:
    labels, diameter = sample.labels.astype(np.int16), measure_diameter(sample.labels, rng.uniform(8, 40))
    encoded = Image.fromarray(np.rint(255 * sample.image ** (1 / exponent)).astype(np.uint8)).convert("RGBX")
    levels = [np.asarray(encoded.reduce(2**level)).view(np.int32)[..., 0] for level in range(LEVEL_COUNT)]
    image = np.broadcast_to(sample.image.reshape(*labels.shape, -1), (*labels.shape, 3))
    nearby = ndimage.maximum_filter(labels > 0, 2 * int(diameter / 2) + 1) & (labels == 0)
    if nearby.any():
        ids = np.unique(labels)[1:]
        means = [ndimage.mean(image[..., channel], labels, ids) for channel in range(3)]
        colours = np.array([np.median(image[nearby][::3], axis=0), np.median(means, axis=1)])
    else:
        contrast = (image.std() + 0.003) * draw_log_uniform(rng, 1, 12) * (-1 if sample.stained else 1)
        colours = np.median(image, axis=(0, 1)) + np.array([[0], [contrast]])
    composite = sample.image.ndim == 3 and not sample.stained
    return Entry(levels, labels, exponent, diameter, sample.stained, composite, colours.clip(0))
