"""Leica LIF. liffile parses the container; the pixels are read by their declared strides, which allows padded rows."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import liffile
import numpy as np

from nucseg.io.calibration import Calibration, convert_to_micrometres
from nucseg.io.lazy import Box, LazyArray
from nucseg.io.scene import Scene

_DESCRIPTION = "Data/Image/ImageDescription"
_AXIS_LETTERS = {1: "X", 2: "Y", 3: "Z", 4: "T", 6: "A", 7: "N", 10: "M", 11: "L"}
_WAVELENGTH_IDS = (5, 9)  # emission and excitation


class _Axis(NamedTuple):
    letter: str
    length: int
    stride: int  # in bytes
    step: float | None = None  # in micrometres


def open_scenes(path: Path, resources: ExitStack) -> Iterator[Scene]:
    file: Any = resources.enter_context(liffile.LifFile(path))
    for image in file.images:
        if not image.is_flim:  # FLIM data are photon events. Their intensity image is stored separately.
            yield _create_scene(image, path)


def _create_scene(image: Any, path: Path) -> Scene:
    element, block = image.xml_element, image.memory_block
    channels = sorted(element.iterfind(f"{_DESCRIPTION}/Channels/*"), key=lambda item: int(item.get("BytesInc")))
    offsets = np.array([[int(channel.get("BytesInc"))] for channel in channels])
    tags = [int(channel.get("ChannelTag")) for channel in channels]
    if sorted(tags[:3]) == [1, 2, 3] and offsets[1, 0] - offsets[0, 0] == image.dtype.itemsize:  # red, green, blue
        offsets = offsets.reshape(-1, 3)[:, np.argsort(tags[:3])]
    channel_axes = []
    for letter, line in (("C", offsets[:, 0]), ("S", offsets[0])):
        if len(set(np.diff(line))) > 1:
            raise ValueError("its channels are not evenly spaced")
        channel_axes += [_Axis(letter, len(line), int(line[1] - line[0]))] if len(line) > 1 else []
    dimensions = [_parse_axis(item, len(offsets)) for item in element.iterfind(f"{_DESCRIPTION}/Dimensions/*")]
    axes = sorted((axis for axis in (*dimensions, *channel_axes) if axis.length > 1), key=lambda a: -abs(a.stride))
    shape, strides = [axis.length for axis in axes], [axis.stride for axis in axes]

    if 0 < block.size < math.prod(shape) * image.dtype.itemsize:
        raise ValueError(f"{block.size:,} bytes cannot hold the {' x '.join(map(str, shape))} pixels of {image.path}")

    def read_box(box: Box) -> np.ndarray:
        # Both calls raise ValueError if the data are shorter than declared.
        buffer = np.memmap(path, np.uint8, "r", block.offset, block.size)
        return np.ndarray(shape, image.dtype, buffer, int(offsets[0, 0]), strides)[box].copy()

    steps = {axis.letter: axis.step for axis in dimensions}
    return Scene(
        image.path,
        "".join(axis.letter for axis in axes),
        LazyArray(shape, image.dtype, read_box, path.name),
        _get_dye_names(element, channels),
        Calibration(*map(steps.get, "XYZ")),
    )


def _parse_axis(dimension: Any, channel_count: int) -> _Axis:
    identifier, length = int(dimension.get("DimID")), int(dimension.get("NumberOfElements"))
    letter = "C" if identifier in _WAVELENGTH_IDS and channel_count == 1 else _AXIS_LETTERS.get(identifier, "Q")
    # The extent runs from the first pixel's centre to the last pixel's.
    extent = convert_to_micrometres(dimension.get("Length"), dimension.get("Unit"))
    step = extent / (length - 1) if extent and length > 1 else None
    return _Axis(letter, length, int(dimension.get("BytesInc")), step)


def _get_dye_names(element: Element, channels: list[Element]) -> tuple[str, ...]:
    """Return each channel's own dye name, or else those of the active detectors in each step of the scan."""
    dyes = [channel.findtext("ChannelProperty[Key='DyeName']/Value", "") for channel in channels]
    if not any(dyes):
        settings = element.findall("Data/Image//ATLConfocalSettingDefinition")
        steps = element.findall("Data/Image//LDM_Block_Sequential_List/ATLConfocalSettingDefinition")
        defaults = [setting for setting in settings if setting not in steps]
        dyes = []
        for step in steps or defaults[:1]:
            bands = {
                band.get("Channel"): band.get("DyeName", "")
                for setting in (*defaults, step)
                for band in setting.iter("MultiBand")
            }
            dyes += [
                bands.get(item.get("Channel"), "") for item in step.iter("Detector") if item.get("IsActive") == "1"
            ]
    return tuple(dye.removeprefix("Leica/") for dye in dyes) if len(dyes) == len(channels) and any(dyes) else ()
