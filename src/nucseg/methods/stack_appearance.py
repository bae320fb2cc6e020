"""Apply the estimate of a plane's appearance to z-stacks."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.model import ModelData
from nucseg.core.settings import Settings
from nucseg.methods.appearance import estimate_model_appearance
from nucseg.methods.learned.adapted_appearance import set_diameter
from nucseg.methods.learned.appearance import estimate_appearance
from nucseg.ops.components import Components
from nucseg.ops.stain import compute_stain_plane

_MAX_SAMPLE_PLANES = 6
_MAX_SAMPLE_PIXELS = 1 << 22
_SAMPLES_PER_PLANE = 2500
_MIN_RELATIVE_DEVIATION = 0.25  # of a plane with content, where the stack's planes range from 0 to 1
_EQUATOR_RATIO = 1.15  # of the diameter in 3D to that of the 2D estimate
_MAX_SPECK_SNR = 8.0
_MIN_BRIGHTNESS_RATIO = 20.0  # of the brightest object to a speck
_MAX_PROJECTION_COVERAGE = 0.3  # above this foreground fraction, nuclei occlude each other


def estimate_stack_appearance(
    image: np.ndarray, settings: Settings, spacing: tuple[float, ...], model: ModelData | None, pixel_size: float | None
) -> Appearance:
    """Estimate the appearance of a (Z, Y, X, C) image. Values in `settings` take precedence."""
    from nucseg.methods.learned.stacks.scale import resolve_clusters, select_appearance

    def estimate_with(settings: Settings) -> Appearance:
        if model is None:
            appearance = _refine_on_projection(image, estimate_appearance(planes, settings), settings)
        else:
            appearance = estimate_model_appearance(planes, settings, model, pixel_size)
        if settings.diameter or settings.method == "convex" or not appearance.contrast:
            return appearance
        appearance = set_diameter(appearance, _EQUATOR_RATIO * appearance.diameter)
        return resolve_clusters(image, appearance, spacing) if model is None else appearance

    planes = np.concatenate(image[_select_sample_planes(image)])
    appearance = estimate_with(settings)
    is_given = model or settings.polarity or settings.stain or settings.method == "convex"
    if appearance.polarity == "dark" and appearance.contrast and not (is_given or appearance.tissue):
        # In a plane, the gaps between packed nuclei can pass for dark nuclei.
        return select_appearance(image, [estimate_with(replace(settings, polarity="bright")), appearance], spacing)
    return appearance


def _refine_on_projection(image: np.ndarray, appearance: Appearance, settings: Settings) -> Appearance:
    """Return the `appearance` of a few planes, completed from the whole stack.

    The planes give the stain, background and noise. Most planes miss a nucleus's equator, so its diameter and
    contrast come from the maximum projection, unless that is crowded.
    """
    projection = _project_stain(image, appearance)
    projected = estimate_appearance(projection[..., None], replace(settings, polarity="bright", stain=None))
    if not projected.contrast:
        # The seams between the sample planes of a smooth ramp can pass for the edges of nuclei.
        planes = (estimate_appearance(image[z], settings) for z in _select_sample_planes(image))
        is_confirmed = appearance.contrast and any(plane.contrast for plane in planes)
        return appearance if is_confirmed else replace(appearance, contrast=0.0)
    projected = _prefer_brightest_object(projected, projection, appearance.noise, settings)
    foreground_level = appearance.background + max(appearance.contrast, projected.contrast) / 2
    if not appearance.contrast:
        appearance = replace(appearance, background=projected.background)
    elif _is_crowded(projection, foreground_level):
        return appearance
    return replace(
        appearance, diameter=projected.diameter, diameter_range=projected.diameter_range, contrast=projected.contrast
    )


def _project_stain(image: np.ndarray, appearance: Appearance) -> np.ndarray:
    if np.count_nonzero(appearance.stain) == 1:
        return compute_stain_plane(image.max(axis=0) if sum(appearance.stain) > 0 else image.min(axis=0), appearance)
    return reduce(np.maximum, (compute_stain_plane(plane, appearance) for plane in image))


def _is_crowded(projection: np.ndarray, level: float) -> bool:
    return bool(np.mean(projection > level) > _MAX_PROJECTION_COVERAGE)


def _prefer_brightest_object(
    appearance: Appearance, projection: np.ndarray, noise: float, settings: Settings
) -> Appearance:
    """Condensed chromosomes do not resemble nuclei, so the estimate may describe specks beside them instead."""
    peak = float(np.percentile(projection, 99)) - appearance.background
    if appearance.contrast > min(_MAX_SPECK_SNR * noise, peak / _MIN_BRIGHTNESS_RATIO):
        return appearance
    area = Components.from_array(projection > appearance.background + peak / 3).compute_areas().max()
    return replace(set_diameter(appearance, settings.diameter or math.sqrt(4 * area / np.pi)), contrast=2 * peak / 3)


def _select_sample_planes(image: np.ndarray) -> list[int]:
    """Return plane indices spread evenly over the planes that have content."""
    stride = max(1, math.isqrt(image.shape[1] * image.shape[2] // _SAMPLES_PER_PLANE))
    samples = np.moveaxis(image[:, ::stride, ::stride], 3, 0).astype(np.float64, order="C")
    deviations = samples.reshape(image.shape[3], len(image), -1).std(axis=2).sum(axis=0)
    indices = np.flatnonzero(deviations >= deviations.min() + _MIN_RELATIVE_DEVIATION * np.ptp(deviations))
    count = min(_MAX_SAMPLE_PLANES, len(indices), max(1, _MAX_SAMPLE_PIXELS // (image.shape[1] * image.shape[2])))
    return [group[len(group) // 2] for group in np.array_split(indices, count)]
