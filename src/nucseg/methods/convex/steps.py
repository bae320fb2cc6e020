"""The three steps in their default form, for planes and stacks alike.

Every solve runs a fixed number of sweeps, and every statistic is local or part of the state, so tiles agree.
"""

from dataclasses import dataclass
from operator import imul

import numpy as np

from nucseg.methods.convex.normalization import NormalizedImage
from nucseg.methods.convex.parameters import StepParameters
from nucseg.methods.convex.state import GlobalPhases
from nucseg.methods.convex.watershed import split_touching
from nucseg.ops.chunking import apply_pointwise
from nucseg.ops.components import apply_lookup_table, build_renumbering, fill_holes, label_components
from nucseg.ops.energies import Phases, compute_bayesian_cost, compute_bayesian_threshold
from nucseg.ops.grid import restrict_to_planes
from nucseg.ops.morphology import (
    compute_distance_transform,
    dilate_labels,
    filter_maximum,
    filter_minimum,
    smooth_along_z,
    smooth_volume,
)
from nucseg.ops.split_bregman import solve_local_mask

# Lengths are in diameters. Weights and caps of a cost are per diameter, so that they hold at any pixel size.
_SWEEPS = 6
_COST_CAP = 30.0
_MAX_HOLE_AREA = 0.5
_SAMPLE_SIZE = 20_000

_FOREGROUND_WEIGHT = 14.0
_ONE_STEP_SIGMAS = (0.1, 0.3)

_MAXIMUM_RADIUS = 0.25
_MINIMUM_RADIUS = 0.5
_MINIMUM_WEIGHT = 0.8
_NECK_OFFSET = 0.015
_PEAK_FRACTION = 0.8

_AXIAL_GAIN = 2.0
_AXIAL_SIGMA = 0.2

_CONTOUR_WEIGHT = 12.0
_BACKGROUND_SIGMAS = 2.0
_RING_SIGMA = 0.25
_MIN_RING_SIGMA = 0.06


@dataclass(frozen=True)
class LevelSetLabels:
    """Labels 1..count at the working scale, with a level set that is positive inside them."""

    labels: np.ndarray
    count: int
    level_set: np.ndarray


