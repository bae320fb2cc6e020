"""Adapt the second stage, which scores and outlines doubtful regions again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nucseg.methods.learned.network import Layer, Network
from nucseg.methods.learned.polar import LOGIT_GAIN, OWN_LOGITS, RAYS, compute_frames, sample_patches, select_doubtful
from nucseg.methods.learned.regions import Regions
from nucseg.methods.learned.score import score_regions
from nucseg.ops.statistics import compute_sigmoid
from nucseg.training.backpropagation import ForwardPass, minimize_loss
from nucseg.training.perceptrons import RegionSample
from nucseg_core import polar

_BATCH_SIZE = 32
_MAX_REGIONS = 400  # of one sample
_MIN_IOU = 0.2  # below it, a region has no true outline
_OWN = np.s_[:, RAYS, polar.own_index : polar.own_index + polar.radius_count]
_RATE, _DECAY = 0.01, 0.02


class PolarRows(NamedTuple):
    """Doubtful regions.

    Attributes
    ----------
    patches : ndarray
        The network's input.
    masks : ndarray, shape (n, rays, radii)
        The best matching object of the reference.
    cell_areas : ndarray, shape (n, rays, radii)
        In working pixels; 0 outside the image.
    summary : ndarray, shape (n, 4)
        The first stage's log odds; the object's area, and its probability; and whether the region has an outline.
    weights : ndarray, shape (n,)
    """

    patches: np.ndarray
    masks: np.ndarray
    cell_areas: np.ndarray
    summary: np.ndarray
    weights: np.ndarray


def collect_polar_rows(sample: RegionSample, regions: Regions, score: Network) -> PolarRows:
    """Return the rows of the merged `regions` of `sample`."""
    confidence = score_regions(regions, sample.population, score)
    matches, iou, weights = sample.match_regions(regions)
    indices = select_doubtful(regions, confidence)
    indices = np.sort(indices[np.argsort(-weights[indices], kind="stable")[:_MAX_REGIONS]])
    frames, reference = compute_frames(regions, indices), sample.reference
    matches, iou, weights = matches[indices] * (iou[indices] > 0), iou[indices], weights[indices]
    labels, zeros = np.ascontiguousarray(reference.labels, np.int32), np.zeros(len(reference.weights), np.float32)
    patches = sample_patches(sample.proposals, regions.to_labels(), confidence, indices, frames)
    masks = sample_patches(sample.proposals, labels, zeros, matches, frames)[_OWN] * (matches > 0)[:, None, None]
    is_inside = sample_patches(sample.proposals, 0 * labels, zeros, 0 * matches, frames)[_OWN] > 0.5
    unit_areas = (frames[:, 2] * frames[:, 4] - frames[:, 3] ** 2) * polar.radius_step**2 * 2 * np.pi / polar.ray_count
    cell_areas = is_inside * unit_areas[:, None, None] * (np.arange(polar.radius_count) + 0.5)
    probabilities = reference.probabilities[matches]
    log_odds = np.log(confidence[indices] / (1 - confidence[indices]))
    summary = np.column_stack(
        [log_odds, sample.reference_areas[matches], probabilities, (iou > _MIN_IOU) & (probabilities > 0)]
    )
    return PolarRows(patches, masks, cell_areas.astype(np.float32), summary.astype(np.float32), weights)


def adapt_polar_network(network: Network, parts: Sequence[PolarRows], step_count: int) -> Network:
    if not sum(part.weights.sum() for part in parts):
        return network
    rows = PolarRows(*map(np.concatenate, zip(*parts, strict=True)))
    batches = np.random.default_rng(0).choice(
        len(rows.weights), (step_count, _BATCH_SIZE), p=rows.weights / rows.weights.sum()
    )

    def run_batch(layers: Sequence[Layer], step: int) -> tuple[ForwardPass, np.ndarray]:
        patches, masks, cell_areas, summary = (column[batches[step]] for column in rows[:4])
        if step % 2:
            patches, masks, cell_areas = patches[:, ::-1], masks[:, ::-1], cell_areas[:, ::-1]
        log_odds, true_areas, probabilities, has_outline = summary.T
        forward = ForwardPass(layers, np.ascontiguousarray(patches)[None])
        outputs, gradient = forward.outputs[0, :, RAYS], np.zeros_like(forward.outputs)
        logits = outputs[..., : polar.radius_count] + LOGIT_GAIN * patches[:, RAYS, OWN_LOGITS]
        weights = cell_areas * (has_outline / (cell_areas.sum(axis=(1, 2)) + 1e-6))[:, None, None]
        gradient[0, :, RAYS, : polar.radius_count] = (
            polar.radius_count / 2 * weights * (compute_sigmoid(logits) - masks)
        )
        drawn = cell_areas * compute_sigmoid(4 * logits + 1)
        iou = (drawn * masks).sum(axis=(1, 2)) / ((drawn * (1 - masks)).sum(axis=(1, 2)) + true_areas + 1e-6)
        errors = compute_sigmoid(log_odds + outputs[..., polar.radius_count].mean(axis=1))
        errors -= probabilities * compute_sigmoid(30 * (iou - 0.48))
        gradient[0, :, RAYS, polar.radius_count] = errors[:, None] / polar.ray_count
        return forward, gradient

    # Only the middle row of a 3 x 3 kernel has weights.
    initial = [layer._replace(weights=layer.weights[len(layer.weights) // 2][None]) for layer in network.layers]
    layers = minimize_loss(initial, run_batch, step_count, _RATE, _DECAY)
    paddings = [[(layer.weights.shape[1] // 2,) * 2, (0, 0), (0, 0), (0, 0)] for layer in layers]
    return Network(
        [layer._replace(weights=np.pad(layer.weights, pad)) for layer, pad in zip(layers, paddings, strict=True)]
    )
