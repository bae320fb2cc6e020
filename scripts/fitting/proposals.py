"""What the fitted proposal network makes of whole images, beside their truth. The later stages are fitted on this."""

from collections.abc import Iterator

import numpy as np

from fitting.corpus import Entry
from fitting.images import draw_variant
from nucseg.methods.learned.features import measure_population
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.normalize import normalize_stain
from nucseg.methods.learned.propose import LATTICE, WORKING_DIAMETER, Proposals
from nucseg.methods.learned.regions import find_regions
from nucseg.methods.learned.stains import TISSUE_STAIN
from nucseg.training.perceptrons import Reference, RegionSample

_MAX_SIDE = 200  # in working pixels


def draw_proposals(
    parameters: dict[str, np.ndarray], entries: list[Entry], weights: np.ndarray, image_count: int, seed: int
) -> Iterator[RegionSample]:
    rng, network = np.random.default_rng(seed), Network.from_arrays(parameters, "proposal")
    weights = weights * [not entry.composite for entry in entries]
    for index in rng.choice(len(entries), image_count, p=weights / weights.sum()):
        yield _propose_regions(rng, network, entries[index])


def _propose_regions(rng: np.random.Generator, network: Network, entry: Entry) -> RegionSample:
    """The regions of a variant of `entry` near the working scale, and the truth on their grid."""
    zoom = WORKING_DIAMETER / entry.diameter * np.exp(rng.normal(0, 0.2))
    image, labels, is_dark = draw_variant(rng, entry, zoom, _MAX_SIDE / zoom)
    centres = [
        ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip(image.shape, labels.shape, strict=False)
    ]
    labels = labels[np.ix_(*centres)]
    truth = np.searchsorted(np.union1d([0], labels), labels)
    stain = image @ np.float32(TISSUE_STAIN) if image.shape[2] == 3 else image[..., 0] * (-1 if is_dark else 1)
    background = np.median(stain[truth == 0]) if not truth.all() else stain.min()
    contrast = np.quantile(stain[truth > 0], 0.6) - background if truth.any() else 0
    contrast = max(contrast, stain.std(), 1e-4) * np.exp(rng.normal(0, 0.2))
    colours = np.ascontiguousarray(image) if image.shape[2] == 3 else None
    inputs = normalize_stain(np.ascontiguousarray(stain), colours, background, contrast, LATTICE)
    proposals = Proposals(1, network.run(inputs.planes), inputs)
    regions, ones = find_regions(proposals), np.ones(truth.max() + 1)
    # Scores are means over images, so crowded images must not dominate.
    reference = Reference(truth.astype(np.int32), ones, ones / np.sqrt(len(ones) + 9))
    return RegionSample(proposals, regions, measure_population(regions), reference)
