"""Draw randomly rotated, mirrored and rescaled crops of annotated images, with the proposal network's targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.objects import Objects
from nucseg.methods.learned.normalize import normalize_stain
from nucseg.methods.learned.propose import LATTICE, compute_step, resample_stain
from nucseg.ops.filtering import smooth_gaussian
from nucseg.ops.warping import resample_planes, rescale_planes
from nucseg.training.loss import Batch

_OVERSAMPLING = math.sqrt(3)  # at which bilinear samples are as smooth as the means over working pixels
_LOG_ZOOM_SPREAD, _LOG_CONTRAST_SPREAD, _BACKGROUND_SPREAD = 0.18, 0.25, 0.08
_CHROMA_SPREAD = 0.1
_JITTER = 0.25  # of the side: the maximum distance of an annotation from the crop's centre
_MIN_RADIUS, _BORDER_WIDTH = 2.5, 6


@dataclass(frozen=True)
class CropSource:
    """An annotated image, resampled so that crops are quick to draw. Coordinates are (y, x) in its own pixels.

    Attributes
    ----------
    planes : ndarray of float32, shape (C, Y, X)
        The nuclei's coverage, the weights of the annotations and of replay, the stain, and any colours.
    labels : ndarray of int32, shape (Y, X)
    objects : ndarray of float32, shape (n + 1, 3)
        The centroid and the radius of each label.
    anchors : ndarray, shape (m, 2)
        Where crops are centred.
    step : float
        Pixels per working pixel.
    """

    planes: np.ndarray
    labels: np.ndarray
    objects: np.ndarray
    anchors: np.ndarray
    step: float
    appearance: Appearance

    @classmethod
    def from_image(
        cls,
        image: np.ndarray,
        appearance: Appearance,
        labels: np.ndarray,
        known: np.ndarray,
        replay: np.ndarray,
        anchors: np.ndarray,
    ) -> CropSource:
        step = compute_step(appearance.diameter)
        pitch = max(step / _OVERSAMPLING, 1)
        stain, colours = resample_stain(image, appearance, pitch)
        weights = rescale_planes(np.array([labels > 0, known, replay], np.float32), pitch, stain.shape)
        planes = np.stack([*weights, stain, *(() if colours is None else np.moveaxis(colours, -1, 0))])
        rows, columns = (
            ((np.arange(size) + 0.5) * pitch).astype(int).clip(max=limit - 1)
            for size, limit in zip(stain.shape, labels.shape, strict=True)
        )
        nuclei = Objects.from_labels(labels)
        objects = np.zeros((labels.max() + 1, 3), np.float32)
        objects[nuclei.ids] = np.column_stack([nuclei.centres + 0.5 - pitch / 2, np.sqrt(nuclei.areas / np.pi)]) / pitch
        sampled = labels[rows][:, columns]
        # A pixel that a nucleus covers in part belongs to it.
        sampled = np.where(sampled > 0, sampled, _dilate(sampled[None])[0])
        return cls(planes, sampled, objects, anchors / pitch, step / pitch, appearance)


def draw_batch(
    sources: Sequence[CropSource], probabilities: np.ndarray, count: int, side: int, rng: np.random.Generator
) -> Batch:
    """Return `count` crops of `sources`, which are chosen with these `probabilities`."""
    # Systematic sampling covers the sources more evenly than independent draws.
    indices = np.searchsorted(np.cumsum(probabilities)[:-1], (np.arange(count) + rng.random()) / count, "right")
    planes, weights, objects, labels = map(
        np.stack, zip(*(_draw_crop(sources[i], side, rng) for i in indices), strict=True)
    )
    coverage, known, replay = weights.swapaxes(0, 1)
    objects = objects.transpose(3, 0, 1, 2)
    contact = _dilate(labels) + _dilate(np.where(labels > 0, -labels, -(1 << 30))) > 0
    offsets = objects[:2] - _make_grid(side)[0][:2].reshape(2, 1, side, side)
    radii = np.maximum(objects[2], _MIN_RADIUS)
    return Batch(planes, coverage, known, replay, labels > 0, offsets, radii, contact)


def _dilate(values: np.ndarray) -> np.ndarray:
    """Return the maximum over 3 x 3 pixels of (N, Y, X) `values`."""
    for _ in range(2):
        source, values = values, values.copy()
        np.maximum(values[:, 1:], source[:, :-1], out=values[:, 1:])
        np.maximum(values[:, :-1], source[:, 1:], out=values[:, :-1])
        values = values.swapaxes(1, 2)
    return values


@cache
def _make_grid(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (y, x, 1) of each pixel of a crop, and its weight: the network sees little context near the border."""
    ramp = np.minimum(np.minimum(np.arange(side), np.arange(side)[::-1]) / _BORDER_WIDTH, 1).astype(np.float32)
    return np.vstack([np.indices((side, side)).reshape(2, -1), np.ones(side * side)], dtype=np.float32), np.outer(
        ramp, ramp
    ).ravel()


def _degrade_stain(stain: np.ndarray, appearance: Appearance, rng: np.random.Generator) -> np.ndarray:
    """Return `stain` blurred or sharpened, with noise."""
    blur, noise = rng.uniform(-0.8, 1), max(rng.uniform(-0.08, 0.08), 0)
    stain = stain + blur * (smooth_gaussian(stain, 1.0) - stain)
    return stain + noise * appearance.contrast * rng.standard_normal(stain.shape, np.float32) if noise else stain


def _draw_crop(source: CropSource, side: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return the input planes, the three weight planes, each pixel's centroid and radius, and the labels."""
    zoom, contrast, background, *chroma = rng.standard_normal(6).clip(-2, 2).tolist()
    angle, mirror, anchor, *jitter = rng.random(5).tolist()
    step = source.step * math.exp(_LOG_ZOOM_SPREAD * zoom)
    cosine, sine, sign = math.cos(math.tau * angle), math.sin(math.tau * angle), 1 if mirror < 0.5 else -1
    linear = step * np.array([[cosine, sign * sine], [-sine, sign * cosine]], np.float32)
    position = (side - 1) / 2 + _JITTER * side * (2 * np.array(jitter) - 1)
    shift = (source.anchors[int(anchor * len(source.anchors))] - linear @ position).astype(np.float32)
    affine = np.column_stack([linear, shift])
    sampled = resample_planes(source.planes, affine, (side, side))
    grid, window = _make_grid(side)
    y, x = np.rint(affine @ grid).astype(np.intp)
    height, width = source.labels.shape
    is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    labels = source.labels.take(y * width + x, mode="clip") * is_inside
    sampled[1:3] *= (is_inside * window).reshape(side, side)

    sampled[3] = _degrade_stain(sampled[3], source.appearance, rng)
    colours = None
    if len(sampled) > 4:
        colours = np.ascontiguousarray(np.moveaxis(sampled[4:], 0, -1))
    levels = source.appearance
    planes = normalize_stain(
        sampled[3],
        colours,
        levels.background + _BACKGROUND_SPREAD * background * levels.contrast,
        levels.contrast * math.exp(_LOG_CONTRAST_SPREAD * contrast),
        LATTICE,
    ).planes
    if colours is not None:
        planes[..., 2:] *= math.exp(2 * _CHROMA_SPREAD * chroma[0])
        planes[..., 2:] += _CHROMA_SPREAD * np.array(chroma[1:], np.float32)
    planes[~is_inside.reshape(side, side)] = 0
    objects = np.column_stack([(source.objects[:, :2] - shift) @ linear / step**2, source.objects[:, 2] / step])
    return planes, sampled[:3], objects.take(labels, 0).reshape(side, side, 3), labels.reshape(side, side)
