"""The shipped networks for stacks. A 3D convolution runs as a 2D one that takes adjacent planes as further channels."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nucseg.core.threads import map_ranges
from nucseg.methods.learned.network import Layer, Network

PARAMETER_FILE = Path(__file__).with_name("parameters.npz")
_VALUES_PER_BATCH = 1 << 18  # a batch of planes stays in the cache


@dataclass(frozen=True)
class Stage:
    """Consecutive layers, of which only the first reads more than one plane.

    Attributes
    ----------
    network : Network
    depth, z_stride : int
        The count of planes that become channels, and the step between successive groups of them.
    skip : int
        If 0 or more, the outputs are blocks of 2 x 2 x 2 voxels, to which the output of that stage is added.
    """

    network: Network
    depth: int
    z_stride: int
    skip: int

    def run(self, volume: np.ndarray, skipped: np.ndarray | None, is_last: bool) -> np.ndarray:
        stride = self.network.output_stride
        shape = len(volume) // self.z_stride, volume.shape[1] // stride, volume.shape[2] // stride
        out = np.empty((*shape, self.network.layers[-1].channel_count), np.float32) if skipped is None else skipped
        batch_size = max(_VALUES_PER_BATCH // (volume[0].size * self.depth), 1)

        def run_planes(first: int, last: int) -> None:
            for start in range(first, last, batch_size):
                stop = min(start + batch_size, last)
                values = self.network.run(self._gather_channels(volume, start, stop))
                if skipped is None:
                    np.maximum(values, -np.inf if is_last else 0, out=out[start:stop])
                else:
                    blocks = out[2 * start : 2 * stop].reshape(stop - start, 2, shape[1], 2, shape[2], -1)
                    blocks += values.reshape(stop - start, *shape[1:], 2, 2, -1).transpose(0, 3, 1, 4, 2, 5)
                    np.maximum(blocks, 0, out=blocks)

        map_ranges(run_planes, shape[0], batch_size)
        return out

    def _gather_channels(self, volume: np.ndarray, start: int, stop: int) -> np.ndarray:
        if self.depth == 1:
            return volume[start:stop]
        _, height, width, channel_count = volume.shape
        planes = np.empty((stop - start, height, width, self.depth, channel_count), np.float32)
        # As opaque items, a voxel's channels are copied at once.
        targets, sources = (array.view(f"V{4 * channel_count}")[..., 0] for array in (planes, volume))
        for index, offset in np.ndindex(stop - start, self.depth):
            z = (start + index) * self.z_stride + offset - (self.depth > self.z_stride)
            targets[index, :, :, offset] = sources[z] if 0 <= z < len(volume) else bytes(sources.itemsize)
        return planes.reshape(stop - start, height, width, -1)


class VolumeNetwork:
    """A 3D U-Net, stored like a `Network` but with weights of shape (z, y, x, input, output).

    A kernel is padded by one voxel of zeros along the axes on which it is wider than its stride. The first layer,
    and those that follow a skip's source or target, must read several planes.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], name: str) -> None:
        rows = arrays[f"{name}_layers"].tolist()
        groups: list[list[int]] = []
        kernels = [arrays[f"{name}_weights_{index}"].astype(np.float32) for index in range(len(rows))]
        for index, (_, skip) in enumerate(rows):
            if len(kernels[index]) > 1 or skip >= 0:
                groups.append([])
            groups[-1].append(index)
        ends, self.stages = [group[-1] for group in groups], []
        for group in groups:
            layers = [
                Layer(np.concatenate(kernels[index], axis=2), arrays[f"{name}_biases_{index}"], rows[index][0], -1)
                for index in group
            ]
            stride, skip = rows[group[0]]
            self.stages.append(
                Stage(Network(layers), len(kernels[group[0]]), stride, ends.index(skip) if skip >= 0 else -1)
            )

    def run(self, volume: np.ndarray) -> np.ndarray:
        """Return the last layer's output for a (Z, Y, X, inputs) `volume` whose sides are multiples of the stride."""
        skipped: dict[int, np.ndarray | None] = dict.fromkeys(stage.skip for stage in self.stages)
        for index, stage in enumerate(self.stages):
            volume = stage.run(volume, skipped.pop(stage.skip, None), stage is self.stages[-1])
            if index in skipped:
                skipped[index] = volume
        return volume


class StackNetworks(NamedTuple):
    proposal: VolumeNetwork
    merge: Network
    score: Network

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> StackNetworks:
        return cls(
            VolumeNetwork(arrays, "proposal"), *(Network.from_arrays(arrays, name) for name in ("merge", "score"))
        )


@cache
def load_stack_networks() -> StackNetworks:
    with np.load(PARAMETER_FILE) as archive:
        return StackNetworks.from_arrays(archive)
