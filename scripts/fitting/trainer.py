"""The optimisation step: Muon for the hidden convolutions and Adam for the rest."""

from collections.abc import Callable

import torch
from torch import Tensor

from fitting.networks import Network

_LOSS_SCALE = 1024.0  # keeps float16 gradients from underflowing
_MUON_RATE, _ADAM_RATE, _WEIGHT_DECAY, _MOMENTUM = 0.01, 0.003, 0.03, 0.95


class Trainer:
    """Takes steps on batches of one shape. On a GPU, a step is replayed from a CUDA graph."""

    def __init__(
        self, network: Network, compute_losses: Callable[[Tensor, list[Tensor]], Tensor], batch: list[Tensor]
    ) -> None:
        self.network, self._compute_losses = network.to(memory_format=torch.channels_last), compute_losses
        self._batch = [values.clone() for values in batch]
        self._matrices = [layer.convolution.weight for layer in network.layers[:-1]]
        others = [one for one in network.parameters() if all(one is not matrix for matrix in self._matrices)]
        self._rate, self._adam_rate = torch.tensor(0.0), torch.tensor(0.0)
        on_gpu = self._rate.is_cuda
        self._adam = torch.optim.Adam(others, self._adam_rate, (0.9, 0.99), capturable=on_gpu, fused=on_gpu)
        # Zero padding does not change an orthogonalisation, so all matrices share one batch.
        shapes = [sorted(matrix.flatten(1).shape) for matrix in self._matrices]
        self._gradients = torch.zeros(len(shapes), *map(max, zip(*shapes, strict=True)))
        self._momentum = torch.zeros_like(self._gradients)
        self._graph = None
        self.losses = torch.zeros_like(compute_losses(network(batch[0]), batch)).detach()
        if on_gpu:
            self._stream = torch.cuda.Stream()
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                for _ in range(3):
                    self._compute_step()
            torch.cuda.synchronize()
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=self._stream):
                self._compute_step()

    def set_progress(self, progress: float) -> None:
        """Set the learning rates for `progress` from 0 to 1: a short warm-up, a plateau, then a linear decay."""
        factor = min(0.05 + progress / 0.01, 1, max(1 - progress, 0) / 0.8)
        self._rate.fill_(_MUON_RATE * factor)
        self._adam_rate.fill_(_ADAM_RATE * factor)

    def run_step(self, batch: list[Tensor]) -> None:
        torch._foreach_copy_(self._batch, batch)
        self._graph.replay() if self._graph else self._compute_step()

    def _compute_step(self) -> None:
        self.network.zero_grad()
        losses = self._compute_losses(self.network(self._batch[0]), self._batch)
        (_LOSS_SCALE * losses.sum()).backward()
        with torch.no_grad():
            self.losses.lerp_(losses.nan_to_num(), 0.01)
            for parameter in self._adam.param_groups[0]["params"]:
                parameter.grad.nan_to_num_(0, 0, 0)
            self._adam.step()
            for padded, matrix in zip(self._gradients, self._matrices, strict=True):
                wide = _view_wide(matrix.grad)
                padded[: wide.shape[0], : wide.shape[1]] = wide
            self._momentum.lerp_(self._gradients.nan_to_num_(0, 0, 0), 1 - _MOMENTUM)
            updates = self._rate * _orthogonalize(self._gradients.lerp(self._momentum, _MOMENTUM))
            torch._foreach_mul_(self._matrices, 1 - _WEIGHT_DECAY * self._rate)
            for update, matrix in zip(updates, self._matrices, strict=True):
                wide = _view_wide(matrix)
                wide -= update[: wide.shape[0], : wide.shape[1]]


def _view_wide(weights: Tensor) -> Tensor:
    """Channels-last convolution weights as a matrix with no more rows than columns."""
    matrix = weights.permute(0, 2, 3, 1).view(len(weights), -1)
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz iterations, with the coefficients of Jordan et al.'s Muon."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445
        )
    return matrices
