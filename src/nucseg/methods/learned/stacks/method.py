"""The steps of the default method for z-stacks, in order."""

import math

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.method import BlockGeometry, MethodContext
from nucseg.core.model import ModelData
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Settings
from nucseg.methods.learned import method as planes
from nucseg.methods.learned.classes import classify_nuclei
from nucseg.methods.learned.stacks.candidates import Population, find_candidates, get_steps
from nucseg.methods.learned.stacks.grid import LATTICE
from nucseg.methods.learned.stacks.refine import paint_candidates
from nucseg.methods.learned.stacks.scale import fit_scale

_HALO = (12, 16, 16)  # in working voxels
_WORKING_VOXEL_BYTES = 56


def validate_input(settings: Settings, model: ModelData | None, is_stack: bool) -> None:
    if settings.preset != "default":
        raise NucsegError(
            t"{Parameter('preset', settings.preset)} is 2D: segment a projection of the stack, or plane by plane"
        )
    planes.validate_input(settings, model, is_stack)


def get_block_geometry(appearance: Appearance, spacing: tuple[float, ...]) -> BlockGeometry:
    steps = get_steps(appearance)
    halo = tuple(round(width * step) for width, step in zip(_HALO, steps, strict=True))
    alignment = tuple(round(LATTICE * step) for step in steps)
    return BlockGeometry(halo, alignment, 4 + _WORKING_VOXEL_BYTES / math.prod(steps))


def estimate_state(image: np.ndarray, context: MethodContext) -> Appearance:
    if context.appearance.contrast <= 0 or context.appearance.get_state(Population):
        return context.appearance
    return fit_scale(image, context)[0]


def segment_region(image: np.ndarray, context: MethodContext) -> Segmentation:
    return classify_nuclei(image, _segment_stack(image, context), context.model)


def _segment_stack(image: np.ndarray, context: MethodContext) -> Segmentation:
    appearance, threshold, candidates = context.appearance, context.threshold, None
    if appearance.contrast <= 0:
        return Segmentation(np.zeros(image.shape[:3], np.int32), np.zeros(0, np.float32), appearance, threshold)
    if not appearance.get_state(Population):
        appearance, candidates = fit_scale(image, context)
    candidates = candidates or find_candidates(image, appearance, context.model)
    return Segmentation(*paint_candidates(image, candidates, threshold), appearance, threshold)
