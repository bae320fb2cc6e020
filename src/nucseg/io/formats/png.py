"""PNG, through imagecodecs, which keeps 16-bit colour."""

import logging
import struct
import zlib
from contextlib import ExitStack
from pathlib import Path

import imagecodecs
import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.io.lazy import create_cached_array
from nucseg.io.scene import Scene, get_color_palette

_INDEXED_COLOR = 3
_SAMPLE_COUNTS = {0: 1, 2: 3, _INDEXED_COLOR: 1, 4: 2, 6: 4}
_MAX_DEFLATE_RATIO = 1032

# libpng logs warnings about harmless colour profiles.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def open_scenes(path: Path, resources: ExitStack) -> list[Scene]:
    data = path.read_bytes()
    width, height, bit_depth, color_type = struct.unpack_from(">IIBB", data, 16)
    sample_count = _SAMPLE_COUNTS[color_type]
    chunks, pixel_offset = _read_metadata_chunks(data)
    if b"acTL" in chunks:
        raise NucsegError(f"{path.name}: animated PNG is not supported; save the frames as a TIFF stack")
    palette = None
    if color_type == _INDEXED_COLOR:
        palette = get_color_palette(np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3))
        # Declared as grayscale, the stream decodes to its indices instead of their colours.
        header = data[12:25] + b"\0" + data[26:29]
        data = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[pixel_offset:]

    def decode_pixels() -> np.ndarray:
        # libpng adds a sample for a transparent colour, and scales 1, 2 and 4 bits to the range of 8.
        values = np.atleast_3d(imagecodecs.png_decode(data))[..., :sample_count]
        return values >> (8 - bit_depth) if bit_depth < 8 else values

    shape = (height, width, sample_count) if sample_count > 1 else (height, width)
    pixels = create_cached_array(shape, np.uint16 if bit_depth == 16 else np.uint8, decode_pixels, path.name, resources)
    if pixels.size * bit_depth > 8 * _MAX_DEFLATE_RATIO * len(data):
        raise ValueError(f"{len(data)} bytes cannot hold {width} x {height} pixels")
    return [Scene("", "YXS"[: len(shape)], pixels, palette=palette)]


def _read_metadata_chunks(data: bytes) -> tuple[dict[bytes, bytes], int]:
    """Return the chunks before the pixel data, by type, and the offset of the first IDAT chunk."""
    chunks: dict[bytes, bytes] = {}
    offset = 8
    while True:
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        if chunk_type == b"IDAT":
            return chunks, offset
        chunks[chunk_type] = data[offset + 8 : offset + 8 + length]
        offset += length + 12
