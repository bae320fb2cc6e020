"""The convolutional networks, and their export to the layer tables that nucseg runs."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# Rows of kernel size, stride, output channels, and the layer whose output is added after upsampling (or None).
PROPOSAL_LAYERS = [
    (4, 2, 16, None),
    (3, 2, 32, None),
    (3, 1, 32, None),
    (3, 1, 32, None),
    (3, 2, 64, None),
    (3, 1, 64, None),
    (3, 1, 64, None),
    (1, 1, 32, 3),
    (3, 1, 32, None),
    (1, 1, 16, 0),
    (3, 1, 16, None),
    (1, 1, 16, None),
]
SCALE_LAYERS = [
    (6, 4, 32, None),
    (3, 2, 48, None),
    (3, 1, 48, None),
    (3, 2, 64, None),
    (3, 1, 64, None),
    (1, 1, 48, 2),
    (1, 1, 32, 0),
    (1, 1, 16, None),
]
POLAR_LAYERS = [(1, 1, 32, None), *[(3, 1, 32, None)] * 4, (1, 1, 16, None)]


class Layer(nn.Module):
    """A convolution with batch normalisation. A residual or an upsampled skip is added before the ReLU.

    A `circular` one convolves each row by itself, as a ring.
    """

    def __init__(
        self, inputs: int, kernel: int, stride: int, outputs: int, skip: int | None, last: bool, circular: bool
    ) -> None:
        super().__init__()
        self.skip, self.last = skip, last
        self.residual = kernel == 3 and stride == 1 and inputs == outputs and not last
        width = outputs if skip is None else 4 * outputs
        shape, self.wrap = ((1, kernel), kernel // 2) if circular else (kernel, 0)
        self.convolution = nn.Conv2d(inputs, width, shape, stride, 0 if circular else min(kernel - 1, 1), bias=last)
        self.norm = None if last else nn.BatchNorm2d(width, momentum=0.02)
        if self.norm and self.residual:
            nn.init.constant_(self.norm.weight, 0.5)

    def forward(self, outputs: list[Tensor]) -> Tensor:
        values = outputs[-1]
        if self.wrap:
            values = torch.cat([values[..., -self.wrap :], values, values[..., : self.wrap]], 3)
        values = self.convolution(values)
        if self.norm is None:
            return values
        values = self.norm(values)
        if self.skip is not None:
            # Channels are ordered as (row, column, channel) of each 2 x 2 block.
            blocks = values.permute(0, 2, 3, 1).unflatten(3, (2, -1)).transpose(2, 3)
            skipped = outputs[self.skip + 1]
            values = blocks.reshape(skipped.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2) + skipped
        return functional.relu(values + outputs[-1] if self.residual else values)

    @torch.no_grad()
    def fold(self) -> tuple[Tensor, Tensor]:
        """Weights of shape (y, x, input, output) and biases, with the normalisation and the residual folded in."""
        weights = functional.pad(self.convolution.weight, (0, 0, self.wrap, self.wrap)).permute(2, 3, 1, 0)
        if self.norm is None:
            return weights, self.convolution.bias
        gain = self.norm.weight / (self.norm.running_var + self.norm.eps).sqrt()
        weights = weights * gain
        if self.residual:
            weights[1, 1] += torch.eye(len(gain))
        return weights, self.norm.bias - gain * self.norm.running_mean


class Network(nn.Module):
    def __init__(self, table: list[tuple[int, int, int, int | None]], inputs: int = 4, circular: bool = False) -> None:
        super().__init__()
        self.table = table
        widths = [inputs] + [row[2] for row in table]
        self.layers = nn.ModuleList(
            Layer(widths[at], *row, at == len(table) - 1, circular) for at, row in enumerate(table)
        )

    def forward(self, planes: Tensor) -> Tensor:
        outputs = [planes.contiguous(memory_format=torch.channels_last)]
        with torch.autocast("cuda", torch.float16, enabled=planes.is_cuda, cache_enabled=False):
            for layer in self.layers:
                outputs.append(layer(outputs))
        return outputs[-1].float().contiguous()

    def export(self, name: str) -> dict[str, np.ndarray]:
        arrays = {f"{name}_layers": np.array([(row[1], -1 if row[3] is None else row[3]) for row in self.table])}
        for index, layer in enumerate(self.layers):
            weights, biases = (values.detach().cpu().numpy() for values in layer.fold())
            arrays |= {f"{name}_weights_{index}": weights.astype(np.float16), f"{name}_biases_{index}": biases}
        return arrays
