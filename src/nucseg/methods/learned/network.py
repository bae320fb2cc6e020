"""The shipped networks, and how they run on the compiled kernels."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from nucseg.core.threads import map_ranges
from nucseg.methods.learned.fixed_point import Layer, PackedLayers, compute_strides, pack_layers
from nucseg_core import convolution, perceptron

__all__ = ["PARAMETER_FILE", "Layer", "Network", "load_network", "load_parameters"]

PARAMETER_FILE = Path(__file__).with_name("parameters.npz")
_PIXELS_PER_THREAD = 12_000
_MIN_ROWS_PER_THREAD = 48  # each thread recomputes about 20 rows of its neighbour
_FEATURE_ROWS_PER_THREAD = 300
_GREY_PLANE_COUNT = 2


class Network:
    """A chain of layers with skip connections.

    Attributes
    ----------
    layers : tuple of Layer
    input_multiple : int
        The input's height and width must be multiples of this.
    output_stride : int
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = tuple(layers)
        strides = compute_strides(layers)
        self.input_multiple, self.output_stride = int(strides.max()), int(strides[-1])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], name: str) -> Network:
        return cls(
            [
                Layer(arrays[f"{name}_weights_{index}"].astype(np.float32), arrays[f"{name}_biases_{index}"], *row)
                for index, row in enumerate(arrays[f"{name}_layers"].tolist())
            ]
        )

    def run(self, planes: np.ndarray, is_grey: bool = False, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the last layer's output for contiguous float32 `planes` of shape (Y, X, inputs) or (N, Y, X, inputs).

        Inputs and activations are rounded to multiples of 1 / 256, and saturate at 32; outputs saturate at 128.
        `is_grey` states that all planes but the first two are zero, which saves time. So does a uint8 `mask` with
        one value for each 8 x 8 pixels: where it is 0, the layers give their response to an input of zeros.
        """
        if planes.ndim == 3:
            return self.run(planes[None], is_grey, None if mask is None else mask[None])[0]
        count, height, width, plane_count = planes.shape
        if height % self.input_multiple or width % self.input_multiple:
            raise ValueError(f"the sides of planes must be multiples of {self.input_multiple}, not {height} x {width}")
        if plane_count != self.layers[0].weights.shape[2]:
            raise ValueError(f"the network takes {self.layers[0].weights.shape[2]} planes, not {plane_count}")
        if mask is not None and planes.shape[:3] != (len(mask), *np.multiply(mask.shape[1:], convolution.mask_stride)):
            raise ValueError(f"a mask of shape {mask.shape} does not cover planes of shape {planes.shape}")
        packed, stride = self._packed_grey_layers if is_grey else self._packed_layers, self.output_stride
        outputs = np.empty((count, height // stride, width // stride, self.layers[-1].channel_count), np.float32)
        if outputs.size:
            map_ranges(
                lambda start, stop: convolution.run_network(planes, *packed, mask, outputs, start, stop),
                count * height // stride,
                max(_PIXELS_PER_THREAD // width, _MIN_ROWS_PER_THREAD) // stride,
            )
        return outputs

    def classify(self, features: np.ndarray) -> np.ndarray:
        """Return the outputs of a network of 1 x 1 layers for each row of `features`, computed in float32."""
        widths, parameters = self._packed_perceptron
        if features.shape[1] != widths[0]:
            raise ValueError(f"the network takes {widths[0]} features, not {features.shape[1]}")
        outputs = np.empty((len(features), widths[-1]), np.float32)
        features = np.ascontiguousarray(features)
        map_ranges(
            lambda start, stop: perceptron.run_perceptron(
                features[start:stop], widths, parameters, outputs[start:stop]
            ),
            len(features),
            _FEATURE_ROWS_PER_THREAD,
        )
        return outputs

    @cached_property
    def _packed_layers(self) -> PackedLayers:
        return pack_layers(self.layers)

    @cached_property
    def _packed_grey_layers(self) -> PackedLayers:
        first, *others = self.layers
        return pack_layers([first._replace(weights=first.weights[:, :, :_GREY_PLANE_COUNT]), *others])

    @cached_property
    def _packed_perceptron(self) -> tuple[np.ndarray, np.ndarray]:
        widths = [self.layers[0].weights.shape[2], *(layer.channel_count for layer in self.layers)]
        parts = [values.ravel() for layer in self.layers for values in (layer.weights, layer.biases)]
        return np.array(widths, np.int64), np.concatenate(parts, dtype=np.float32)


@cache
def load_parameters() -> dict[str, np.ndarray]:
    with np.load(PARAMETER_FILE) as archive:
        return dict(archive)


@cache
def load_network(name: str) -> Network:
    """Return the shipped network "scale", "level", "proposal", "merge" or "score"."""
    return Network.from_arrays(load_parameters(), name)
