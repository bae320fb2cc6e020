"""The convex method, from pixels to labels."""

import math

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.method import BlockGeometry, MethodContext
from nucseg.core.model import ModelData
from nucseg.core.pixels import validate_stack_size
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Settings
from nucseg.methods.convex import steps
from nucseg.methods.convex.confidence import compute_confidence
from nucseg.methods.convex.features import ObjectFeatures
from nucseg.methods.convex.normalization import NormalizedImage
from nucseg.methods.convex.parameters import StepParameters
from nucseg.methods.convex.published import segment_published
from nucseg.methods.convex.state import GlobalPhases, TypicalNucleus
from nucseg.ops.components import build_renumbering
from nucseg.ops.grid import Spacing
from nucseg.ops.morphology import upsample_labels
from nucseg.ops.padding import is_in_constant_rectangle
from nucseg.ops.stain import compute_stain_plane

DEFAULT_THRESHOLD = 0.5
MAX_WORKING_VOXELS = 1 << 28

_STACK_WORKING_DIAMETER = 14
_BLOCK_HALO = 0.8  # in maximum diameters
_BYTES_PER_WORKING_VOXEL = 40


def validate_input(settings: Settings, model: ModelData | None, is_stack: bool) -> None:
    if model is not None:
        raise NucsegError(t"the convex method takes no model: omit {Parameter('method')} or {Parameter('model')}")
    if is_stack and settings.preset != "default":
        raise NucsegError(
            t"{Parameter('preset', settings.preset)} is 2D: segment a projection of the stack, or plane by plane"
        )


def get_block_geometry(appearance: Appearance, spacing: tuple[float, ...]) -> BlockGeometry:
    factors = _compute_stack_factors(appearance, spacing)
    alignment = tuple(2 * factor for factor in factors)  # keeps the red-black order
    distance = _BLOCK_HALO * appearance.diameter_range[1]
    halo = tuple(size * math.ceil(distance / step / size) for size, step in zip(alignment, spacing, strict=True))
    return BlockGeometry(halo, alignment, 4 + _BYTES_PER_WORKING_VOXEL / math.prod(factors))


def estimate_state(image: np.ndarray, context: MethodContext) -> Appearance:
    # The typical nucleus is measured on segmented objects.
    return segment_region(image, context).appearance


def segment_region(image: np.ndarray, context: MethodContext) -> Segmentation:
    appearance, threshold = context.appearance, context.threshold
    if not appearance.contrast:  # no nuclei were detected, and two phases would fit noise too
        return Segmentation(np.zeros(image.shape[:-1], np.int32), np.zeros(0, np.float32), appearance, threshold)
    if context.settings.preset != "default":
        return segment_published(image, context.settings, appearance).above(threshold)

    stain, factors, spacing = _bin_stain(image, appearance, context.spacing)
    normalized = NormalizedImage.from_stain(stain, appearance, factors, spacing)
    parameters = StepParameters.from_appearance(appearance, stain.ndim)
    global_phases = appearance.get_state(GlobalPhases) or steps.fit_global_phases(normalized, parameters)
    phases = global_phases.to_phases()
    if context.settings.steps == 1:
        result = steps.label_foreground(normalized, phases)
    else:
        cores, count = steps.split_regions(normalized, parameters, steps.find_foreground(normalized, phases))
        result = steps.refine_contours(normalized, parameters, cores, count, phases)

    features = ObjectFeatures.from_labels(result.labels, result.count, normalized.sharp, normalized.smoothed)
    scores, typical = compute_confidence(normalized, features, phases.mean[1, 0], appearance.get_state(TypicalNucleus))
    if context.spacing is None:
        scores[is_in_constant_rectangle(image, (features.centroid[:, 1:] + 0.5) * factors - 0.5)] = 0
    keep = np.concatenate([[False], scores >= threshold])
    labels = upsample_labels(result.labels, result.level_set, factors, image.shape[:-1], build_renumbering(keep))
    return Segmentation(labels, scores[keep[1:]], appearance.with_state(global_phases, typical), threshold)


def _compute_stack_factors(appearance: Appearance, spacing: Spacing) -> tuple[int, int, int]:
    binning = max(1, int(appearance.diameter / _STACK_WORKING_DIAMETER))
    return max(1, int(binning / spacing[0])), binning, binning


def _bin_stain(
    image: np.ndarray, appearance: Appearance, spacing: Spacing | None
) -> tuple[np.ndarray, tuple[int, ...], Spacing]:
    """Return the stain plane or stack at the working scale, the binning factor of each axis, and the new spacing."""
    if spacing is None:
        return compute_stain_plane(image, appearance, appearance.binning), (appearance.binning,) * 2, (1.0, 1.0)
    shape, (z_factor, binning, _) = image.shape[:3], _compute_stack_factors(appearance, spacing)
    factors = (min(z_factor, shape[0]), binning, binning)
    size = math.prod(-(-length // factor) for length, factor in zip(shape, factors, strict=True))
    validate_stack_size(shape, size, MAX_WORKING_VOXELS, f"working voxels for nuclei of {appearance.diameter:.0f} px")
    planes = [
        np.mean([compute_stain_plane(plane, appearance, binning) for plane in image[z : z + factors[0]]], axis=0)
        for z in range(0, shape[0], factors[0])
    ]
    return np.stack(planes), factors, tuple(step * n / binning for step, n in zip(spacing, factors, strict=True))
