"""Zeiss CZI, through czifile, which composites mosaics, applies valid-pixel masks and resamples subblocks."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import czifile
import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.io.calibration import Calibration, convert_to_micrometres
from nucseg.io.lazy import Box, LazyArray, check_size, copy_overlap, get_box_shape
from nucseg.io.scene import Scene

_MAX_MISSING_RATIO = 1000
_DIMENSIONS = "Metadata/Information/Image/Dimensions"


def open_scenes(path: Path, resources: ExitStack) -> Iterator[Scene]:
    czi: Any = resources.enter_context(czifile.CziFile(path, squeeze=False))
    czi.set_lock(True)
    _check_single_file(czi, path)
    _check_subblocks(czi, path)
    root = ElementTree.Element("none") if czi.xml_element is None else czi.xml_element
    channels = [
        item.get("Name") or item.findtext("Fluor", "") for item in root.iterfind(f"{_DIMENSIONS}/Channels/Channel")
    ]
    names = {item.get("Index"): item.get("Name", "") for item in root.iterfind(f"{_DIMENSIONS}/S/Scenes/Scene")}
    x, y, z = (
        convert_to_micrometres(root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), "m")
        for axis in "XYZ"
    )
    for index, image in czi.scenes.items():
        axes = "".join(letter for letter, length in image.sizes.items() if length > 1 or letter in "YX")
        first_channel = dict(zip(image.dims, image.start, strict=True)).get("C", 0)
        yield Scene(
            names.get(str(index), ""),
            axes,
            _create_pixels(czi, image, axes, path.name),
            tuple(channels[first_channel : first_channel + image.sizes.get("C", 1)]),
            Calibration(x, y or x, z),
            warnings=_describe_missing_planes(image),
        )


def _check_single_file(czi: Any, path: Path) -> None:
    """Raise for a multi-file CZI, of which czifile would read only one part."""
    parts = {czi.header.file_part}
    segment: Any = czifile.CziSegment(czi, czi.header.directory_position)
    if segment.sid == "ZISRAWDIRECTORY":
        parts |= {entry.file_part for entry in segment.data().entries}
    if (sibling := path.with_stem(f"{path.stem}(1)")).is_file():
        with czifile.CziFile(sibling) as other:
            if other.header.primary_file_guid == czi.header.file_guid:
                parts.add(other.header.file_part)
    if parts != {0}:
        others = ", ".join(path.with_stem(f"{path.stem}({part})").name for part in sorted(parts - {0}))
        detail = f"this is part {czi.header.file_part}" if czi.header.file_part else f"more planes are in {others}"
        raise NucsegError(f"{path.name}: multi-file CZI is not supported ({detail}): save it from ZEN as one file")


def _check_subblocks(czi: Any, path: Path) -> None:
    """Raise for a plane that czifile would omit, or resample by a rounded factor."""
    readable = [entry for entry in czi.filtered_subblock_directory if entry.pyramid_type == 0]
    for entry in readable:
        if any(size > stored and size % stored for size, stored in zip(entry.shape, entry.stored_shape, strict=True)):
            raise NucsegError(
                f"{path.name}: plane {_get_plane_key(entry)} is stored as {entry.stored_shape[-3:-1]} pixels, "
                f"which do not divide its size {entry.shape[-3:-1]}: export it from ZEN as OME-TIFF"
            )
    if omitted := set(map(_get_plane_key, czi.subblock_directory)) - set(map(_get_plane_key, readable)):
        raise NucsegError(f"{path.name}: plane {min(omitted)} is stored only as a pyramid level")


def _get_plane_key(entry: Any) -> str:
    starts = zip(entry.dims, entry.start, strict=True)
    return " ".join(sorted(f"{letter}={start}" for letter, start in starts if start and letter not in "YXS")) or "0"


def _describe_missing_planes(image: Any) -> tuple[str, ...]:
    """An aborted acquisition lacks planes, but so does a channel acquired in one plane only, so this is a warning."""

    def count_planes(item: Any) -> int:
        return math.prod(size for letter, size in zip(item.dims, item.shape, strict=True) if letter not in "YXS")

    stored = {_get_plane_key(entry): count_planes(entry) for entry in image.directory_entries}
    missing = count_planes(image) - sum(stored.values())
    if missing > _MAX_MISSING_RATIO * sum(stored.values()):
        raise ValueError(f"it holds {sum(stored.values())} of its {count_planes(image):,} planes")
    return (f"{missing} of its {count_planes(image)} planes were not acquired, and are read as 0",) * (missing > 0)


def _create_pixels(czi: Any, image: Any, axes: str, name: str) -> LazyArray:
    entries = image.directory_entries

    def select_axes(item: Any, values: tuple[int, ...], default: int) -> list[int]:
        by_letter = dict(zip(item.dims, values, strict=True))
        return [by_letter.get(letter, default) for letter in axes]

    origin = np.array(select_axes(image, image.start, 0))
    starts = np.array([select_axes(entry, entry.start, 0) for entry in entries]) - origin
    sizes = np.array([select_axes(entry, entry.shape, 1) for entry in entries])
    if "S" in axes:  # czifile converts a grayscale channel among RGB ones to RGB.
        sizes[:, axes.index("S")] = image.sizes["S"]
    check_size(max((entry.stored_shape for entry in entries), key=math.prod), name)
    check_size(sizes.max(0).tolist(), name)
    channels = starts[:, axes.index("C")] if "C" in axes else np.zeros(len(entries), int)
    x, y = axes.index("X"), axes.index("Y")

    def read_box(box: Box) -> np.ndarray:
        values = np.zeros(get_box_shape(box), image.dtype)
        low, high = [span.start for span in box], [span.stop for span in box]
        overlapping = ((starts < high) & (starts + sizes > low)).all(1)
        roi = (int(origin[x] + low[x]), int(origin[y] + low[y]), values.shape[x], values.shape[y])
        # Channel by channel, because czifile derives the direction of resampling from the first subblock.
        for channel in np.unique(channels[overlapping]):
            selected = tuple(entries[index] for index in np.flatnonzero(overlapping & (channels == channel)))
            view: Any = czifile.CziImage(czi, selected, squeeze=False, roi=roi, pixeltype=image.pixeltype)
            block = view.asarray(maxworkers=1).reshape(select_axes(view, view.shape, 1))
            copy_overlap(values, box, block, (select_axes(view, view.start, 0) - origin).tolist())
        return values

    return LazyArray(select_axes(image, image.shape, 1), image.dtype, read_box, name)