def fit_global_phases(image: NormalizedImage, parameters: StepParameters) -> GlobalPhases:
    """Fit Theta of step 1 to a sample of the pixels."""
    sample = image.sharp.ravel()[:: image.sharp.size // _SAMPLE_SIZE | 1].copy()
    inside = sample > sample.mean()
    for _ in range(6):
        phases = Phases.from_mask(sample, inside).with_min_contrast(2 * image.noise)
        phases = phases.with_min_sigma(max(image.noise / 2, parameters.foreground_sigma * phases.contrast[1]))
        inside = compute_bayesian_cost(sample, phases, 1) < 0
    return GlobalPhases(*phases.to_values())


def find_foreground(image: NormalizedImage, phases: Phases) -> np.ndarray:
    """Step 1: E2 on the whole image."""
    cost = compute_bayesian_cost(
        image.sharp, phases, _FOREGROUND_WEIGHT / image.diameter, cap=_COST_CAP / image.diameter
    )
    return _solve_mask(image, cost)


def label_foreground(image: NormalizedImage, phases: Phases) -> LevelSetLabels:
    """Step 1 as the final result. No later step removes blur from it, so the minimum sigmas are higher."""
    phases = phases.with_min_sigma(np.outer(phases.contrast, _ONE_STEP_SIGMAS))
    level_set = (image.sharp - compute_bayesian_threshold(phases)[1]) / np.float32(phases.contrast[1])
    return LevelSetLabels(*label_components(find_foreground(image, phases)), level_set)


def split_regions(image: NormalizedImage, parameters: StepParameters, foreground: np.ndarray) -> tuple[np.ndarray, int]:
    """Step 2: E1 inside the foreground, with means from each pixel's neighbourhood, then a split at every neck."""
    diameter, spacing = image.diameter, image.spacing
    relative, peaks = _normalize_local_contrast(image)
    cores = _solve_mask(
        image, _compute_split_cost(relative, foreground, parameters.split_level, parameters.split_weight / diameter)
    )

    # Within planes only: in 3D, the distance inside a flat nucleus is no larger than at a neck.
    distance = compute_distance_transform(cores, image.max_diameter / 2, restrict_to_planes(spacing))
    thick = distance > parameters.min_thickness * diameter
    apply_pointwise(_weight_by_intensity, distance, relative)
    distance = smooth_volume(
        distance,
        parameters.distance_sigma * diameter,
        spacing if distance.ndim == 2 else (2 * spacing[0], *spacing[1:]),
    )
    apply_pointwise(imul, distance, cores)
    labels, count = split_touching(distance, spacing, parameters.neck_ratio, _NECK_OFFSET * diameter)

    # Out-of-focus light is thin, or everywhere dimmer than the adjacent nucleus.
    keep = _find_intersecting(labels, count, thick) & _find_intersecting(labels, count, cores & peaks)
    return apply_lookup_table(build_renumbering(keep), labels, out=labels), int(keep.sum())


def _weight_by_intensity(distance: np.ndarray, relative: np.ndarray) -> None:
    """Let a faint dark line deepen a shallow neck."""
    distance *= np.sqrt(np.clip(relative, 0.3, 1))


def _find_intersecting(labels: np.ndarray, count: int, mask: np.ndarray) -> np.ndarray:
    """Return whether each label from 0 has a pixel in `mask`."""
    intersects = np.zeros(count + 1, bool)
    apply_pointwise(lambda labels, mask: intersects.put(labels[mask], True), labels, mask)
    return intersects


def _normalize_local_contrast(image: NormalizedImage) -> tuple[np.ndarray, np.ndarray]:
    """Return intensities scaled from the local minimum (0) to the local maximum (1), and a mask of near-maxima."""
    diameter, spacing = image.diameter, image.spacing
    sharp, smoothed = (image.sharp, image.smoothed) if image.sharp.ndim == 2 else _sharpen_along_z(image)
    # Light spreads furthest along z, so there the window spans about as many planes as it does pixels.
    maximum = filter_maximum(smoothed, _MAXIMUM_RADIUS * diameter, (min(spacing[0], 1.2), *spacing[1:]))
    minimum = filter_minimum(image.smoothed, _MINIMUM_RADIUS * diameter, spacing)
    peaks = np.empty(maximum.shape, bool)

    def normalize_chunk(
        maximum: np.ndarray, minimum: np.ndarray, peaks: np.ndarray, sharp: np.ndarray, smoothed: np.ndarray
    ) -> None:
        np.greater_equal(smoothed, _PEAK_FRACTION * maximum, out=peaks)
        minimum *= np.float32(_MINIMUM_WEIGHT)
        np.divide(sharp - minimum, np.maximum(maximum - minimum, np.float32(image.noise)), out=maximum)

    apply_pointwise(normalize_chunk, maximum, minimum, peaks, sharp, smoothed)
    return maximum, peaks


def _compute_split_cost(relative: np.ndarray, foreground: np.ndarray, level: float, weight: float) -> np.ndarray:
    """r1 is linear in the intensity: over the squared contrast, it is the difference from a threshold."""
    cost = np.empty_like(relative)

    def compute_chunk(cost: np.ndarray, relative: np.ndarray, foreground: np.ndarray) -> None:
        np.clip(np.float32(level) - relative * foreground, -0.5, 0.5, out=cost)
        cost *= np.float32(weight)

    apply_pointwise(compute_chunk, cost, relative, foreground)
    return cost


def _sharpen_along_z(image: NormalizedImage) -> tuple[np.ndarray, np.ndarray]:
    """Apply an unsharp mask along z to both images: axial blur hides the gaps between stacked nuclei."""
    detail = smooth_volume(image.sharp, 0.1 * image.diameter, restrict_to_planes(image.spacing))
    detail -= smooth_along_z(detail, max(0.7, _AXIAL_SIGMA * image.diameter / image.spacing[0]))
    detail *= np.float32(_AXIAL_GAIN)
    return image.sharp + detail, image.smoothed + np.float32(0.4) * detail


def refine_contours(
    image: NormalizedImage, parameters: StepParameters, cores: np.ndarray, count: int, global_phases: Phases
) -> LevelSetLabels:
    """Step 3: E2 round each object, with its own statistics. All are solved at once, each in its own ROI."""
    diameter = image.diameter
    rois = dilate_labels(cores, image.sharp, max(2, round(parameters.ring_width * diameter)))
    inside = cores > 0
    phases = Phases.from_mask(image.sharp, inside, rois, count)
    # The ring is narrow, so the nucleus's own blur dominates its mean and variance.
    background = np.minimum(
        phases.mean[:, 0], global_phases.mean[1, 0] + _BACKGROUND_SIGMAS * global_phases.sigma[1, 0]
    )
    phases.mean[:, 0] = background + parameters.ring_mean * (phases.mean[:, 0] - background)
    phases = phases.with_min_contrast(image.noise)
    min_sigma = np.minimum(max(global_phases.sigma[1, 0], parameters.ring_sigma), phases.contrast / 4)
    phases.sigma[:, 0] = np.maximum(_RING_SIGMA * phases.sigma[:, 0], min_sigma)
    phases = phases.with_min_sigma(np.outer(phases.contrast, (_MIN_RING_SIGMA, parameters.nucleus_sigma)))

    cost = compute_bayesian_cost(image.sharp, phases, _CONTOUR_WEIGHT / diameter, rois, _COST_CAP / diameter)
    mask = _solve_mask(image, cost, inside)
    levels, contrasts = compute_bayesian_threshold(phases), phases.contrast.astype(np.float32)

    def compute_level_set(cost: np.ndarray, sharp: np.ndarray, rois: np.ndarray) -> None:
        np.divide(sharp - apply_lookup_table(levels, rois), apply_lookup_table(contrasts, rois), out=cost)
        np.putmask(cost, rois == 0, -0.3)

    apply_pointwise(compute_level_set, cost, image.sharp, rois)
    apply_pointwise(imul, rois, mask)
    return LevelSetLabels(*label_components(rois), level_set=cost)


def _solve_mask(image: NormalizedImage, cost: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    mask = solve_local_mask(cost, cost < 0 if start is None else start, image.spacing, _SWEEPS)
    return fill_holes(mask, _MAX_HOLE_AREA * image.diameter**2, by_plane=True)
