"""The gradients of a network's layers, by matrix products on a batch of small crops, and the Adam optimizer."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nucseg.methods.learned.network import Layer

_MOMENT_DECAYS = 0.8, 0.98
_WARMUP_STEPS = 5
_BIAS_SCALE = 0.4


class ForwardPass:
    """The activations of `layers` for (N, Y, X, C) `inputs`. The `outputs` are those that `Network.run` gives."""

    def __init__(self, layers: Sequence[Layer], inputs: np.ndarray) -> None:
        self._layers = layers
        self._patches: list[np.ndarray] = []
        self._activations = [inputs]
        for index, (weights, biases, stride, skip) in enumerate(layers):
            patches = _extract_patches(self._activations[-1], weights.shape[:2], stride)
            self._patches.append(patches.reshape(-1, patches.shape[-1]))
            values = (self._patches[-1] @ weights.reshape(-1, len(biases))).reshape(*patches.shape[:3], -1)
            values += biases
            if skip >= 0:
                values = unfold_blocks(values)
                values += self._activations[skip + 1]
            self._activations.append(np.maximum(values, 0, out=values) if index + 1 < len(layers) else values)
        self.outputs = self._activations[-1]

    def compute_input_means(self) -> list[np.ndarray]:
        """Return the mean of each channel of each layer's input."""
        return [values.reshape(-1, values.shape[-1]).mean(axis=0) for values in self._activations[:-1]]

    def compute_gradients(self, gradient: np.ndarray) -> list[np.ndarray]:
        """Return the gradients of each layer's weights and biases in turn, given the `gradient` of the outputs."""
        gradients: list[np.ndarray] = []
        skipped: dict[int, np.ndarray] = {}
        for index, (weights, biases, stride, skip) in reversed(list(enumerate(self._layers))):
            if index in skipped:
                gradient += skipped[index]
            if index + 1 < len(self._layers):
                gradient *= self._activations[index + 1] > 0
            if skip >= 0:
                skipped[skip] = gradient + skipped[skip] if skip in skipped else gradient
                gradient = fold_blocks(gradient)
            rows = gradient.reshape(-1, len(biases))
            gradients += [np.ones(len(rows), rows.dtype) @ rows, (self._patches[index].T @ rows).reshape(weights.shape)]
            if index:
                gradient = _transpose_convolution(gradient, weights, stride)
        return gradients[::-1]


def minimize_loss(
    layers: Sequence[Layer],
    run_batch: Callable[[Sequence[Layer], int], tuple[ForwardPass, np.ndarray]],
    step_count: int,
    rate: float,
    decay: float = 0.0,
) -> list[Layer]:
    """Return a copy of `layers` after `step_count` steps of Adam, with a `rate` that falls to 0.

    ``run_batch(layers, step)`` returns a forward pass and the gradient of its outputs. The `rate` is relative to each
    channel's weights. Each step also takes back the fraction `decay` of the distance from `layers`.
    """
    priors, layers = layers, list(layers)
    scales = [np.abs(layer.weights).mean(axis=(0, 1, 2)) for layer in layers]
    moments = [[np.zeros((2, *array.shape), np.float32) for array in layer[:2]] for layer in layers]
    for step in range(step_count):
        forward, output_gradient = run_batch(layers, step)
        gradients = forward.compute_gradients(output_gradient)
        if not step:
            centres = [means[:, None] for means in forward.compute_input_means()]
        schedule = min((step + 1) / _WARMUP_STEPS, math.cos(math.pi / 2 * step / step_count))
        for index, (layer, prior, centre) in enumerate(zip(layers, priors, centres, strict=True)):
            # As under batch normalization, the weights act on centred inputs, so that they do not all shift the mean.
            weight_gradient, bias_gradient = gradients[2 * index : 2 * index + 2]
            weight_step = _update_moments(moments[index][0], weight_gradient - centre * bias_gradient, step)
            weight_step *= rate * schedule * scales[index]
            bias_step = _BIAS_SCALE * rate * schedule * _update_moments(moments[index][1], bias_gradient, step)
            bias_step -= (weight_step.sum(axis=(0, 1)) * centre).sum(axis=0)
            if decay:
                weight_step += decay * schedule * (layer.weights - prior.weights)
                bias_step += decay * schedule * (layer.biases - prior.biases)
            layers[index] = layer._replace(weights=layer.weights - weight_step, biases=layer.biases - bias_step)
    return layers


