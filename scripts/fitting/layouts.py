"""Simulated arrangements of nuclei: scattered, clumped, overlapping, packed as in tissue, or on a lattice."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from fitting.textures import PATTERN_SIDE, draw_field, draw_log_uniform


@dataclass(frozen=True)
class Layout:
    """`depth` is 0 at an outline and 1 at a centre; `coverage` counts the nuclei over each pixel."""

    labels: np.ndarray
    depth: np.ndarray
    coverage: np.ndarray
    pattern: np.ndarray
    diameter: float


def find_contacts(labels: np.ndarray) -> np.ndarray:
    """The pixels that have a 4-neighbour with another label."""
    contacts = np.zeros(labels.shape, bool)
    for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        different = labels[first] != labels[second]
        contacts[first] |= different
        contacts[second] |= different
    return contacts


def measure_edge_distance(labels: np.ndarray) -> np.ndarray:
    return (ndimage.distance_transform_edt(~find_contacts(labels)) + 0.5).astype(np.float32)


def draw_layout(
    rng: np.random.Generator,
    side: int,
    diameter: float,
    patterns: np.ndarray,
    packed: bool,
    sparse: bool,
    irregular: bool,
) -> Layout:
    uniform = not (packed or sparse or irregular) and rng.random() < 0.22
    ellipses = _draw_ellipses(rng, side, diameter, packed, uniform)[
        : 2 + int(0.15 * (side / diameter) ** 2) if sparse else None
    ]
    irregularity = rng.uniform(0, 0.015) if uniform else draw_log_uniform(rng, 0.01, 0.09)
    lobed_fraction, mitotic_fraction = (not uniform and not packed and rng.random() < 0.3) * rng.uniform(0, 0.35, 2)
    mitotic_fraction += sparse * rng.uniform(0, 0.8)
    if irregular:
        ellipses = ellipses[_select_separated(ellipses, 1.05)]
        irregularity, lobed_fraction, mitotic_fraction = (
            rng.uniform(0.03, 0.12),
            rng.uniform(0.1, 0.45),
            rng.uniform(0, 0.2),
        )
    occlusion = rng.choice([0, 0.15, 0.6])
    labels = np.zeros((side, side), np.int16)
    priority, depth, coverage, pattern = np.zeros((4, side, side), np.float32)
    for label, (y, x, major, minor, angle) in enumerate(ellipses, 1):
        extent = 1.6 * major + 2
        rows, columns = (np.arange(max(int(at - extent), 0), min(int(at + extent) + 1, side)) for at in (y, x))
        if not (len(rows) and len(columns)):
            continue
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        dy, dx = (rows[:, None] - y).astype(np.float32), (columns - x).astype(np.float32)
        cosine, sine = float(np.cos(angle)), float(np.sin(angle))
        along, across = (dx * cosine + dy * sine) / float(major), (dy * cosine - dx * sine) / float(minor)
        kind = rng.random()
        if kind < lobed_fraction:
            own_depth = _compute_lobed_depth(rng, along, across * float(minor / major))
        elif kind < lobed_fraction + mitotic_fraction:
            own_depth = _compute_plate_depth(rng, along, across * float(minor / major))
        else:
            own_depth = _compute_oval_depth(rng, along, across, irregularity)
        inside = own_depth > 0
        own_priority = own_depth + occlusion * rng.random()
        visible = inside & (own_priority > priority[window])
        coverage[window] += inside
        labels[window][visible] = label
        priority[window][visible], depth[window][visible] = own_priority[visible], own_depth[visible]
        indices = [((axis[visible].clip(-1, 1) + 1) * (PATTERN_SIDE - 1) / 2).astype(int) for axis in (across, along)]
        gain = rng.uniform(1, 2.2) if lobed_fraction <= kind < lobed_fraction + mitotic_fraction else 1
        pattern[window][visible] = gain * patterns[rng.integers(len(patterns))][tuple(indices)]
    return Layout(labels, depth, coverage, pattern, diameter)


def _draw_ellipses(rng: np.random.Generator, side: int, diameter: float, packed: bool, uniform: bool) -> np.ndarray:
    """Rows of y, x, major radius, minor radius and angle."""
    radius = diameter / 2
    if uniform and rng.random() < 0.3:
        pitch = diameter * rng.uniform(0.95, 1.5 if rng.random() < 0.6 else 3)
        rows, columns = np.mgrid[: side / pitch * 1.2 + 1, : side / pitch + 1].reshape(2, -1)
        centres = [rows * 0.87, columns + rows % 2 / 2] if rng.random() < 0.6 else [rows, columns]
        centres = np.transpose(centres) * pitch + rng.normal(0, rng.uniform(0, 0.04) * pitch, (len(rows), 2))
        return np.column_stack([centres, np.full((len(rows), 2), radius), np.zeros(len(rows))])
    capacity = (side / diameter + 1) ** 2
    count = min(int(capacity * (6 if packed else draw_log_uniform(rng, 0.04, 1.5))) + 1, 2500)
    centres = rng.uniform(-0.5 * radius, side + 0.5 * radius, (count, 2))
    radii = radius * np.exp(rng.normal(0, rng.uniform(0, 0.07) if uniform else rng.uniform(0.08, 0.28), count))
    if not packed and rng.random() < 0.25:
        ratio, fraction = rng.uniform(1.8, 3.6), rng.uniform(0.05, 0.5)
        radii *= np.where(np.arange(count) < fraction * count, ratio ** (1 - fraction), ratio**-fraction)
        radii[0] = min(radii[0], side / 5)
    typical_aspect = rng.uniform(1.15, 3.2) if packed or rng.random() < 0.15 else rng.uniform(1.1, 1.7)
    aspects = typical_aspect ** (np.abs(rng.normal(0.9, 0.4, count)) * (rng.uniform(0, 0.2) if uniform else 1))
    major, minor = radii * aspects.clip(1, 5) ** 0.5, radii / aspects.clip(1, 5) ** 0.5
    angles = rng.uniform(0, np.pi, count)
    pixels = tuple(centres.clip(0, side - 1).astype(int).T)
    allowed = np.ones(count, bool)
    if packed:
        # Epithelia line the level sets of a smooth field, with their long axes across them.
        field = draw_field(rng, (side, side), diameter * rng.uniform(1.5, 4))
        angles = np.arctan2(*np.gradient(field))[pixels] + rng.normal(0, draw_log_uniform(rng, 0.08, 1), count)
        allowed = (np.abs(field[pixels]) < rng.uniform(0.6, 2.5)) | (rng.random(count) < 0.03)
        spacing = rng.uniform(0.5, 0.88)
    else:
        spacing = rng.uniform(0.5, 1.0) if uniform else rng.uniform(0.7, 1.15)
        for index in np.flatnonzero(rng.random(count) < rng.choice([0, 0.3, 0.7]))[1:]:
            other, direction = rng.integers(index), rng.uniform(0, 2 * np.pi)
            distance = (radii[index] + radii[other]) * (spacing + rng.uniform(0, 0.25))
            centres[index] = centres[other] + distance * np.array([np.sin(direction), np.cos(direction)])
    ellipses = np.column_stack([centres, major, minor, angles])[allowed]
    return ellipses[_select_separated(ellipses, spacing)]


def _select_separated(ellipses: np.ndarray, spacing: float) -> np.ndarray:
    """Greedily keep the ellipses whose centres are at least `spacing` times the sum of their radii apart."""
    y, x, major, minor, angle = ellipses.T
    cosine, sine = np.cos(angle), np.sin(angle)
    kept = np.ones(len(ellipses), bool)
    for index in range(len(ellipses)):
        if kept[index]:
            later = index + 1 + np.flatnonzero(kept[index + 1 :])
            dy, dx = y[later] - y[index], x[later] - x[index]
            extent = sum(
                np.hypot((dx * cosine[at] + dy * sine[at]) * major[at], (dy * cosine[at] - dx * sine[at]) * minor[at])
                for at in (index, later)
            )
            kept[later] = dy**2 + dx**2 > spacing * extent
    return kept


def _compute_oval_depth(
    rng: np.random.Generator, along: np.ndarray, across: np.ndarray, irregularity: float
) -> np.ndarray:
    across = across + rng.normal(0, 4 * irregularity) * (along**2 - 0.3)
    angle = np.arctan2(across, along)
    outline = sum(
        rng.normal(0, 2 * irregularity / order) * np.cos(order * angle + rng.uniform(0, 7)) for order in (3, 4, 5)
    )
    return 1 - np.hypot(along, across) / (1 + outline)


def _compute_lobed_depth(rng: np.random.Generator, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Three to five overlapping lobes on an arc."""
    count, lobe_radius = rng.integers(3, 6), rng.uniform(0.38, 0.58)
    headings = np.cumsum(rng.normal(rng.uniform(0.6, 1.3), 0.4, count))
    centres = np.cumsum(np.exp(1j * headings) * lobe_radius * rng.uniform(1.0, 1.55, count))
    centres -= centres.mean()
    distances = [np.hypot(along - float(at.real), across - float(at.imag)) / rng.uniform(0.9, 1.15) for at in centres]
    return 1 - np.min(distances, axis=0) / lobe_radius


def _compute_plate_depth(rng: np.random.Generator, along: np.ndarray, across: np.ndarray) -> np.ndarray:
    """A metaphase plate: a bar with chromosome arms on both sides."""
    arms = sum(np.cos(rng.uniform(7, 20) * along + rng.uniform(0, 7) * np.sign(across)) for _ in range(2))
    half_width = rng.uniform(0.28, 0.5) * (1 + rng.uniform(0.05, 0.22) * arms)
    return 1 - ((along / rng.uniform(0.9, 1.2)) ** 4 + (across / half_width) ** 4) ** 0.25
