"""Targets and loss of the scale network.

For each cell of 4 x 4 pixels it gives the logits of 15 classes: no nucleus, then bright nuclei in each of 7 size bins,
then dark ones. The first and last bins also hold all smaller and larger nuclei.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fitting.crops import CropSampler
from fitting.inputs import normalize

SIDE, BATCH_SIZE, REPLAY_COUNT = 80, 24, 3
BIN_COUNT = 7
FIRST_BIN, BIN_STEP = 1.5, 0.7  # log2 of the diameter


def draw_batch(sampler: CropSampler, count: int) -> list[Tensor]:
    log_diameters = torch.where(torch.rand(count) < 0.6, 2.2 + 2.8 * torch.rand(count), 0.7 + 6.2 * torch.rand(count))
    crops = sampler.draw(2**log_diameters, SIDE, True)
    valid = crops.valid
    grey = crops.chroma.abs().amax((1, 2, 3), keepdim=True) == 0
    dark = crops.stained ^ (grey & (torch.rand(count, 1, 1, 1) < 0.15 + 0.55 * crops.stained))
    signal = crops.signal * torch.where(dark, -1, 1)
    values = torch.where(valid > 0, signal, torch.nan)[..., ::3, ::3].flatten(1)
    median = values.nanmedian(1, keepdim=True).values.nan_to_num()
    deviations = (values - median).abs()
    spread = torch.maximum(deviations.nanquantile(0.9, 1).nan_to_num(), 1e-3 * deviations.nan_to_num().amax(1)) + 1e-4
    spread = spread * torch.exp(0.5 * torch.randn(count))
    signal = (signal - median.view(-1, 1, 1, 1)) / spread.view(-1, 1, 1, 1) + 0.15 * torch.randn(count, 1, 1, 1)
    planes = normalize(signal, crops.chroma, valid)[0]

    labels = crops.labels
    areas = sampler.areas[crops.entries].gather(1, labels.flatten(1)).view_as(labels)
    own = torch.log2(2 * (areas / torch.pi).sqrt() * crops.zoom.view(-1, 1, 1, 1))
    # Nuclei that the source's border cuts are not small.
    position = (torch.maximum(own, log_diameters.view(-1, 1, 1, 1) - 1.3) - FIRST_BIN) / BIN_STEP
    bins = (1 - (position.clamp(0, BIN_COUNT - 1) - torch.arange(BIN_COUNT).view(-1, 1, 1)).abs()).clamp(min=0)
    bins = functional.avg_pool2d(bins * (labels > 0), 4)
    total = bins.sum(1, keepdim=True)
    present = (2.5 * total).clamp(max=1)
    bins = bins * present / (total + 1e-6)
    return [planes, torch.cat([1 - present, bins * ~dark, bins * dark], 1), functional.avg_pool2d(valid, 4)]


def compute_losses(outputs: Tensor, batch: list[Tensor]) -> Tensor:
    _, targets, valid = batch
    return -(valid * targets * outputs[:, : targets.shape[1]].log_softmax(1)).sum(1).mean()[None]
