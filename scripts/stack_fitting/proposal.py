"""Fit the 3D proposal network.

For each block of 2 x 2 x 2 working voxels, its 32 outputs are eight foreground logits, and eight offsets to the
centroid along each of z, y and x.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nucseg.methods.learned.stacks.grid import LATTICE
from stack_fitting.corpus import Example

# Rows of kernel shape, stride, output channels, and the layer whose output is added after upsampling (or -1).
LAYERS = [
    ((4, 4, 4), 2, 32, -1),
    ((1, 3, 3), 1, 32, -1),
    ((2, 2, 2), 2, 48, -1),
    ((3, 3, 3), 1, 48, -1),
    ((3, 3, 3), 1, 48, -1),
    ((1, 1, 1), 1, 32, 1),
    ((3, 1, 1), 1, 32, -1),
    ((1, 3, 3), 1, 32, -1),
    ((1, 1, 1), 1, 32, -1),
]
# Of the input and of each layer's output, on export: the fixed-point kernel saturates at 32.
_ACTIVATION_SCALES = (1, *[0.5] * 7, 0.125, 1)
_OFFSET_UNIT = 4.0
_TYPICAL_RADIUS = 4.0
_BATCH_CELLS = 18  # the summed depth of a batch, in units of LATTICE
_MATRIX_RATE, _OTHER_RATE, _MOMENTUM, _WEIGHT_DECAY = 0.02, 4e-3, 0.92, 0.02


class ProposalNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers, width = nn.ModuleList(), 2
        for kernel, stride, outputs, skip in LAYERS:
            padding = [int(size > 2) for size in kernel]
            self.layers.append(nn.Conv3d(width, outputs * (8 if skip >= 0 else 1), kernel, stride, padding))
            nn.init.zeros_(self.layers[-1].bias)
            width = outputs
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, inputs: Tensor) -> Tensor:
        """From (N, Z, Y, X, 2) to (N, 4, Z, Y, X)."""
        outputs = [inputs]
        for layer, (*_, skip) in zip(self.layers, LAYERS, strict=True):
            values = _convolve(layer, outputs[-1])
            if skip >= 0:
                values = values.unflatten(4, (2, 2, -1)).permute(0, 1, 4, 2, 5, 3, 6).reshape(outputs[skip + 1].shape)
                values = values + outputs[skip + 1]
            elif _is_residual(layer):
                values = values + outputs[-1]
            outputs.append(values if layer is self.layers[-1] else values.relu())
        voxels = outputs[-1].unflatten(4, (4, 2, 2, 2)).permute(0, 4, 1, 5, 2, 6, 3, 7)
        return voxels.reshape(len(inputs), 4, *inputs.shape[1:4])

    def export(self) -> dict[str, np.ndarray]:
        """Return weights of shape (z, y, x, input, output) with the residuals folded in, and the biases."""
        arrays = {"proposal_layers": np.array([(stride, skip) for _, stride, _, skip in LAYERS])}
        for index, layer in enumerate(self.layers):
            weights = layer.weight.detach().permute(2, 3, 4, 1, 0).numpy().copy()
            input_scale, scale = _ACTIVATION_SCALES[index : index + 2]
            if _is_residual(layer):
                weights[*(size // 2 for size in layer.kernel_size)] += np.eye(layer.out_channels)
            arrays[f"proposal_weights_{index}"] = (weights * scale / input_scale).astype(np.float16)
            arrays[f"proposal_biases_{index}"] = scale * layer.bias.detach().numpy()
        return arrays


def _convolve(layer: nn.Conv3d, values: Tensor) -> Tensor:
    """Apply `layer` to (N, Z, Y, X, C) `values`. On one CPU thread, Conv3d is slow for kernels that are 1 wide."""
    if layer.kernel_size == (1, 1, 1):
        return functional.linear(values, layer.weight.flatten(1), layer.bias)
    if layer.kernel_size == (3, 1, 1):
        planes = functional.conv2d(values.flatten(2, 3).movedim(3, 1), layer.weight[..., 0], layer.bias, padding=(1, 0))
        return planes.movedim(1, 3).unflatten(2, values.shape[2:4])
    return layer(values.movedim(4, 1)).movedim(1, 4)


def _is_residual(layer: nn.Conv3d) -> bool:
    return 3 in layer.kernel_size


def _reflect_example(example: Example, rng: np.random.Generator) -> Example:
    """Return a random reflection, whose inputs are padded as the network needs."""
    axes, order = tuple(np.flatnonzero(rng.random(3) < 0.5)), rng.integers(1, 3)
    inputs, labels, coverage = (np.flip(array, axes).swapaxes(1, order) for array in example)
    return Example(np.pad(inputs, [(0, -size % LATTICE) for size in labels.shape] + [(0, 0)]), labels, coverage)


def _compute_losses(outputs: Tensor, example: Example) -> Tensor:
    """Return the losses of the foreground and of the offsets."""
    _, labels, coverage = example
    outputs = outputs[:, : len(labels)].flatten(1)
    indices, coverage = np.flatnonzero(labels), coverage.ravel() / np.float32(8)
    owners, points = labels.ravel()[indices], np.array(np.unravel_index(indices, labels.shape))
    volumes = np.bincount(owners, coverage[indices])[owners]
    offsets = np.array([np.bincount(owners, coverage[indices] * axis)[owners] for axis in points]) / volumes - points
    radii = np.maximum(np.cbrt(volumes * 3 / (4 * np.pi)), 2.2)
    # Every nucleus should count alike, whatever its size, and a sparse volume should count at all.
    weights = coverage[indices] * (_TYPICAL_RADIUS / radii) ** 1.8 * (coverage.mean() / 0.25 + 0.05) ** -0.4
    voxel_weights = np.ones_like(coverage)
    voxel_weights[indices] += 0.25 * weights
    coverage, voxel_weights, offsets, radii, weights = (
        torch.tensor(array, dtype=torch.float32) for array in (coverage, voxel_weights, offsets, radii, weights)
    )
    predicted = _OFFSET_UNIT * outputs[1:].index_select(1, torch.from_numpy(indices))
    errors = (((predicted - offsets) ** 2).sum(0) + 0.01).sqrt() / radii
    entropy = functional.binary_cross_entropy_with_logits(outputs[0], coverage, voxel_weights)
    return torch.stack([entropy, 1.5 * (weights * torch.log1p(2 * errors)).sum() / len(coverage)])


def fit_proposal_network(
    examples: list[Example], step_count: int, seed: int, report: Callable[[int, ProposalNetwork, Tensor], None]
) -> ProposalNetwork:
    """Fit with orthogonalised momentum (Muon) for the hidden layers, and Adam for the rest."""
    torch.manual_seed(seed)
    network, rng = ProposalNetwork(), np.random.default_rng(seed)
    matrices = [layer.weight for layer in network.layers[1:-1]]
    momenta = [torch.zeros_like(matrix) for matrix in matrices]
    others = [network.layers[0].weight, network.layers[-1].weight, *(layer.bias for layer in network.layers)]
    optimizer, mean_losses = torch.optim.Adam(others, betas=(0.9, 0.98)), torch.zeros(2)
    cell_counts = np.array([-(-len(example.labels) // LATTICE) for example in examples])
    for step in range(1, step_count + 1):
        rate = min(step / 40, 1, 0.01 + 1.4 * (1 - step / step_count))
        network.zero_grad()
        group = np.flatnonzero(cell_counts == rng.choice(cell_counts))
        indices = rng.choice(group, np.clip(_BATCH_CELLS // cell_counts[group[0]], 2, 6))
        batch = [_reflect_example(examples[index], rng) for index in indices]
        outputs = network(torch.from_numpy(np.array([example.inputs for example in batch])).float())
        losses = torch.stack(list(map(_compute_losses, outputs, batch, strict=True))).mean(0)
        losses.sum().backward()
        mean_losses.lerp_(losses.detach(), max(1 / step, 0.005))
        nn.utils.clip_grad_norm_(network.parameters(), 1.5)
        optimizer.param_groups[0]["lr"] = rate * _OTHER_RATE
        optimizer.step()
        with torch.no_grad():
            for matrix, momentum in zip(matrices, momenta, strict=True):
                momentum.lerp_(matrix.grad, 1 - _MOMENTUM)
                update = _orthogonalize(matrix.grad.lerp(momentum, _MOMENTUM).flatten(1)).view(matrix.shape)
                matrix.sub_(update + _WEIGHT_DECAY * matrix, alpha=rate * _MATRIX_RATE)
        report(step, network, mean_losses)
    return network


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Move all singular values towards 1, by Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-9)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
