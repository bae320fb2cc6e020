"""Fit a small perceptron, and export it as a network of 1 x 1 layers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn


def fit_perceptron(
    name: str,
    features: np.ndarray,
    targets: list[np.ndarray],
    compute_loss: Callable[..., Tensor],
    batch_size: int,
    step_count: int = 4000,
    widths: tuple[int, ...] = (48, 32, 16),
) -> dict[str, np.ndarray]:
    """Minimise ``compute_loss(outputs, *targets)``. Examples are on the first axis, and features on the last."""
    inputs, *columns = (torch.tensor(values, dtype=torch.float32) for values in (features, *targets))
    mean, spread = inputs.flatten(0, -2).mean(0), inputs.flatten(0, -2).std(0) + 1e-3
    inputs = (inputs - mean) / spread
    layers = [nn.Linear(*sizes) for sizes in zip((len(mean), *widths), widths, strict=False)]
    perceptron = nn.Sequential(*[module for layer in layers for module in (nn.ReLU(), layer)][1:])
    optimizer = torch.optim.AdamW(perceptron.parameters(), weight_decay=0.4, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=step_count, pct_start=0.1)
    test_count = len(inputs) // 20
    for _ in range(step_count):
        rows = torch.randint(test_count, len(inputs), (batch_size,))
        batch = inputs[rows]
        optimizer.zero_grad()
        compute_loss(
            perceptron(batch + 0.05 * torch.randn_like(batch)), *(column[rows] for column in columns)
        ).backward()
        optimizer.step()
        schedule.step()
    arrays = {f"{name}_layers": np.array([(1, -1)] * len(layers))}
    with torch.no_grad():
        for part, rows in (("fitting", slice(test_count, None)), ("test", slice(test_count))):
            loss = compute_loss(perceptron(inputs[rows]), *(column[rows] for column in columns))
            print(f"{name}: loss {loss:.4f} on {len(inputs[rows])} {part} examples")
        layers[0].weight /= spread
        layers[0].bias -= layers[0].weight @ mean
        for index, layer in enumerate(layers):
            arrays[f"{name}_weights_{index}"] = layer.weight.T[None, None].cpu().numpy()
            arrays[f"{name}_biases_{index}"] = layer.bias.cpu().numpy()
    return arrays
