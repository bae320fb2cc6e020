"""Fit the second stage, on the regions that the first is unsure of."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fitting import networks
from fitting.corpus import Entry
from fitting.proposals import draw_proposals
from fitting.trainer import Trainer
from nucseg.methods.learned.network import Network
from nucseg.methods.learned.polar import LOGIT_GAIN, OWN_LOGITS, RAYS
from nucseg.methods.learned.select import merge_regions
from nucseg.training.polar import collect_polar_rows
from nucseg_core import polar

_BATCH_SIZE = 192
_MAX_REGIONS = 48  # of one image, so that crowded images do not dominate


def collect_examples(
    parameters: dict[str, np.ndarray], entries: list[Entry], weights: np.ndarray, image_count: int, seed: int
) -> list[np.ndarray]:
    """The patches, masks, cell areas and summary of `PolarRows`."""
    rng, examples = np.random.default_rng(seed), []
    merger, scorer = (Network.from_arrays(parameters, name) for name in ("merge", "score"))
    for sample in draw_proposals(parameters, entries, weights, image_count, seed):
        rows = collect_polar_rows(sample, merge_regions(sample.regions, sample.population, merger), scorer)
        indices = rng.permutation(len(rows.patches))[:_MAX_REGIONS]
        on_rays = (
            values[indices].astype(np.float16) for values in (rows.patches[:, RAYS], rows.masks, rows.cell_areas)
        )
        examples.append((*on_rays, rows.summary[indices]))
    return [np.concatenate(part) for part in zip(*examples, strict=True)]


def fit_polar_network(examples: list[np.ndarray], step_count: int) -> dict[str, np.ndarray]:
    """Return the arrays of the network "polar"."""
    tensors, test_count = [torch.as_tensor(values) for values in examples], len(examples[0]) // 30

    def get_batch(rows: Tensor, is_mirrored: bool = False) -> list[Tensor]:
        *on_rays, summary = (values[rows].float() for values in tensors)
        patches, *others = (values.flip(1) if is_mirrored else values for values in on_rays)
        return [patches[None].permute(0, 3, 1, 2), *others, summary]

    network = networks.Network(networks.POLAR_LAYERS, polar.input_count, circular=True)
    trainer = Trainer(network, _compute_losses, get_batch(torch.arange(_BATCH_SIZE)))
    for step in range(step_count):
        trainer.set_progress(step / step_count)
        trainer.run_step(get_batch(torch.randint(test_count, len(tensors[0]), (_BATCH_SIZE,)), step % 2 == 1))
    with torch.no_grad():
        batch = get_batch(torch.arange(test_count))
        losses = _compute_losses(network.eval()(batch[0]), batch)
    print(f"polar: losses {trainer.losses.cpu().numpy()} in fitting, {losses.cpu().numpy()} on {test_count} examples")
    return network.export("polar")


def _compute_losses(outputs: Tensor, batch: list[Tensor]) -> Tensor:
    patches, targets, areas, summary = batch
    log_odds, true_areas, _, has_outline = summary.T
    outputs = outputs[0].permute(1, 2, 0)
    logits = outputs[..., : polar.radius_count] + LOGIT_GAIN * patches[0, OWN_LOGITS].permute(1, 2, 0)
    weights = (areas > 0) * (torch.arange(polar.radius_count) + 0.5)
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")
    drawn = areas * torch.sigmoid(4 * logits.detach() + 1)
    iou = (drawn * targets).sum((1, 2)) / ((drawn * (1 - targets)).sum((1, 2)) + true_areas)
    log_odds = log_odds + outputs[..., polar.radius_count].mean(1)
    return torch.stack(
        [
            0.5 * (entropy.mean((1, 2)) * has_outline).mean(),
            0.5 * functional.binary_cross_entropy_with_logits(log_odds, torch.sigmoid(30 * (iou - 0.48))),
        ]
    )