def _update_moments(moments: np.ndarray, gradient: np.ndarray, step: int) -> np.ndarray:
    """Add `gradient` to the running sums of its values and squares, and return Adam's direction."""
    (mean, square), (first, second) = moments, _MOMENT_DECAYS
    mean *= first
    mean += gradient
    square *= second
    square += gradient * gradient
    deviation = np.sqrt(square)
    # A weight that the examples barely affect must not move as far as the others.
    deviation += 0.1 * deviation.sum() / deviation.size + 1e-12
    deviation *= (1 - first ** (step + 1)) / (1 - first) * math.sqrt((1 - second) / (1 - second ** (step + 1)))
    return np.divide(mean, deviation, out=deviation)


def average_layers(networks: Sequence[Sequence[Layer]], weights: Sequence[float] | None = None) -> list[Layer]:
    """Return the weighted mean of networks that were adapted from one network."""
    return [
        layers[0]._replace(
            weights=np.average([layer.weights for layer in layers], 0, weights).astype(np.float32),
            biases=np.average([layer.biases for layer in layers], 0, weights).astype(np.float32),
        )
        for layers in zip(*networks, strict=True)
    ]


def unfold_blocks(values: np.ndarray) -> np.ndarray:
    """Return (N, 2Y, 2X, C) pixels for (N, Y, X, 4C) blocks with channels in (row, column, channel) order."""
    count, height, width, _ = values.shape
    return values.reshape(count, height, width, 2, -1).swapaxes(2, 3).reshape(count, 2 * height, 2 * width, -1)


def fold_blocks(values: np.ndarray) -> np.ndarray:
    """The inverse of `unfold_blocks`."""
    count, height, width, _ = values.shape
    return (
        values.reshape(count, height // 2, 2, width // 2, -1).swapaxes(2, 3).reshape(count, height // 2, width // 2, -1)
    )


def _extract_patches(values: np.ndarray, kernel: tuple[int, ...], stride: int) -> np.ndarray:
    """Return the (N, Y / stride, X / stride, k) inputs of a convolution, padded by one pixel if its windows overlap."""
    if kernel == (1, 1):
        return values[:, ::stride, ::stride]
    count, height, width, channels = values.shape
    top, left = (int(size > stride) for size in kernel)
    padded = np.zeros((count, height + 2 * top, width + 2 * left, channels), values.dtype)
    padded[:, top : top + height, left : left + width] = values
    crop, row, pixel, channel = padded.strides
    shape = count, height // stride, width // stride
    strides = crop, stride * row, stride * pixel, row, channel
    return as_strided(padded, (*shape, kernel[0], kernel[1] * channels), strides).reshape(*shape, -1)


def _transpose_convolution(gradient: np.ndarray, weights: np.ndarray, stride: int) -> np.ndarray:
    """Return the gradient of a convolution's input."""
    kernel, (input_count, output_count) = weights.shape[:2], weights.shape[2:]
    count, height, width, _ = gradient.shape
    if stride == 1:
        flipped = weights[::-1, ::-1].swapaxes(2, 3).reshape(-1, input_count)
        patches = _extract_patches(gradient, kernel, 1).reshape(-1, len(flipped))
        return (patches @ flipped).reshape(count, height, width, -1)
    taps = gradient.reshape(-1, output_count) @ weights.swapaxes(2, 3)
    padded = np.zeros((count, stride * height + 2, stride * width + 2, input_count), gradient.dtype)
    for y, x in np.ndindex(kernel):
        target = padded[:, y : y + stride * height : stride, x : x + stride * width : stride]
        target += taps[y, x].reshape(target.shape)
    top, left = (int(size > stride) for size in kernel)
    return padded[:, top : top + stride * height, left : left + stride * width].copy()
