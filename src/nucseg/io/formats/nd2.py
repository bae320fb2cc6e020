"""Nikon ND2, through nd2. Each stage position is a scene."""

import math
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from nucseg.io.calibration import Calibration, convert_to_micrometres
from nucseg.io.lazy import Box, LazyArray, check_size, read_planes
from nucseg.io.scene import Scene

_FRAME_AXES = "CYXS"


def open_scenes(path: Path, resources: ExitStack) -> Iterator[Scene]:
    file: Any = resources.enter_context(nd2.ND2File(path))
    loops = {letter: length for letter, length in file.sizes.items() if letter not in _FRAME_AXES}
    frame = {letter: file.sizes.get(letter, 1) for letter in _FRAME_AXES if letter in file.sizes or letter in "YX"}
    loop_axes = [letter for letter in loops if letter != "P"]
    check_size(list(frame.values()), path.name)
    channels = file.metadata.channels or []
    calibration = Calibration()
    if channels:
        volume = channels[0].volume
        sizes = zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
        calibration = Calibration(*(convert_to_micrometres(size) if is_known else None for size, is_known in sizes))
    points: list[Any] = next((loop.parameters.points for loop in file.experiment if loop.type == "XYPosLoop"), [])
    lock = threading.Lock()

    def read_frame(position: int, index: tuple[int, ...], box: Box) -> np.ndarray:
        indices = dict(zip(loop_axes, index, strict=True), P=position)
        number = np.ravel_multi_index([indices[letter] for letter in loops], list(loops.values())) if loops else 0
        with lock:
            values = file.read_frame(number).reshape(list(frame.values()))
            if not (values.flat[0] or values.any() or file.is_legacy or _is_stored(file, int(number))):
                raise ValueError(f"frame {number + 1} of {math.prod(loops.values())} is missing")
            # Colour is stored as BGR. The copy outlives the file's memory map.
            return (values[..., ::-1] if frame.get("S") == 3 else values)[box].copy()

    axes = "".join(letter if letter in "TZ" else "Q" for letter in loop_axes) + "".join(frame)
    shape = [*(loops[letter] for letter in loop_axes), *frame.values()]
    for position in range(loops.get("P", 1)):
        read = partial(read_planes, leading=len(loop_axes), read_plane=partial(read_frame, position))
        name = points[position].name if position < len(points) else ""
        pixels = LazyArray(shape, file.dtype, read, path.name)
        yield Scene(name or "", axes, pixels, tuple(item.channel.name for item in channels), calibration)


def _is_stored(file: Any, number: int) -> bool:
    """nd2 returns zeros for a missing frame, and has no public API that distinguishes it from a black one."""
    try:
        chunk = file._rdr._load_chunk(f"ImageDataSeq|{number}!".encode())
    except KeyError, ValueError, struct.error:
        return False
    attributes = file.attributes
    return attributes.compressionType == "lossless" or len(chunk) >= attributes.heightPx * (attributes.widthBytes or 0)
