"""Run the scale network over an image pyramid: on whole coarse levels, then on patches of finer ones."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nucseg.methods.learned.network import Network
from nucseg.methods.learned.normalize import normalize_stain, resample_image
from nucseg.ops.filtering import mix_and_bin
from nucseg_core import evidence

CELL: int = evidence.cell_size
LEVEL_COUNT = 6
LEVEL_DIAMETER = 11.0
"""The diameter that a level shows best, in its own pixels."""

_MAX_BASE_PIXELS, _MAX_BASE_LEVEL = 26_000, 3
_MIN_LEVEL_SIDE = 14
_PATCH_SIDE, _PATCH_COUNT = 72, 3
_NEIGHBOUR_PENALTY = 0.4
_SAMPLE_COUNT = 1024


class View(NamedTuple):
    """The scale network's verdict on one level of the pyramid, or on a patch of it.

    Attributes
    ----------
    level : int
        Pixels are binned by 2 ** level.
    pixels : ndarray, shape (Y, X, C)
    presence : ndarray, shape (3, y, x)
        Each cell's probability of a bright, of a dark and of a small nucleus.
    deviation : ndarray, shape (y, x)
        Each cell's normalised local contrast.
    sums : ndarray, shape (2, k)
        For bright and dark nuclei, as `evidence.pooled_columns` names them.
    weight : float
        How many times its own area of the image it stands for.
    origin : (int, int)
        Its first pixel in the image.
    """

    level: int
    pixels: np.ndarray
    presence: np.ndarray
    deviation: np.ndarray
    sums: np.ndarray
    weight: float
    origin: tuple[int, int]


class Scan(NamedTuple):
    """The `views` so far. Where the log `retention` of variance by the first is low, it may show aliasing."""

    views: list[View]
    retention: float


def scan_pyramid(
    image: np.ndarray, network: Network, weights: list[float], log_offset: float, use_colour: bool, colours: np.ndarray
) -> Iterator[Scan]:
    """Scan a mix of the channels of a (Y, X, C) image: the coarse levels, then one more level for each item.

    `colours` samples the image's pixels.
    """
    base = min(max(math.ceil(math.log(image.shape[0] * image.shape[1] / _MAX_BASE_PIXELS, 4)), 0), _MAX_BASE_LEVEL)
    views: list[View] = []
    spreads: list[tuple[float, float]] = []

    def add_view(level: int, pixels: np.ndarray, weight: float = 1.0, origin: tuple[int, int] = (0, 0)) -> None:
        stain = mix_and_bin(pixels, weights, 1, log_offset)
        spreads.append(_measure_spread(stain))
        inputs = normalize_stain(stain, pixels if use_colour else None, *spreads[-1], network.input_multiple)
        deviation = inputs.deviation[::CELL, ::CELL]
        presence, sums = np.empty((3, *deviation.shape), np.float32), np.zeros((2, len(evidence.pooled_columns)))
        evidence.pool_cells(network.run(inputs.planes, not use_colour), stain, *spreads[0], presence, sums)
        views.append(View(level, pixels, presence, deviation, sums, weight, origin))

    add_view(base, resample_image(image, 2**base))
    while views[-1].level + 1 < LEVEL_COUNT and min(views[-1].pixels.shape[:2]) >= 2 * _MIN_LEVEL_SIDE:
        add_view(views[-1].level + 1, resample_image(views[-1].pixels, 2))
    kept, total = (
        float(np.dot(pixels, weights).var())
        for pixels in (views[0].pixels[::2, ::2].reshape(-1, len(weights)), colours)
    )
    retention = math.log(min(kept / total, 1) + 0.01) if total else 0.0
    yield Scan(views.copy(), retention)
    for level in reversed(range(base)):
        windows, weight = _select_patches(views[0], level, image.shape)
        for rows, columns in windows:
            patch = resample_image(np.ascontiguousarray(image[rows, columns]), 2**level)
            add_view(level, patch, weight, (rows.start, columns.start))
        yield Scan(views.copy(), retention)


def _measure_spread(stain: np.ndarray) -> tuple[float, float]:
    """Return the median of a plane, and a robust, positive scale of its deviations from that."""
    stride = max(1, math.isqrt(stain.size // _SAMPLE_COUNT))
    values = np.sort(stain[::stride, ::stride], axis=None)
    median = float(values[len(values) // 2])
    deviations = np.sort(np.abs(values - median))
    spread = float(deviations[len(values) * 9 // 10])
    return median, max(spread or 1e-3 * float(np.ptp(stain)), 1e-5 * abs(median)) or 1.0


def _select_patches(overview: View, level: int, shape: tuple[int, ...]) -> tuple[list[tuple[slice, ...]], float]:
    """Return windows of the image where nuclei are most probable, and the ratio of all nuclei to those in them.

    The first seeks small nuclei. The others keep their distance, so that one clump of debris cannot take them all.
    """
    cell, side = CELL << overview.level, _PATCH_SIDE << level
    presence = overview.presence[0] + overview.presence[1]
    scores, bonus = presence + 0.2 * overview.deviation / overview.deviation.max(), overview.presence[2]
    is_covered = np.zeros(scores.shape, bool)
    windows: list[tuple[slice, ...]] = []
    while len(windows) < _PATCH_COUNT and not is_covered.all():
        peak = divmod(int(np.where(is_covered, -9, scores + bonus).argmax()), scores.shape[1])
        starts = [
            max(min(at * cell + (cell - side) // 2, size - side), 0) for at, size in zip(peak, shape, strict=False)
        ]
        windows.append(tuple(slice(start, start + side) for start in starts))
        is_covered[tuple(slice(start // cell, -(-(start + side) // cell)) for start in starts)] = True
        radius, bonus = max(scores.shape) // 4, 0
        scores[tuple(slice(max(at - radius, 0), at + radius + 1) for at in peak)] -= _NEIGHBOUR_PENALTY
    area_ratio = max(shape[0] * shape[1] / (len(windows) * side**2), 1)
    return windows, min(float(np.square(presence).sum() / np.square(presence[is_covered]).sum()), area_ratio)
