"""Fit the default method's networks to targets, each on the output of the one before."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nucseg.core.threads import map_parallel
from nucseg.methods.learned.network import Layer, Network
from nucseg.methods.learned.networks import Networks, load_networks
from nucseg.methods.learned.select import merge_regions
from nucseg.training.backpropagation import ForwardPass, average_layers, minimize_loss
from nucseg.training.crops import draw_batch
from nucseg.training.loss import compute_output_gradient
from nucseg.training.perceptrons import adapt_merge_network, adapt_perceptron
from nucseg.training.polar import adapt_polar_network, collect_polar_rows
from nucseg.training.targets import Target

_BATCH_PIXELS = 12_800
_VIEWS = ((0, 1.0), (1, 0.87), (2, 1.15))  # right angles and zoom


@dataclass(frozen=True)
class Schedule:
    """How long the networks are fitted, and how far they may move from the default.

    Attributes
    ----------
    proposal_steps, perceptron_steps, polar_steps : int
    rate : float
        Of the proposal network.
    side : int
        Of its crops, in working pixels.
    replay, region_replay : float
        The weight of the default method's own result, for a pixel and for a candidate.
    view_count : int
        How many rotated and rescaled views of each field the later networks are fitted on.
    """

    proposal_steps: int
    perceptron_steps: int
    polar_steps: int
    rate: float
    side: int
    replay: float
    region_replay: float
    view_count: int


SCORE_SCHEDULE = Schedule(0, 80, 0, 0.0, 0, 0.0, 0.0, 1)
"""Fit only the perceptrons, to the annotated objects alone."""


def plan_schedule(count: int, is_complete: bool, is_recognized: bool, quick: bool) -> Schedule:
    """Return the schedule for `count` examples. `is_recognized` is whether the default method sees such nuclei."""
    side, is_large = (80 if is_complete else 48), (count >= 200 or is_complete) and not quick
    if not is_recognized:
        step_count = 50 if quick else min(round(11 * max(count, 20) ** 0.5), 400)
        return Schedule(step_count, 60, 30, 0.1, side, 0.1, 0.0, 1)
    step_count = min(round(5 * max(count, 200 if is_complete else 20) ** 0.5), 20 if quick else 250)
    return Schedule(step_count, 150 if is_large else 50, 0, 0.025, side, 0.5, 0.1, len(_VIEWS) if is_large else 1)


def fine_tune_proposals(
    layers: Sequence[Layer], targets: Sequence[Target], schedule: Schedule, seed: int
) -> list[Layer]:
    """Return the proposal network's `layers`, fitted to random crops."""
    rng, teacher = np.random.default_rng(seed), load_networks().proposal
    sources = [target.source for target in targets]
    weights = np.sqrt([len(source.anchors) for source in sources])

    def run_batch(current: Sequence[Layer], _: int) -> tuple[ForwardPass, np.ndarray]:
        batch = draw_batch(sources, weights / weights.sum(), _BATCH_PIXELS // schedule.side**2, schedule.side, rng)
        forward = ForwardPass(current, batch.planes)
        return forward, compute_output_gradient(forward.outputs, teacher.run(batch.planes), batch)

    return minimize_loss(layers, run_batch, schedule.proposal_steps if sources else 0, schedule.rate)


def adapt_later_stages(layers: list[Layer], targets: Sequence[Target], schedule: Schedule) -> Networks:
    """Return the proposal network of `layers`, with the other networks fitted to the regions that it finds."""
    default, proposal = load_networks(), Network(layers)
    views = [(target, *view) for target in targets for view in _VIEWS[: schedule.view_count]]
    samples = map_parallel(lambda view: view[0].sample_regions(proposal, *view[1:]), views)
    merge = adapt_merge_network(default.merge, samples, schedule.perceptron_steps)
    merged = [(sample, merge_regions(sample.regions, sample.population, merge)) for sample in samples]
    rows = [sample.collect_regions(regions) for sample, regions in merged]
    score, polar = adapt_perceptron(default.score, rows, schedule.perceptron_steps), default.polar
    if schedule.polar_steps:
        polar = adapt_polar_network(polar, [collect_polar_rows(*pair, score) for pair in merged], schedule.polar_steps)
    return Networks(proposal, merge, score, polar)


def blend_networks(adapted: Sequence[Networks], strength: float) -> Networks:
    """Return the default's weights, moved by the fraction `strength` of the way to the mean of the `adapted` ones."""
    weights = [1 - strength, *[strength / len(adapted)] * len(adapted)]
    stages = zip(load_networks(), *adapted, strict=True)
    return Networks(*(Network(average_layers([network.layers for network in stage], weights)) for stage in stages))
