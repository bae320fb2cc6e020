"""Adapt the default method's networks to annotated fields, as far as cross-validation supports."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nucseg.core.adaptation import Validation
from nucseg.core.segmentation import Segmentation
from nucseg.core.threads import map_parallel
from nucseg.methods.learned import DEFAULT_THRESHOLD
from nucseg.methods.learned.networks import Networks, load_networks
from nucseg.training.backpropagation import average_layers
from nucseg.training.corrections import complete_field
from nucseg.training.masks import MaskedField
from nucseg.training.scoring import Outcome, score_result
from nucseg.training.stages import (
    SCORE_SCHEDULE,
    Schedule,
    adapt_later_stages,
    blend_networks,
    fine_tune_proposals,
    plan_schedule,
)
from nucseg.training.targets import Target, build_target

_FOLDS = (0, 1)
_MIN_VALIDATED_COUNT = 4
_GOOD_OVERLAP = 0.9  # the mean IoU with outlines, from which there is nothing to learn of the edges
_MAX_MIRRORED_SCORE = 0.9  # above it, averaging over mirror images is not worth its time
# Measured on tissue: the networks do best on other images part of the way from the default to the fitted weights.
_STRENGTH, _TRUTH_STRENGTH = 0.4, 0.65
_MIN_SEPARATION = 0.8  # the score from which marks to ignore are taken for a kind of object
_MIN_SIGNIFICANCE = 1.5  # standard errors by which the fitted weights themselves must be better

type Folds = list[np.ndarray | int]
"""The fold of each fully labelled field, and of each shape of the others."""


class AdaptedNetworks(NamedTuple):
    networks: Networks
    is_mirrored: bool = False
    threshold: float = DEFAULT_THRESHOLD
    validation: Validation | None = None


def adapt_networks(
    fields: Sequence[MaskedField], originals: Sequence[Segmentation], is_recognized: bool, quick: bool
) -> AdaptedNetworks:
    """Return the networks for `fields`, in which the default method with its own estimates found the `originals`.

    Each fold fits the networks to half of the examples, and scores the other half both with those weights and with
    weights nearer the default. The result is the mean of the folds, fitted further to all examples if they are many
    or the default is clearly wrong. `quick` never keeps the default for being better.
    """
    everything = [np.ones(len(masked.boxes), bool) for masked in fields]
    before = Outcome.concatenate(list(map(score_result, fields, originals, everything, strict=True)))
    results = [masked.field.default_result for masked in fields]
    unadapted = Outcome.concatenate(list(map(score_result, fields, results, everything, strict=True)))

    def report(after: Outcome, is_adapted: bool) -> Validation:
        scores = before.compute_score(DEFAULT_THRESHOLD), after.compute_score(after.fit_threshold())
        return Validation("F1" if before.is_complete else "accuracy", *scores, before.example_count, is_adapted)

    score = unadapted.compute_score(DEFAULT_THRESHOLD)
    if score == 1 and (not len(unadapted.overlaps) or unadapted.overlaps.mean() > _GOOD_OVERLAP):
        return AdaptedNetworks(load_networks(), validation=report(unadapted, is_adapted=False))
    schedule = plan_schedule(before.example_count, before.is_complete, is_recognized, quick)
    is_mirrored = score < _MAX_MIRRORED_SCORE and is_recognized and not quick
    strength = 1.0 if not is_recognized else _TRUTH_STRENGTH if before.is_complete else _STRENGTH
    if before.example_count < _MIN_VALIDATED_COUNT:
        return AdaptedNetworks(blend_networks([_fit_all(fields, [load_networks()], schedule)], strength))

    folds = _assign_folds(fields)
    fitted = map_parallel(lambda fold: _fit_fold(fields, folds, fold, schedule), _FOLDS)

    after = _validate(fields, folds, fitted, strength, is_mirrored)
    if strength < 1:
        unblended = _validate(fields, folds, fitted, 1.0, is_mirrored=False)
        if _is_significantly_better(unblended, after):
            after, strength = unblended, 1.0
    if is_recognized and min(before.nucleus_count, before.negative_count) >= _MIN_VALIDATED_COUNT:
        # If a whole kind of object is to be ignored, replay contradicts the marks.
        scorers = map_parallel(lambda fold: _fit_fold(fields, folds, fold, SCORE_SCHEDULE), _FOLDS)
        rescored = _validate(fields, folds, scorers, 1.0, is_mirrored=False)
        if rescored.compute_score(DEFAULT_THRESHOLD) >= _MIN_SEPARATION and _is_significantly_better(rescored, after):
            networks = _fit_all(fields, [load_networks()], SCORE_SCHEDULE)
            return AdaptedNetworks(networks, False, rescored.fit_threshold(), report(rescored, is_adapted=True))
    minimum = unadapted.compute_quality() - 0.5 / max(before.example_count, 1)  # a tie is no win for the default
    if not quick and after.compute_quality() < minimum:
        after = _validate(fields, folds, fitted, 0.0, is_mirrored) if is_mirrored else unadapted
        is_mirrored = is_mirrored and after.compute_quality() >= minimum
        after = after if is_mirrored else unadapted
        return AdaptedNetworks(load_networks(), is_mirrored, after.fit_threshold(), report(after, is_adapted=False))
    if not is_recognized:
        # The default's output says that every unannotated nucleus is background; the folds know better.
        teacher = blend_networks(fitted, 1.0)
        fields = map_parallel(lambda masked: complete_field(masked, teacher), fields)
    if strength > _STRENGTH:
        fitted = [_fit_all(fields, fitted, schedule)]
    return AdaptedNetworks(blend_networks(fitted, strength), is_mirrored, after.fit_threshold(), report(after, True))


def _is_significantly_better(first: Outcome, second: Outcome) -> bool:
    qualities = first.compute_quality(), second.compute_quality()
    # Two networks differ on only part of the examples that either gets wrong.
    variance = max(2 - sum(qualities), 1 / first.example_count) / 2 / first.example_count
    return qualities[0] - qualities[1] > _MIN_SIGNIFICANCE * math.sqrt(variance)


def _assign_folds(fields: Sequence[MaskedField]) -> Folds:
    folds: Folds = []
    shape_counts = [0, 0]
    complete = [masked.field.example for masked in fields if masked.field.example.is_complete]
    # The windows of one image resemble each other, so they share a fold if there are other images.
    sources = list(dict.fromkeys(example.source for example in complete))
    for masked in fields:
        if masked.field.example.is_complete:
            example = masked.field.example
            folds.append((sources.index(example.source) if len(sources) > 1 else complete.index(example)) % len(_FOLDS))
            continue
        numbers = np.zeros(len(masked.boxes), int)
        for kind, is_member in enumerate((masked.is_nucleus, ~masked.is_nucleus)):
            numbers[is_member] = shape_counts[kind] + np.arange(is_member.sum())
            shape_counts[kind] += int(is_member.sum())
        folds.append(numbers % len(_FOLDS))
    return folds


def _fit_fold(fields: Sequence[MaskedField], folds: Folds, fold: int, schedule: Schedule) -> Networks:
    """Return the networks fitted to the examples outside `fold`."""
    selections = [(masked, own != fold) for masked, own in zip(fields, folds, strict=True) if np.any(own != fold)]
    targets = _build_targets(selections, schedule)
    layers = fine_tune_proposals(load_networks().proposal.layers, targets, schedule, fold)
    return adapt_later_stages(layers, targets, schedule)


def _validate(
    fields: Sequence[MaskedField], folds: Folds, fitted: Sequence[Networks], strength: float, is_mirrored: bool
) -> Outcome:
    """Score the examples of each fold with the networks that were `fitted` without them."""

    def score_fold(fold: int) -> list[Outcome]:
        networks = blend_networks([fitted[fold]], strength)
        networks = networks.mirror() if is_mirrored else networks
        return [
            score_result(masked, masked.field.segment(networks), np.broadcast_to(own == fold, len(masked.boxes)))
            for masked, own in zip(fields, folds, strict=True)
            if np.any(own == fold)
        ]

    return Outcome.concatenate([outcome for part in map_parallel(score_fold, _FOLDS) for outcome in part])


def _fit_all(fields: Sequence[MaskedField], initial: Sequence[Networks], schedule: Schedule) -> Networks:
    """Return the mean of `initial`, fitted to all examples. Two replicas are averaged, whatever the thread count."""
    targets = _build_targets([(masked, True) for masked in fields], schedule)
    layers = average_layers([networks.proposal.layers for networks in initial])
    replicas = map_parallel(lambda seed: fine_tune_proposals(layers, targets, schedule, len(_FOLDS) + seed), _FOLDS)
    return adapt_later_stages(average_layers(replicas), targets, schedule)


def _build_targets(selections: Sequence[tuple[MaskedField, np.ndarray | bool]], schedule: Schedule) -> list[Target]:
    def build(selection: tuple[MaskedField, np.ndarray | bool]) -> Target | None:
        masked, is_used = selection
        return build_target(
            masked, np.broadcast_to(is_used, len(masked.boxes)), schedule.replay, schedule.region_replay
        )

    return [target for target in map_parallel(build, selections) if target]
