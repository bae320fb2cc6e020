"""The three steps with the paper's formulation and constants, at full or half resolution."""

from collections.abc import Callable

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Settings
from nucseg.methods.convex.state import PublishedHalfState, PublishedState
from nucseg.ops.components import Components, fill_holes, label_components
from nucseg.ops.energies import Phases, compute_bayesian_cost, compute_chan_vese_cost
from nucseg.ops.morphology import dilate_labels, upsample_labels
from nucseg.ops.split_bregman import Solution, solve_split_bregman
from nucseg.ops.stain import compute_stain_plane

_NU = 10.0
_LAMBDAS = (10_000.0, 10_000.0, 1_000.0)

# The paper does not specify these.
_MIN_SIGMA = 1 / 255
_ROI_MARGIN = 0.3  # in diameters, round each object
_MIN_AREA = 0.12  # in squared diameters: the area of the largest speck, of which step 2 makes no nucleus
_SWEEPS_PER_ITERATION = 1
_FINAL_SWEEPS = 2
_MAX_ITERATIONS = 20
_TOLERANCE = 0.1  # pixels: the mean displacement of the contours in an iteration


def segment_published(image: np.ndarray, settings: Settings, appearance: Appearance) -> Segmentation:
    """The paper has no confidence: here it is an object's area over that of the largest speck, up to 1."""
    binning = 2 if settings.preset == "published-half" else 1
    plane = compute_stain_plane(image, appearance, binning)
    state_type = PublishedHalfState if binning == 2 else PublishedState
    state = appearance.get_state(state_type)
    low, high = (state.low, state.high) if state else (float(plane.min()), float(plane.max()))
    plane = (plane - np.float32(low)) / np.float32(high - low or 1)
    min_area = _MIN_AREA * (appearance.diameter / binning) ** 2

    def compute_cost(phases: Phases, weight: float, regions: np.ndarray | None = None) -> np.ndarray:
        return compute_bayesian_cost(
            plane, phases.with_min_contrast(_MIN_SIGMA).with_min_sigma(_MIN_SIGMA), weight, regions
        )

    if state is None:
        start = plane > plane.mean()
        fitted = Phases.from_mask(
            plane, _minimize_alternating(plane, start, lambda phases: compute_cost(phases, _LAMBDAS[0]))
        )
        state = state_type(*fitted.to_values(), low, high)
    cost = compute_cost(state.to_phases(), _LAMBDAS[0])
    labels, count = label_components(
        fill_holes(solve_split_bregman(cost, sweeps=_FINAL_SWEEPS, penalty=_NU).mask), min_area / 4
    )

    if settings.steps == 3:
        cores, count = _split_regions(plane, labels, count, min_area)
        rois = dilate_labels(cores, plane, round(_ROI_MARGIN * appearance.diameter / binning))
        mask = _minimize_alternating(
            plane, cores > 0, lambda phases: compute_cost(phases, _LAMBDAS[2], rois), rois, count
        )
        labels, count = label_components(rois * fill_holes(mask), min_area / 4)

    scores = np.minimum(np.bincount(labels.ravel(), minlength=count + 1)[1:] / min_area, 1).astype(np.float32)
    labels = upsample_labels(labels, np.zeros_like(plane), (binning, binning), image.shape[:2])
    return Segmentation(labels, scores, appearance.with_state(state))


def _split_regions(plane: np.ndarray, regions: np.ndarray, count: int, min_area: float) -> tuple[np.ndarray, int]:
    """Step 2: E1 in each region. One in which it leaves only specks stays whole."""
    inside = regions > 0
    means = Phases.from_mask(plane, inside, regions, count).mean[:, 1]
    start = inside & (plane >= means[regions])
    mask = _minimize_alternating(
        plane, start, lambda phases: compute_chan_vese_cost(plane, phases, _LAMBDAS[1], regions), regions, count
    )
    components = Components.from_array(fill_holes(mask))
    cores = components.paint(components.compute_areas() >= min_area) > 0
    has_core = np.bincount(regions[cores], minlength=count + 1) > 0
    return label_components(inside & (cores | ~has_core[regions]))


def _minimize_alternating(
    plane: np.ndarray,
    mask: np.ndarray,
    compute_cost: Callable[[Phases], np.ndarray],
    regions: np.ndarray | None = None,
    count: int = 1,
) -> np.ndarray:
    """Update Theta and phi alternately, until the contours of two successive iterations are close."""
    solution = Solution.from_phi(mask)
    for _ in range(_MAX_ITERATIONS):
        previous, cost = mask, compute_cost(Phases.from_mask(plane, mask, regions, count))
        mask = solve_split_bregman(cost, solution, sweeps=_SWEEPS_PER_ITERATION, penalty=_NU).mask
        # The area between two contours over their length is their mean distance. Pixel edges overstate a length.
        edge_count = np.count_nonzero(mask[1:] != mask[:-1]) + np.count_nonzero(mask[:, 1:] != mask[:, :-1])
        if np.count_nonzero(mask != previous) <= _TOLERANCE * np.pi / 4 * edge_count:
            break
    return mask
