"""Targets and loss of the proposal network.

For each block of 2 x 2 working pixels, its 16 outputs are: four foreground logits; four offsets to the centroid along
y, and four along x; the gain of full-resolution detail; the log error of the offsets; the log radius; a contact logit.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fitting.crops import CropSampler
from fitting.inputs import compress, normalize, upsample

SIDE, BATCH_SIZE, REPLAY_COUNT = 88, 16, 6
WORKING_DIAMETER = 15.0
OFFSET_UNIT = 4.0


def draw_inputs(sampler: CropSampler, count: int) -> list[Tensor]:
    """The results of `normalize`, then the signal, the labels and the valid pixels at twice their resolution."""
    spread = torch.where(torch.rand(count) < 0.15, 0.42, 0.2)
    crops = sampler.draw(WORKING_DIAMETER * torch.exp(spread * torch.randn(count).clamp(-2.2, 2.2)), SIDE, False)
    # The estimates of background and contrast have errors too.
    signal = (crops.signal + 0.1 * torch.randn(count, 1, 1, 1)) * torch.exp(0.35 * torch.randn(count, 1, 1, 1))
    inputs = normalize(functional.avg_pool2d(signal, 2), crops.chroma, crops.valid[..., ::2, ::2])
    return [*inputs, signal, crops.labels, crops.valid]


def draw_batch(sampler: CropSampler, count: int) -> list[Tensor]:
    planes, compressed, deviation, signal, labels, valid = draw_inputs(sampler, count)
    detail = compress(signal) - upsample(compressed, 2)
    foreground = (labels > 0).float()
    labels = functional.max_pool2d(labels.float(), 2).long()
    coverage = functional.avg_pool2d(foreground, 2)
    points = torch.stack(torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")).float()
    moments = torch.cat([coverage, coverage * points], 1).flatten(2)
    indices = labels.flatten(2).expand(-1, 3, -1)
    # Background pixels add zeros, which are spread over all bins to avoid contention.
    bins = torch.where(indices > 0, indices, torch.arange(SIDE * SIDE) % sampler.max_label)
    sums = torch.zeros(count, 3, sampler.max_label + 1).scatter_add_(2, bins, moments)
    area, centroid = sums.gather(2, indices).view(count, 3, SIDE, SIDE).clamp(min=1e-3).split([1, 2], 1)
    radius = (area / torch.pi).sqrt().clamp(min=2.5)
    offsets = (centroid / area - points) * (labels > 0)
    lowest = -functional.max_pool2d(-torch.where(labels > 0, labels, 1 << 20).float(), 3, 1, 1)
    contact = functional.avg_pool2d((functional.max_pool2d(labels.float(), 3, 1, 1) > lowest).float(), 2)
    return [planes, detail, deviation, foreground, valid, coverage, offsets, radius, contact]


def compute_losses(outputs: Tensor, batch: list[Tensor]) -> Tensor:
    _, detail, deviation, foreground, valid, coverage, offsets, radius, contact = batch
    logit, predicted = functional.pixel_shuffle(outputs[:, :12], 2).split([1, 2], 1)
    gain, log_error, log_radius, contact_logit = outputs[:, 12:].split(1, 1)
    working_valid = valid[..., ::2, ::2]
    # The loss at twice the working resolution is costly, and a part of the batch is enough for it.
    part = slice(len(outputs) // 4)
    gain = functional.interpolate(gain[part], scale_factor=2) / deviation[part]
    refined = upsample(logit[part], 2) + (upsample(gain, 2) * detail[part]).clamp(-6, 6)

    def compute_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, targets, weights)

    # Every nucleus should count alike, whatever its size.
    weights = coverage * (WORKING_DIAMETER / 2 / radius) ** 1.3
    error = (((OFFSET_UNIT * predicted - offsets) ** 2).sum(1, keepdim=True) + 0.01).sqrt() / radius
    block_weights = functional.avg_pool2d(weights, 2)
    block_error, block_radius = (
        functional.avg_pool2d(weights * values.log(), 2) / (block_weights + 1e-6)
        for values in (error.detach(), radius / 7.5)
    )
    return torch.stack(
        [
            0.5 * compute_entropy(refined, foreground[part], valid[part]),
            compute_entropy(logit, coverage, working_valid * (1 + 0.3 * weights)),
            1.5 * (weights * torch.log1p(2 * error)).mean(),
            0.1 * (block_weights * (log_error - 2 - block_error).abs()).mean(),
            0.3 * (block_weights * (log_radius - block_radius).abs()).mean(),
            0.3 * compute_entropy(contact_logit, contact, working_valid[..., ::2, ::2]),
        ]
    )
