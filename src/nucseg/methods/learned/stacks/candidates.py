"""Propose, select and score: from a stack and its appearance to regions with confidences."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance, MethodState
from nucseg.core.model import ModelData
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.regions import Regions
from nucseg.methods.learned.select import merge_pairs
from nucseg.methods.learned.stacks.features import describe_pairs, describe_regions, measure_population
from nucseg.methods.learned.stacks.grid import compute_steps, resample_stain
from nucseg.methods.learned.stacks.network import load_stack_networks
from nucseg.methods.learned.stacks.normalize import normalize_stack
from nucseg.methods.learned.stacks.regions import find_regions
from nucseg.methods.learned.stacks.sections import load_adapted_networks, segment_sections
from nucseg.ops.statistics import compute_sigmoid

MERGE_ROUND_COUNT = 2


@dataclass(frozen=True)
class Proportions(MethodState):
    """A typical nucleus's extent in voxels along (z, y, x), in units of `Appearance.diameter`."""

    PREFIX = "stack_"
    proportions: tuple[float, ...]


@dataclass(frozen=True)
class Population(MethodState):
    """The stack's typical nucleus, from `measure_population`."""

    PREFIX = "stack_"
    moments: tuple[float, ...]


class Candidates(NamedTuple):
    """`appearance` has all state, `outputs` are the proposal network's, and region 0 has a `confidence` of 0."""

    appearance: Appearance
    outputs: np.ndarray
    regions: Regions
    confidence: np.ndarray


def get_sizes(appearance: Appearance) -> np.ndarray:
    """Return a typical nucleus's extent in voxels along (z, y, x)."""
    state = appearance.get_state(Proportions)
    return appearance.diameter * np.array(state.proportions if state else (1.0, 1.0, 1.0))


def get_steps(appearance: Appearance) -> tuple[float, ...]:
    return compute_steps(get_sizes(appearance))


def find_candidates(image: np.ndarray, appearance: Appearance, model: ModelData | None = None) -> Candidates:
    networks, adapted, steps = load_stack_networks(), load_adapted_networks(model), get_steps(appearance)
    sections = segment_sections(image, appearance, steps, adapted) if adapted else None
    stain = resample_stain(image, appearance, steps)
    shape, inputs = stain.shape, normalize_stack(stain, appearance.background, appearance.contrast)
    del stain
    outputs = networks.proposal.run(inputs)
    if sections:
        sections.correct_logits(outputs)
        appearance = appearance.with_state(sections.population)
    regions = find_regions(inputs, outputs, shape)
    population = appearance.get_state(Population) or Population(tuple(measure_population(regions).tolist()))
    moments = np.array(population.moments)
    regions = merge_regions(regions, moments, networks.merge)
    log_odds = networks.score.classify(describe_regions(regions, moments))[:, 0]
    if sections:
        log_odds = sections.correct_log_odds(regions, inputs[..., 0], log_odds)
    confidence = np.concatenate([[0], compute_sigmoid(log_odds)], dtype=np.float32)
    return Candidates(appearance.with_state(population), outputs, regions, confidence)


def merge_regions(regions: Regions, population: np.ndarray, classifier: Network) -> Regions:
    """Return `regions` with the pairs merged that `classifier` takes for one nucleus."""
    for _ in range(MERGE_ROUND_COUNT):
        if len(regions.pairs):
            pairs, features = describe_pairs(regions, population)
            regions = merge_pairs(regions, pairs, classifier.classify(features)[:, 0])
    return regions
