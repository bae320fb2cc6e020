"""An image layer split into frames as its file would be, and the transform of its Labels layer."""

import itertools
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nucseg import io
from nucseg.core.errors import NucsegError
from nucseg.io.axes import resolve_axes
from nucseg.napari.layer_metadata import get_calibration, get_layer_metadata, get_pixels

if TYPE_CHECKING:
    from napari.layers import Image


class SourceLayer:
    """A snapshot of a layer, which other threads can read.

    Attributes
    ----------
    axes : str
        A letter for each axis of the layer's array.
    frames : list of Frame
    label_axes : str
        The axes of its labels. They lack leading axes of channels, and have a length of 1 along the others.
    """

    def __init__(self, layer: Image, selection: io.Selection) -> None:
        metadata, data = get_layer_metadata(layer), get_pixels(layer)
        self.name, self.path, self.selection = layer.name, metadata.path, selection
        pixels = io.LazyArray(data.shape, data.dtype, lambda box: np.asarray(data[box]), layer.name)
        scene = io.Scene("", metadata.axes, pixels, metadata.channels)
        self.axes = resolve_axes(scene, selection)
        self.sizes = dict(zip(self.axes, scene.shape, strict=True))
        scene = replace(scene, axes=self.axes, calibration=get_calibration(layer, self.axes))
        file = io.ImageFile(Path(layer.name), "napari", (scene,), ExitStack())
        self.frames = io.frames(file, replace(selection, axes=None))

        self._reduced_axes = "CS" + "Z" * (selection.z in ("max", "mean"))
        self._displayed_axes = self.axes[: layer.ndim]
        self.label_axes = self._displayed_axes.lstrip(self._reduced_axes)
        self.label_shape = tuple(
            1 if letter in self._reduced_axes + "Q" else self.sizes[letter] for letter in self.label_axes
        )
        self.transform = get_transform(layer, len(self.label_axes))
        # Stretched over the channels or the planes, so that they show on each.
        for index, letter in enumerate(self.label_axes):
            if letter in self._reduced_axes:
                self.transform["translate"][index] += self.transform["scale"][index] * (self.sizes[letter] - 1) / 2
                self.transform["scale"][index] *= self.sizes[letter]

    def get_position(self, frame: io.Frame) -> dict[str, int]:
        """The frame's index along each axis that counts frames."""
        return {token[0].upper(): int(token[1:]) - 1 for token in frame.name.split("_") if token}

    def get_frame_view(self, labels: np.ndarray, frame: io.Frame) -> np.ndarray:
        """A writable (Y, X) or (Z, Y, X) view of `labels` at `frame`."""
        spatial, position = "ZYX"[-len(frame.shape) :], self.get_position(frame)
        view = labels[
            tuple(slice(None) if letter in spatial else position.get(letter, 0) for letter in self.label_axes)
        ]
        stored = [letter for letter in self.label_axes if letter in spatial]
        return view.transpose([stored.index(letter) for letter in spatial])

    def get_position_at(self, point: np.ndarray) -> dict[str, int]:
        """The nearest index along each axis, for a point in the layer's data coordinates, or in the labels'."""
        indices = zip(self._displayed_axes[::-1], point[::-1].tolist(), strict=False)
        return {letter: min(max(round(index), 0), self.sizes[letter] - 1) for letter, index in indices}

    def find_frame(self, position: dict[str, int]) -> int:
        """The index of the frame that contains `position`."""
        frame_index = 0
        for letter in self.get_position(self.frames[0]):
            frame_index = frame_index * self.sizes[letter] + position[letter]
        return frame_index

    def to_plane_coordinates(self, points: np.ndarray) -> np.ndarray:
        """(y, x) of points in the layer's data coordinates."""
        return points[..., [self._displayed_axes.index("Y"), self._displayed_axes.index("X")]]

    def to_data_coordinates(
        self, frame: io.Frame, vertices: np.ndarray, current_point: np.ndarray, plane: int | None = None
    ) -> np.ndarray:
        """(y, x) `vertices` on `frame` in the layer's data coordinates; the other axes come from `current_point`."""
        points = np.tile(np.rint(current_point), (len(vertices), 1))
        coordinates = {"Y": vertices[:, 0], "X": vertices[:, 1]} | ({} if plane is None else {"Z": plane})
        for letter, values in (self.get_position(frame) | coordinates).items():
            points[:, self._displayed_axes.index(letter)] = values
        return points

    @property
    def label_pixel_count(self) -> int:
        return math.prod(self.label_shape)


def get_transform(layer: Image, ndim: int) -> dict[str, Any]:
    """The keywords that align a new layer with the last `ndim` axes of `layer`."""
    last = slice(layer.ndim - ndim, None)
    return {
        "scale": np.array(layer.scale[last], float),
        "translate": np.array(layer.translate[last], float),
        "rotate": layer.rotate[last, last],
        "shear": layer.shear[-ndim * (ndim - 1) // 2 :],
        "affine": layer.affine.affine_matrix[last, last],
        "units": layer.units[last],
        "axis_labels": layer.axis_labels[last],
    }


def list_possible_axes(layer: Image) -> list[str]:
    """The candidate axis strings of a layer. The first is the known one, or empty."""
    known_axes, shape = get_layer_metadata(layer).axes, get_pixels(layer).shape
    rgb, leading_ndim = "S" * bool(layer.rgb), layer.ndim - 2
    if leading_ndim > 3 and not _are_axes_known(known_axes, shape):
        raise NucsegError(f"{layer.name}: it has {layer.ndim} axes, and no metadata that names them")
    choices = ["".join(letters) + "YX" + rgb for letters in itertools.permutations("TZC", leading_ndim)]
    if leading_ndim and not rgb and shape[-1] <= 16:
        choices += ["".join(letters) + "YXC" for letters in itertools.permutations("TZ", leading_ndim - 1)]
    first = known_axes if _are_axes_known(known_axes, shape) else ""
    return [first, *(choice for choice in choices if choice != first)]


def _are_axes_known(axes: str, shape: tuple[int, ...]) -> bool:
    letters = [letter for letter, length in zip(axes, shape, strict=True) if length > 1]
    return "Q" not in letters and len(set(letters)) == len(letters)
