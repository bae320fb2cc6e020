"""Simulated samples, from nothing or on top of real images."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fitting import chromatin, fluorescence, staining
from fitting.cytology import simulate_smear
from fitting.datasets import Sample, crop_sample, measure_diameter
from fitting.layouts import draw_layout
from fitting.textures import blur, draw_field, draw_log_uniform, draw_spots, extract_density

SIDE = 288
# The probability of each kind among the simulated crops.
KIND_WEIGHTS = {
    "culture": 0.11,
    "irregular": 0.075,
    "packed": 0.06,
    "embedded": 0.04,
    "granular": 0.09,
    "compartment": 0.1,
    "real_culture": 0.05,
    "inverted_tissue": 0.02,
    "stained": 0.04,
    "cytology": 0.025,
    "restained": 0.11,
    "vesicular": 0.06,
    "crowded_tissue": 0.05,
    "tissue_artefacts": 0.1,
    "empty": 0.025,
    "composite": 0.045,
}


def simulate_sample(
    rng: np.random.Generator, kind: str, cultures: list[Sample], tissues: list[Sample], patterns: np.ndarray
) -> Sample:
    """One sample of a `kind` in `KIND_WEIGHTS`. The real `cultures` and `tissues` must all have nuclei."""
    if kind == "empty":
        sample = _simulate_empty(rng)
    elif kind in ("inverted_tissue", "restained", "vesicular", "crowded_tissue", "tissue_artefacts"):
        sample = _modify_tissue(rng, kind, _draw_crop(rng, tissues))
    elif kind == "cytology":
        sample = simulate_smear(rng, SIDE, patterns)
    else:
        sample = _simulate_nuclei(rng, kind, cultures, patterns)
    sample = Sample(sample.image.clip(0, 1).astype(np.float32), sample.labels, sample.stained)
    if rng.random() < 0.12:
        sample = _add_flat_areas(rng, sample)
    if rng.random() < 0.15:
        sample = _add_text(rng, sample)
    return _compress(rng, sample) if rng.random() < 0.1 else sample


def _draw_crop(rng: np.random.Generator, samples: list[Sample]) -> Sample:
    while True:
        crop = crop_sample(samples[rng.integers(len(samples))], SIDE, rng)
        if 0.02 < (crop.labels > 0).mean() < 0.9:
            return crop


def _simulate_nuclei(rng: np.random.Generator, kind: str, cultures: list[Sample], patterns: np.ndarray) -> Sample:
    if kind == "real_culture" or (kind in ("compartment", "composite", "stained") and rng.random() < 0.35):
        crop = _draw_crop(rng, cultures)
        plane, labels, diameter = extract_density(crop).clip(0), crop.labels, measure_diameter(crop.labels)
    else:
        packed = rng.random() < {"packed": 1, "embedded": 0.7, "stained": 0.3, "composite": 0.3}.get(kind, 0)
        diameter = draw_log_uniform(
            rng, *((28, 90) if kind in ("compartment", "granular") else (17, 32) if packed else (16, 48))
        )
        layout = draw_layout(rng, SIDE, diameter, patterns, packed, kind == "granular", kind == "irregular")
        if kind == "embedded":
            return Sample(*fluorescence.render_specimen(rng, layout, packed))
        plane, labels = fluorescence.render_nuclei(rng, layout, packed), layout.labels
    if kind == "stained":
        if rng.random() < 0.3:
            plane = 0.5 * plane + 0.5 * fluorescence.relabel_compartment(rng, plane, labels, diameter)
        plane = plane.clip(0) ** 0.7 * (0.5 + 0.5 * blur(labels > 0, 1))
        stroma = staining.draw_stroma(rng, labels.shape, diameter)
        return Sample(staining.render_stains(rng, plane, stroma, labels, diameter), labels, True)
    if kind == "compartment" and diameter > 15:
        plane = fluorescence.relabel_compartment(rng, plane, labels, diameter)
        cytoplasm = draw_log_uniform(rng, 0.01, 0.2) * fluorescence.draw_cytoplasm(rng, labels, diameter)
        plane = plane + cytoplasm * (
            1 + rng.uniform(0, 4) * draw_spots(rng, (labels == 0) * 10 / diameter**2, diameter / 45)
        )
    if kind in ("irregular", "real_culture") and diameter > 15:
        plane = plane + fluorescence.draw_debris(rng, labels, diameter)
    if kind == "granular":
        plane = fluorescence.add_granules(rng, plane, labels, diameter)
    if rng.random() < (0.3 if kind in ("compartment", "granular") else 0.8):
        plane = fluorescence.add_background(rng, plane, labels, diameter)
    plane = (plane / max(plane.max() * (rng.uniform(0.4, 1) if rng.random() < 0.2 else rng.uniform(1, 1.5)), 0.1)).clip(
        0, 1
    )
    return Sample(fluorescence.compose_channels(rng, plane, labels, diameter) if kind == "composite" else plane, labels)


def _modify_tissue(rng: np.random.Generator, kind: str, crop: Sample) -> Sample:
    if kind == "crowded_tissue" or rng.random() < 0.3:
        crop = chromatin.duplicate_nuclei(rng, crop)
    labels, diameter = crop.labels, measure_diameter(crop.labels)
    if kind == "vesicular" or rng.random() < 0.15:
        crop = chromatin.clear_chromatin(rng, crop, diameter)
    if kind in ("crowded_tissue", "vesicular"):
        return crop
    if kind == "tissue_artefacts":
        return staining.add_tissue_artefacts(rng, crop, diameter)
    nuclei, stroma = staining.split_stains(crop)
    nuclei *= 1 - rng.uniform(0, 0.7) * (1 - blur(labels > 0, 0.08 * diameter))
    if kind == "restained":
        return Sample(staining.render_stains(rng, nuclei, stroma, labels, diameter), labels, True)
    return Sample(nuclei / np.quantile(nuclei, 0.999), labels)


def _simulate_empty(rng: np.random.Generator) -> Sample:
    labels, plane = np.zeros((SIDE, SIDE), np.int16), fluorescence.draw_empty_field(rng, SIDE)
    if rng.random() < 0.8:
        return Sample(rng.uniform(0, 0.3) + rng.uniform(0.1, 0.7) * plane, labels)
    noise = np.dstack([draw_field(rng, labels.shape, rng.uniform(0.3, 1.5)) for _ in range(3)])
    glass = rng.uniform(0.85, 0.95, 3) + draw_log_uniform(rng, 0.004, 0.03) * (noise + plane[..., None])
    return _compress(rng, Sample(glass.clip(0, 1), labels, True))


def _add_flat_areas(rng: np.random.Generator, sample: Sample) -> Sample:
    """Margins, padding and saturated patches."""
    image, labels = sample.image.copy(), sample.labels.copy()
    if not sample.stained and rng.random() < 0.4:
        image = rng.uniform(0.3, 1) * image + rng.uniform(0, 0.3)
        image *= draw_log_uniform(rng, 0.05, 0.75)
    value = rng.choice([0, 1])
    if rng.random() < 0.35:
        margins = [slice(*(rng.uniform(0.05, 0.25, 2) * size * (1, -1)).astype(int)) for size in labels.shape]
        outside = np.ones(labels.shape, bool)
        outside[tuple(margins)] = False
        image[outside], labels[outside] = rng.random() < 0.8, 0
    for _ in range(rng.integers(0, 4)):
        top, left = (rng.integers(size) for size in labels.shape)
        height, width = rng.integers(14, 70, 2)
        windows = [np.s_[: top // 2], np.s_[:, -1 - left // 2 :], np.s_[top : top + height, left : left + width]]
        window = windows[rng.integers(3)]
        image[window], labels[window] = value, 0
    return Sample(image, labels, sample.stained)


def _add_text(rng: np.random.Generator, sample: Sample) -> Sample:
    """Time stamps and scale bars."""
    height, width = sample.labels.shape
    canvas = Image.new("L", (width, height))
    draw = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(1, 4)):
        size = measure_diameter(sample.labels) * rng.uniform(0.5, 1.6) + 4
        x, y = rng.uniform(0, 0.6 * width), rng.uniform(0, 0.9 * height)
        text = "".join(rng.choice(list("0001234567898:: umhinABDP"), rng.integers(3, 10)))
        draw.text((x, y), text, 255, ImageFont.load_default(size), stroke_width=int(rng.uniform(0, 0.07) * size))
        if rng.random() < 0.5:
            draw.rectangle([x, y + 1.3 * size, x + rng.uniform(2, 5) * size, y + rng.uniform(1.4, 1.7) * size], 255)
    opacity = np.asarray(canvas, np.float32) / 255
    opacity = opacity[..., None] if sample.image.ndim == 3 else opacity
    return Sample(sample.image + opacity * (1 - sample.stained - sample.image), sample.labels, sample.stained)


def _compress(rng: np.random.Generator, sample: Sample) -> Sample:
    stream = io.BytesIO()
    Image.fromarray(np.rint(255 * sample.image).astype(np.uint8)).save(
        stream, "JPEG", quality=int(rng.integers(20, 90))
    )
    return Sample(np.asarray(Image.open(stream), np.float32) / 255, sample.labels, sample.stained)
