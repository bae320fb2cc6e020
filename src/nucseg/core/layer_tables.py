"""Validate the networks of a model file, because the convolution kernel checks no bounds."""

from collections.abc import Mapping

import numpy as np

_MAX_LAYERS, _MAX_CHANNELS = 32, 1024
_CHANNEL_BLOCK = 16
# For each network: the kernel size and stride of its layers, the largest total stride, and that of its output.
_LIMITS = {
    "proposal": ({(1, 1), (3, 1), (3, 2), (2, 2), (4, 2)}, 8, 2),
    "merge": ({(1, 1)}, 1, 1),
    "score": ({(1, 1)}, 1, 1),
    "polar": ({(1, 1), (3, 1)}, 1, 1),
}


def validate_networks(arrays: Mapping[str, np.ndarray]) -> None:
    """Raise `ValueError`, `LookupError` or `TypeError` unless `arrays` hold networks whose layers fit each other."""
    for name, (kernels, max_stride, output_stride) in _LIMITS.items():
        table = arrays[f"{name}_layers"]
        if table.dtype != np.int32 or table.shape[1:] != (2,) or not 0 < len(table) <= _MAX_LAYERS:
            raise ValueError(f"its {name} network has no valid table of layers")
        outputs: list[tuple[float, float]] = []
        scale, channels = 1.0, arrays[f"{name}_weights_0"].shape[2]
        for index, (stride, skip) in enumerate(table.tolist()):
            weights, biases = arrays[f"{name}_weights_{index}"], arrays[f"{name}_biases_{index}"]
            size = len(weights)
            is_valid = (size, stride) in kernels and weights.shape == (size, size, channels, *biases.shape)
            is_valid &= weights.dtype == biases.dtype == np.float32 and biases.ndim == 1
            scale, channels = (scale * stride, len(biases)) if skip < 0 else (scale / 2, len(biases) / 4)
            is_valid &= skip == -1 or (size == 1 and 0 <= skip < index and outputs[skip] == (scale, channels))
            if not (is_valid and scale <= max_stride and 0 < channels <= _MAX_CHANNELS) or channels % _CHANNEL_BLOCK:
                raise ValueError(f"layer {index} of its {name} network does not fit the others")
            outputs.append((scale, channels))
        if outputs[-1] != (output_stride, _CHANNEL_BLOCK):
            raise ValueError(f"its {name} network does not have {_CHANNEL_BLOCK} outputs at stride {output_stride}")
