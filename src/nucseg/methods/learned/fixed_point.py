"""Convert a network's float weights to the integers and the layout that the convolution kernel takes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nucseg_core import convolution

_MAX_FRACTION_BITS = 14  # sums of up to 512 then fit in 32 bits
_MAX_INTEGER = 32_767
_WINOGRAD_BITS = 2
_CHANNEL_ORDER = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]  # `narrow_ints` in lanes.pxd restores it


class Layer(NamedTuple):
    """A convolution with `weights` of shape (y, x, input, output), and a ReLU unless it is the last.

    With a `skip` of 0 or more, its outputs are (row, column, channel) of blocks of 2 x 2 pixels, and the output of
    that layer is added to them. A kernel of 1 x 3 is circular: the ends of each row are neighbours.
    """

    weights: np.ndarray
    biases: np.ndarray
    stride: int
    skip: int

    @property
    def channel_count(self) -> int:
        return len(self.biases) // (4 if self.skip >= 0 else 1)

    @property
    def padding(self) -> int:
        """Zero pixels round the input: one if the kernel is wider than the stride."""
        return int(self.weights.shape[1] > self.stride)

    @property
    def is_circular(self) -> bool:
        return self.weights.shape[:2] == (1, 3)

    @property
    def is_winograd(self) -> bool:
        return len(self.weights) == 3 and self.stride == 1 and self.weights.shape[2] % convolution.channel_block == 0


class PackedLayers(NamedTuple):
    """The arguments of `convolution.run_network` that describe the network."""

    table: np.ndarray
    weights: np.ndarray
    biases: np.ndarray
    constants: np.ndarray


def compute_strides(layers: Sequence[Layer]) -> np.ndarray:
    """Return the input pixels per output pixel of each layer."""
    return np.cumprod([0.5 if layer.skip >= 0 else layer.stride for layer in layers]).astype(int)


def quantize_weights(layer: Layer) -> tuple[np.ndarray, int]:
    """Return the weights that the kernel multiplies by, as whole float32 numbers, and their count of fraction bits."""
    extra_bits = _WINOGRAD_BITS * layer.is_winograd
    for bits in range(_MAX_FRACTION_BITS, extra_bits, -1):
        integers = np.rint(np.multiply(layer.weights, 2 ** (bits - extra_bits), dtype=np.float32))
        integers = _transform_weights(integers) if layer.is_winograd else integers
        if integers.min() >= -_MAX_INTEGER and integers.max() <= _MAX_INTEGER:
            return integers, bits
    raise ValueError(f"a weight of {np.abs(layer.weights).max()} does not fit in 16-bit fixed point")


def compute_flat_responses(layers: Sequence[Layer]) -> list[np.ndarray]:
    """Return each layer's activations, as whole numbers, for an input of zeros; upsampling layers give their mean."""
    responses = [np.zeros(layers[0].weights.shape[2])]
    for layer in layers:
        # Whole numbers make the sums exact on every processor.
        integers = np.rint(layer.weights.sum(axis=(0, 1), dtype=float) * 2**_MAX_FRACTION_BITS)
        sums = (responses[-1][:, None] * integers).sum(axis=0) / 2**_MAX_FRACTION_BITS
        sums = (sums + layer.biases * convolution.activation_unit).reshape(-1, layer.channel_count)
        if layer.skip >= 0:
            sums += responses[layer.skip + 1]
        limits = (0, convolution.max_activation) if len(responses) < len(layers) else (-_MAX_INTEGER, _MAX_INTEGER)
        responses.append(np.rint(sums.clip(*limits).mean(axis=0)))
    return responses[1:]


