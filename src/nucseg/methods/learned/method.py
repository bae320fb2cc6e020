"""The steps of the default method, in order."""

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.method import MethodContext
from nucseg.core.model import ModelData
from nucseg.core.segmentation import Segmentation
from nucseg.core.settings import Settings
from nucseg.methods.learned.candidates import Population, find_candidates
from nucseg.methods.learned.classes import classify_nuclei
from nucseg.methods.learned.networks import Networks, load_networks
from nucseg.methods.learned.overlaps import split_pairs
from nucseg.methods.learned.polar import revise_regions
from nucseg.methods.learned.propose import LATTICE, compute_step
from nucseg.methods.learned.refine import paint_candidates
from nucseg.methods.learned.strips import HALO, join_strips, plan_strips, select_fullest_strip

DEFAULT_THRESHOLD = 0.5

_MIN_CONFIDENCE = 0.02  # below it, a region is no candidate at any threshold


def validate_input(settings: Settings, model: ModelData | None, is_stack: bool) -> None:
    if model is None and (settings.preset, settings.steps) != ("default", 3):
        raise NucsegError(
            t"{Parameter('preset')} and {Parameter('steps')} are for the papers' methods: "
            t"set {Parameter('method', 'convex')}, or a {Parameter('model')}"
        )


def get_tile_geometry(appearance: Appearance) -> tuple[int, int]:
    step = compute_step(appearance.diameter)
    return round(HALO * step), round(LATTICE * step)


def estimate_state(image: np.ndarray, context: MethodContext) -> Appearance:
    appearance = context.appearance
    if appearance.contrast <= 0 or appearance.get_state(Population):
        return appearance
    sample = select_fullest_strip(image, appearance, plan_strips(image.shape, appearance))
    return appearance.with_state(find_candidates(sample, appearance, load_networks(context.model)).population)


def segment_region(image: np.ndarray, context: MethodContext) -> Segmentation:
    return classify_nuclei(image, _segment_strips(image, context), context.model)


def _segment_strips(image: np.ndarray, context: MethodContext) -> Segmentation:
    appearance, threshold = context.appearance, context.threshold
    if appearance.contrast <= 0:
        return Segmentation(np.zeros(image.shape[:2], np.int32), np.zeros(0, np.float32), appearance, threshold)
    strips, networks = plan_strips(image.shape, appearance), load_networks(context.model)
    if len(strips) == 1:
        return segment_whole(image, appearance, networks, threshold)
    appearance = estimate_state(image, context)
    return Segmentation(
        *join_strips(image, strips, lambda strip: segment_whole(strip, appearance, networks, threshold)),
        appearance,
        threshold,
    )


def segment_whole(image: np.ndarray, appearance: Appearance, networks: Networks, threshold: float) -> Segmentation:
    """Segment `image` in one piece, which must have a contrast above 0."""
    population, proposals, regions, confidence = find_candidates(image, appearance, networks)
    candidates = regions.to_labels(confidence >= _MIN_CONFIDENCE)
    revise_regions(proposals, regions, candidates, confidence, networks.polar)
    sources = split_pairs(candidates, regions, population.pair_area)
    keep = confidence[sources] >= max(threshold, _MIN_CONFIDENCE)
    labels, painted = paint_candidates(image, appearance, proposals, candidates, regions.mean_logits[sources], keep)
    return Segmentation(labels, confidence[sources[painted]], appearance.with_state(population), threshold)
