"""Variants of real stained tissue with what the sets have little of: vesicular nuclei, and crowding."""

import numpy as np
from scipy import ndimage

from fitting.datasets import Sample
from fitting.layouts import measure_edge_distance
from fitting.textures import blur, draw_field, draw_log_uniform, draw_spots


def clear_chromatin(rng: np.random.Generator, sample: Sample, diameter: float) -> Sample:
    """Make the larger nuclei pale, with a dark envelope, clumps of chromatin and nucleoli."""
    labels, shape = sample.labels, sample.labels.shape
    areas = np.bincount(labels.ravel())
    is_selected = areas * np.exp(rng.normal(0, 0.3, len(areas))) > rng.uniform(0.2, 0.8) * diameter**2
    strength = (is_selected * rng.uniform(0.6, 1, len(areas)))[labels] * (labels > 0)
    distance = measure_edge_distance(labels)
    width = max(0.7, diameter * rng.uniform(0.025, 0.07))
    envelope = np.exp(-0.5 * ((distance - width) / width) ** 2)
    envelope *= (rng.uniform(0.3, 1) + 0.3 * draw_field(rng, shape, diameter / 8)).clip(0)
    clumps = np.exp(rng.uniform(0.15, 0.6) * draw_field(rng, shape, diameter * rng.uniform(0.02, 0.06)))
    radius = diameter * rng.uniform(0.04, 0.11)
    nucleoli = draw_spots(rng, (distance > 2.5 * radius) * draw_log_uniform(rng, 0.5, 8) / diameter**2, radius)
    factor = rng.uniform(0.25, 0.7) * clumps + 0.7 * envelope + (1.5 * nucleoli).clip(0, 1)
    factor = blur(1 + strength * (factor.clip(0, 1.7) - 1), rng.uniform(0.4, 0.9))
    white = np.quantile(sample.image, 0.995, axis=(0, 1)).clip(0.7) + 0.03
    return Sample((white * ((sample.image + 0.03) / white) ** factor[..., None] - 0.03).clip(0), labels, True)


def duplicate_nuclei(rng: np.random.Generator, sample: Sample) -> Sample:
    """Paste mirrored and shifted copies of the nuclei wherever they hide little of the others."""
    image, labels = sample.image, sample.labels
    is_cut = np.zeros(labels.max() + 1, bool)
    is_cut[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    whole = labels * ~is_cut[labels]
    for _ in range(rng.integers(2, 9)):
        mirror, shift = np.s_[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])], rng.integers(-40, 41, 2)
        moved = ndimage.shift(whole[mirror], shift, order=0)
        areas, old_areas = np.bincount(moved.ravel()).clip(1), np.bincount(labels.ravel()).clip(1)
        hidden = np.bincount(moved.ravel(), (labels > 0).ravel() / np.minimum(areas[moved], old_areas[labels]).ravel())
        is_pasted = (hidden < 0.18) & ((hidden > 0) | (rng.random(len(areas)) < 0.25))
        moved *= is_pasted[moved]
        opacity = (1.5 * blur(moved > 0, 1)).clip(0, 1)[..., None]
        image = image + opacity * (np.roll(sample.image[mirror], shift, (0, 1)) - image)
        labels = np.where(moved > 0, moved + labels.max(), labels)
    return Sample(image, np.searchsorted(np.union1d([0], labels), labels).astype(np.int16), True)
