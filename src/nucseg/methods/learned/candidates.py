"""Propose, select and score: from an image and its appearance to regions with confidences."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance, MethodState
from nucseg.methods.learned.features import measure_population
from nucseg.methods.learned.networks import Networks, load_networks
from nucseg.methods.learned.overlaps import measure_pair_area
from nucseg.methods.learned.propose import Proposals, propose_pixels
from nucseg.methods.learned.regions import Regions, find_regions
from nucseg.methods.learned.score import find_artefacts, score_regions
from nucseg.methods.learned.select import merge_regions


@dataclass(frozen=True)
class Population(MethodState):
    """The image's typical nucleus, from `measure_population` and `measure_pair_area`."""

    PREFIX = "learned_"
    moments: tuple[float, ...]
    pair_area: float


class Candidates(NamedTuple):
    population: Population
    proposals: Proposals
    regions: Regions
    confidence: np.ndarray


def find_candidates(image: np.ndarray, appearance: Appearance, networks: Networks | None = None) -> Candidates:
    networks = networks or load_networks()
    proposals = propose_pixels(image, appearance, networks.proposal)
    regions = find_regions(proposals)
    population = appearance.get_state(Population)
    moments = np.array(population.moments) if population else measure_population(regions)
    regions = merge_regions(regions, moments, networks.merge)
    confidence = score_regions(regions, moments, networks.score)
    confidence[1:] *= ~find_artefacts(image, appearance, proposals.step, regions)
    population = population or Population(tuple(moments.tolist()), measure_pair_area(regions, confidence))
    return Candidates(population, proposals, regions, confidence)
