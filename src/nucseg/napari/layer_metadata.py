"""The file path, axes, channel names and calibration of an image layer."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from nucseg import io
from nucseg.core.errors import NucsegError
from nucseg.io.calibration import convert_to_micrometres

if TYPE_CHECKING:
    from napari.layers import Image

METADATA_KEY = "nucseg"
_AXIS_NAMES = {"t": "T", "time": "T", "z": "Z", "depth": "Z", "c": "C", "ch": "C", "channel": "C", "y": "Y", "x": "X"}


@dataclass(frozen=True)
class LayerMetadata:
    """`axes` has a letter for each axis of the layer's array, Q if unknown."""

    path: Path | None
    axes: str
    channels: tuple[str, ...] = ()
    calibration: io.Calibration = field(default_factory=io.Calibration)


_metadata_cache: WeakKeyDictionary[Image, LayerMetadata] = WeakKeyDictionary()


def get_pixels(layer: Image) -> Any:
    return layer.data[0] if layer.multiscale else layer.data


def get_layer_metadata(layer: Image) -> LayerMetadata:
    """From nucseg's reader; or else from the file that another reader opened; or else from the layer alone."""
    metadata = _metadata_cache.get(layer) or layer.metadata.get(METADATA_KEY)
    if not (isinstance(metadata, LayerMetadata) and len(metadata.axes) == len(get_pixels(layer).shape)):
        metadata = _metadata_cache[layer] = _read_file_metadata(layer)
    if not metadata.axes.strip("Q"):
        return replace(metadata, axes=_infer_axes(layer))
    return metadata


def _read_file_metadata(layer: Image) -> LayerMetadata:
    """napari's own reader drops a file's metadata, which the command line uses."""
    shape = tuple(get_pixels(layer).shape)
    path = Path(layer.source.path).absolute() if layer.source.path else None
    if path is None or not (io.is_image(path) and path.exists()):
        return LayerMetadata(None, "Q" * len(shape))
    with suppress(NucsegError), io.open_image(path) as file:
        scene = file.scenes[0]
        for axis_indices in (range(len(scene.shape)), scene.long_axes):
            if tuple(scene.shape[axis] for axis in axis_indices) == shape:
                return LayerMetadata(
                    path, "".join(scene.axes[axis] for axis in axis_indices), scene.channels, scene.calibration
                )
        return LayerMetadata(path, "Q" * len(shape), (), scene.calibration)
    return LayerMetadata(path, "Q" * len(shape))


def _infer_axes(layer: Image) -> str:
    """Axes by their labels, or else by their units."""
    letters = "".join(_AXIS_NAMES.get(str(label).lower(), "Q") for label in layer.axis_labels)
    if not set("YX") <= set(letters):
        letters = letters[:-2].replace("Y", "Q").replace("X", "Q") + "YX"
    # A length unit with a step of 1 may be napari broadcasting one unit to all axes, so it does not imply Z.
    for index, (unit, step) in enumerate(zip(layer.units, layer.scale, strict=True)):
        inferred = "T" if unit.is_compatible_with("s") else "Z" if unit.is_compatible_with("m") and step != 1 else "Q"
        if letters[index] == "Q" and inferred not in letters:
            letters = letters[:index] + inferred + letters[index + 1 :]
    return letters + "S" * bool(layer.rgb)


def get_calibration(layer: Image, axes: str) -> io.Calibration:
    """The layer's scale, or its file's where it has none. A scale with no unit is in micrometres."""
    stored = get_layer_metadata(layer).calibration
    steps: dict[str, float | None] = {}
    is_calibrated = False
    for letter, step, unit in zip(axes, layer.scale, layer.units, strict=False):
        is_length = unit.is_compatible_with("m")
        steps[letter] = convert_to_micrometres((float(step) * unit).m_as("um") if is_length else step)
        is_calibrated |= letter in "YX" and (is_length or steps[letter] != 1)
    x, y, z = (steps.get(letter) for letter in "XYZ")
    if not is_calibrated:
        if z in (None, 1):
            return stored
        return io.Calibration(stored.x, stored.y, z_ratio=z)
    assert x is not None
    if (x, y) == (stored.x, stored.y) and math.isclose(z or 0, stored.z or (stored.z_ratio or 1) * x if z else 0):
        return stored
    return io.Calibration(x, y, z)
