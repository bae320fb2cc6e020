"""Apply a model's adapted 2D networks to a stack: their verdicts on its xy sections correct the 3D network's."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.model import ModelData
from nucseg.core.threads import map_parallel
from nucseg.methods.learned.candidates import Population, find_candidates
from nucseg.methods.learned.networks import Networks, load_networks
from nucseg.methods.learned.propose import WORKING_DIAMETER, propose_pixels
from nucseg.methods.learned.regions import Regions
from nucseg.methods.learned.stacks.grid import resample_stack

_LOGIT_LIMIT = 3.0
_MIN_LOGIT_CHANGE = -1.5  # a rejected object stays whole, or its ends would pass for nuclei
_STACK_WEIGHT, _STACK_LIMIT = 0.5, 3.0  # of the 3D log odds, beside those of the sections
_MIN_PROBABILITY = 0.02


class Sections(NamedTuple):
    """One section for each working plane, on the working grid.

    Attributes
    ----------
    logit_changes : ndarray, shape (Z, Y, X)
        What training added to the foreground logit.
    confidence : ndarray, shape (Z, Y, X)
        Of the 2D region at each pixel.
    population : Population
    """

    logit_changes: np.ndarray
    confidence: np.ndarray
    population: Population

    def correct_logits(self, outputs: np.ndarray) -> None:
        """Add the changes to the 3D network's `outputs`, in place."""
        for z, y, x in np.ndindex(2, 2, 2):
            changes = self.logit_changes[z::2, y::2, x::2]
            outputs[*map(slice, changes.shape), 4 * z + 2 * y + x] += changes

    def correct_log_odds(self, regions: Regions, stain: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
        """Combine the `log_odds` of the regions 1..n with the confidence of their sections that hold most `stain`."""
        count, (_, height, width) = len(regions.sums), regions.fragments.shape
        totals = np.zeros((2, count))
        for z, fragments in enumerate(regions.fragments):
            labels = regions.owners.take(fragments).ravel()
            # The square counts a region's dim fringe little, which the 2D regions may lack.
            weights = np.square(stain[z, :height, :width].clip(0)).ravel()
            mass = np.bincount(labels, weights, count)
            totals += np.array([np.bincount(labels, weights * self.confidence[z].ravel(), count), mass]) * mass**4
        probability = (totals[0] / (totals[1] + 1e-300))[1:].clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        return _STACK_WEIGHT * log_odds.clip(-_STACK_LIMIT, _STACK_LIMIT) + np.log(probability / (1 - probability))


@lru_cache(maxsize=4)
def load_adapted_networks(model: ModelData | None) -> Networks | None:
    """Return the model's 2D networks, or None if it has only the shipped ones."""
    if model is None or not model.networks:
        return None
    shipped = load_networks(None).to_arrays()
    is_shipped = all(np.array_equal(model.networks.get(name, ()), array) for name, array in shipped.items())
    return None if is_shipped else load_networks(model)


def segment_sections(
    image: np.ndarray, appearance: Appearance, steps: tuple[float, ...], networks: Networks
) -> Sections:
    """Run `networks` at twice the lateral working resolution, where their output blocks are working voxels."""
    depth, height, width = (int(np.ceil(size / step)) for size, step in zip(image.shape[:3], steps, strict=True))
    shape = depth, 2 * height, 2 * width
    section_steps = steps[0], steps[1] / 2, steps[2] / 2
    planes = np.stack([resample_stack(image, section_steps, mix, shape) for mix in np.eye(image.shape[3]).tolist()], -1)
    appearance = replace(appearance, diameter=WORKING_DIAMETER)
    if not (population := appearance.get_state(Population)):
        population = find_candidates(planes[planes.std(axis=(1, 2, 3)).argmax()], appearance, networks).population
    appearance = appearance.with_state(population)

    def segment_section(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        adapted = find_candidates(plane, appearance, networks)
        after, before = (
            proposals.outputs[:height, :width, :4].mean(axis=2).clip(-_LOGIT_LIMIT, _LOGIT_LIMIT)
            for proposals in (adapted.proposals, propose_pixels(plane, appearance, load_networks(None).proposal))
        )
        return np.maximum(after - before, _MIN_LOGIT_CHANGE), adapted.confidence.take(
            adapted.regions.to_labels()[::2, ::2]
        )

    changes, confidence = zip(*map_parallel(segment_section, list(planes)), strict=True)
    return Sections(np.array(changes), np.array(confidence), population)
