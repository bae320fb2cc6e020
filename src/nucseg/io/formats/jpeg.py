"""JPEG, through simplejpeg, which reports corrupt data where other decoders fill it in."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import simplejpeg

from nucseg.io.lazy import create_cached_array
from nucseg.io.scene import Scene

_MAX_PIXELS_PER_BYTE = 512  # Every block of 8 x 8 pixels takes at least one bit.
_CORRUPTION_MESSAGES = ("Corrupt JPEG data", "Premature end")


def open_scenes(path: Path, resources: ExitStack) -> list[Scene]:
    data = path.read_bytes()
    height, width, color_space, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    shape = (height, width) if color_space == "Gray" else (height, width, 3)
    pixels = create_cached_array(shape, np.uint8, lambda: decode_jpeg(data, len(shape) == 3), path.name, resources)
    if height * width > _MAX_PIXELS_PER_BYTE * len(data):
        raise ValueError(f"{len(data)} bytes cannot hold {width} x {height} pixels")
    return [Scene("", "YXS"[: len(shape)], pixels)]


def decode_jpeg(data: bytes, is_rgb: bool) -> np.ndarray:
    """Decode a JPEG stream. Raise ValueError for corrupt data, but not for a nonstandard header field."""
    color_space = "RGB" if is_rgb else "GRAY"
    try:
        return simplejpeg.decode_jpeg(data, color_space, strict=True)
    except ValueError as error:
        if any(message in str(error) for message in _CORRUPTION_MESSAGES):
            raise
        return simplejpeg.decode_jpeg(data, color_space, strict=False)