def pack_layers(layers: Sequence[Layer]) -> PackedLayers:
    _validate_layers(layers)
    rows, weights, biases = [], [], []
    constants = [np.tile(response, convolution.mask_stride) for response in compute_flat_responses(layers)]
    offsets = np.zeros(3, int)
    for layer, ring, constant in zip(layers, _count_ring_rows(layers), constants, strict=True):
        integers, bits = quantize_weights(layer)
        if integers.shape[2] % 2:
            integers = np.pad(integers, [(0, 0), (0, 0), (0, 1), (0, 0)])
        # The order is (block, y, x, pair of inputs, output, input).
        blocks = integers.astype(np.int16).reshape(-1, 2, len(layer.biases) // len(_CHANNEL_ORDER), len(_CHANNEL_ORDER))
        weights.append(blocks[..., _CHANNEL_ORDER].transpose(2, 0, 3, 1).ravel())
        # The added half makes the kernel's shift round to nearest.
        sums = np.rint((layer.biases.astype(float) * convolution.activation_unit + 0.5) * 2**bits)
        biases.append(sums.astype(np.int32).reshape(-1, len(_CHANNEL_ORDER))[:, _CHANNEL_ORDER].ravel())
        geometry = (
            layer.weights.shape[1],
            layer.stride,
            layer.padding,
            integers.shape[2],
            layer.channel_count,
            layer.skip,
        )
        rows.append((*geometry, ring, layer.is_winograd, bits, *offsets, layer.is_circular))
        offsets += integers.size, sums.size, constant.size
    return PackedLayers(
        np.array(rows, np.int64),
        _concatenate_aligned(weights),
        np.concatenate(biases),
        np.concatenate(constants).astype(np.int16),
    )


def _validate_layers(layers: Sequence[Layer]) -> None:
    """Raise for layers that would take the kernel outside its buffers."""
    if len(layers) > convolution.max_layer_count:
        raise ValueError(f"a network has at most {convolution.max_layer_count} layers, not {len(layers)}")
    strides = compute_strides(layers)
    for index, layer in enumerate(layers):
        height, size, inputs, outputs = layer.weights.shape
        is_valid = height == size or (layer.is_circular and layer.stride == 1)
        is_valid &= size <= min(layer.stride + 2, convolution.max_kernel_size) and outputs == len(layer.biases)
        is_valid &= layer.channel_count % convolution.channel_block == 0 and 1 <= layer.stride <= min(size, 4)
        is_valid &= index == 0 or inputs == layers[index - 1].channel_count
        if layer.skip >= 0:
            is_valid &= size == 1 and layer.skip < index and strides[layer.skip] == strides[index]
            is_valid = is_valid and layers[layer.skip].channel_count == layer.channel_count
        if not is_valid:
            geometry = f"weights {layer.weights.shape}, stride {layer.stride}, skip {layer.skip}"
            raise ValueError(f"layer {index} is not supported: {geometry}")


def _transform_weights(weights: np.ndarray) -> np.ndarray:
    """Return four times the Winograd transform of 3 x 3 `weights`, which is exact for whole numbers."""
    for _ in range(2):
        first, second, third = weights
        ends = first + third
        weights = np.stack([2 * first, ends + second, ends - second, 2 * third], axis=1)
    return weights


def _count_ring_rows(layers: Sequence[Layer]) -> list[int]:
    """Return how many of its latest rows each layer must keep."""
    strides = compute_strides(layers)
    windows = [len(layer.weights) + layer.is_winograd for layer in layers]
    rings = [window + layer.is_winograd for layer, window in zip(layers, [*windows[1:], 1], strict=True)]
    # A layer that is skipped from keeps its rows until the deeper layers have caught up.
    leads = [max(window - 1 - layer.padding, 0) for layer, window in zip(layers, windows, strict=True)]
    lookahead = np.cumsum(np.multiply(leads, [1, *strides[:-1]]))
    for index, layer in enumerate(layers):
        if layer.skip >= 0:
            rings[layer.skip] += int(lookahead[index] - lookahead[layer.skip]) // strides[layer.skip]
    return rings


def _concatenate_aligned(parts: list[np.ndarray]) -> np.ndarray:
    """Loads that straddle two cache lines take twice as long."""
    size = sum(map(len, parts))
    memory = np.empty(size + 32, np.int16)
    return np.concatenate(parts, out=memory[-memory.ctypes.data % 64 // 2 :][:size])
