"""The networks' input planes, as nucseg_core/normalization.pyx computes them."""

import torch
from torch import Tensor
from torch.nn import functional

CELL = 4
TAPS = (1.0, 3.0, 5.0, 6.0, 5.0, 3.0, 1.0)
DEVIATION_FLOOR = 0.005
LIMIT = 4.0


def compress(signal: Tensor) -> Tensor:
    return signal / (0.5 + 0.5 * signal.abs()).sqrt()


def upsample(planes: Tensor, factor: int) -> Tensor:
    return functional.interpolate(planes, scale_factor=factor, mode="bilinear")


def normalize(signal: Tensor, chroma: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The four input planes, the compressed signal, and its local mean absolute deviation."""
    taps = torch.tensor(TAPS)
    kernel = (taps[:, None] * taps)[None, None]

    def smooth(planes: Tensor) -> Tensor:
        return functional.conv2d(functional.avg_pool2d(planes, CELL), kernel, padding=len(TAPS) // 2)

    compressed, weights = compress(signal), smooth(valid) + 1e-6
    centred = compressed - upsample(smooth(compressed * valid) / weights, CELL)
    deviation = upsample(smooth(centred.abs() * valid) / weights, CELL) + DEVIATION_FLOOR
    planes = torch.cat([compressed, 0.7 * centred / deviation, chroma], 1).clamp(-LIMIT, LIMIT)
    return planes * valid, compressed, deviation
