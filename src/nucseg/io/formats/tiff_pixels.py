"""Read a region of a TIFF from only the rows, strips or tiles that it touches."""

import itertools
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import tifffile

from nucseg.core.threads import map_parallel
from nucseg.io.lazy import Box, LazyArray, check_size, copy_overlap, create_cached_array, get_box_shape, read_planes

_MIN_SEEK_BYTES = 2**14  # a gap between rows that costs as much to read as to seek over
# LZW, Deflate twice, PackBits, Zstandard
_MAX_COMPRESSION_RATIOS = {5: 4096, 8: 1032, 32946: 1032, 32773: 64, 50000: 2**16}
_BYTE_COMPRESSIONS = (1, 34925, *_MAX_COMPRESSION_RATIOS)  # also none and LZMA
_JPEG_COMPRESSIONS = (7, 33007, 34892)
_BAND_BYTES = 2**22
_BATCH_BYTES = 2**20


def create_series_pixels(series: Any, name: str, resources: ExitStack) -> LazyArray:
    """Return the pixels of a tifffile series."""
    page = series.keyframe
    if page.dtype is None:
        raise ValueError(f"{page.bitspersample}-bit samples of this type cannot be decoded")
    _check_layout(series, name)
    # Page axes are (separate samples, depth, rows, columns, interleaved samples); a series drops those of length 1.
    page_axes = [axis for axis, length in enumerate(page.shaped) if length > 1]
    series_axes = [axis for axis, length in enumerate(series.shape) if length > 1]
    split = len(series_axes) - len(page_axes)
    inner = series_axes[max(split, 0) :]
    if [series.shape[axis] for axis in inner] != [page.shaped[axis] for axis in page_axes] or series.transform:
        return create_cached_array(series.shape, series.dtype, series.asarray, name, resources)
    outer = series_axes[:split]
    reader = _PageReader(series)

    def read_page(index: tuple[int, ...], box: Box) -> np.ndarray:
        number = np.ravel_multi_index(index, [series.shape[axis] for axis in outer]) if outer else 0
        return reader.read(int(number), box)

    def read(box: Box) -> np.ndarray:
        page_box = [slice(0, 1)] * 5
        for page_axis, axis in zip(page_axes, inner, strict=True):
            page_box[page_axis] = box[axis]
        values = read_planes((*(box[axis] for axis in outer), *page_box), len(outer), read_page)
        return values.reshape(get_box_shape(box))

    chunks = [1] * len(series.shape)
    if not page.is_final:
        for page_axis, axis in zip(page_axes, inner, strict=True):
            chunks[axis] = (*_get_segment_shape(page), page.shaped[4])[page_axis]
    return LazyArray(series.shape, series.dtype, read, name, tuple(chunks))


def _get_segment_shape(page: Any) -> tuple[int, int, int, int]:
    """Return the separate samples, depth, rows and columns of a tile or strip."""
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth
    return 1, 1, page.rowsperstrip, page.imagewidth


def _check_layout(series: Any, name: str) -> None:
    """Raise if the header declares pixels that the file cannot hold."""
    page, size = series.keyframe, series.keyframe.parent.filehandle.size
    ends = np.add(page.dataoffsets, page.databytecounts, dtype=np.uint64, casting="unsafe")
    if series.dataoffset is not None:
        # The offsets of contiguous pages prove the length of all but the last, which is checked if it is loaded.
        last = series[-1].aspage() if series.kind in ("generic", "uniform", "ome") else page
        byte_count = min(sum(page.databytecounts), sum(last.databytecounts))
        complete = series.dataoffset + series.nbytes <= size and byte_count >= page.nbytes
    elif page.is_final:
        complete = page.dataoffsets[0] + page.nbytes <= size
    else:
        check_size(page.chunks, name)
        complete = len(ends) >= math.prod(page.chunked) and ends.max() <= size
        if page.compression in _MAX_COMPRESSION_RATIOS and any(page.databytecounts):
            required_bytes = math.prod(page.chunks) * int(np.min(page.bitspersample)) // 8
            complete &= required_bytes <= max(page.databytecounts) * _MAX_COMPRESSION_RATIOS[page.compression]
    if not complete:
        check_size(page.shape, name)
        raise ValueError(f"{size} bytes do not hold all of its {' x '.join(map(str, series.shape))} pixels")


class _PageReader:
    """Holds a lock while it reads bytes, and decodes them outside it."""

    def __init__(self, series: Any) -> None:
        self.series = series
        self.layout = series.keyframe
        self.start = series.dataoffset
        self.dtype = np.dtype(self.layout.parent.byteorder + self.layout.dtype.char)
        # The series of one file share its file position, so they share its lock.
        series.parent.filehandle.set_lock(True)
        self.lock: threading.RLock = series.parent.filehandle.lock

    def read(self, number: int, box: Box) -> np.ndarray:
        if self.start is not None:
            return self._read_raw(self.layout, self.start + number * self.layout.nbytes, box)
        with self.lock:
            page = self.series[number]
        if page is None or (self.series.kind == "mmstack" and not page.dataoffsets[0]):
            raise ValueError(f"plane {number + 1} is missing")
        if page.keyframe.is_final and page.is_contiguous:
            with self._open_handle(page):
                # A TiffFrame assumes the byte counts of its keyframe. A virtual one has no tags to read.
                byte_counts = (page if page.is_virtual else page.aspage()).databytecounts
            if sum(byte_counts) < page.keyframe.nbytes:
                raise ValueError(f"plane {number + 1} is shorter than its pixels")
            return self._read_raw(page, page.dataoffsets[0], box)
        return self._read_segments(page, box)

    @contextmanager
    def _open_handle(self, page: Any) -> Iterator[Any]:
        with self.lock, ExitStack() as stack:
            handle = page.parent.filehandle
            if handle.closed and not self.series.parent.filehandle.closed:  # another file of an OME set
                handle.open()
                stack.callback(handle.close)
            if handle.closed:
                raise ValueError("it was closed before its pixels were read")
            yield handle

    def _read_raw(self, page: Any, start: int, box: Box) -> np.ndarray:
        _, depth, height, width, samples = self.layout.shaped
        rows, columns = box[2:4]
        pixel_bytes = samples * self.dtype.itemsize
        row_bytes = width * pixel_bytes
        values = np.empty((*get_box_shape(box)[:4], samples), self.dtype)
        skipped = row_bytes - values.strides[2]
        for sample, z in np.ndindex(values.shape[:2]):
            plane = values[sample, z]
            first = start + (((box[0].start + sample) * depth + box[1].start + z) * height + rows.start) * row_bytes
            with self._open_handle(page) as handle:
                if columns.stop - columns.start == width:
                    _read_into(handle, first, plane)
                elif skipped > _MIN_SEEK_BYTES:
                    for y, row in enumerate(plane):
                        _read_into(handle, first + y * row_bytes + columns.start * pixel_bytes, row)
                else:
                    band = np.empty((min(len(plane), _BAND_BYTES // row_bytes + 1), width, samples), self.dtype)
                    for y in range(0, len(plane), len(band)):
                        part = band[: len(plane) - y]
                        _read_into(handle, first + y * row_bytes, part)
                        plane[y : y + len(part)] = part[:, columns]
        return values[..., box[4]]

    def _read_segments(self, page: Any, box: Box) -> np.ndarray:
        layout = page.keyframe
        steps = _get_segment_shape(layout)
        _, z_count, y_count, x_count = (-(-length // step) for length, step in zip(layout.shaped, steps, strict=False))
        ranges = (range(span.start // step, -(-span.stop // step)) for span, step in zip(box, steps, strict=False))
        indices = [
            ((sample * z_count + z) * y_count + y) * x_count + x for sample, z, y, x in itertools.product(*ranges)
        ]
        shape = get_box_shape(box)
        values = np.full(shape, layout.nodata, layout.dtype) if layout.nodata else np.zeros(shape, layout.dtype)
        with self.lock:
            decode = layout.decode
        batch_size = max(1, _BATCH_BYTES // (math.prod(layout.chunks) * values.itemsize))

        def read_batch(first: int) -> None:
            # A sparse file omits segments: they have no offset and no bytes. Aperio scanners leave an offset.
            stored = [
                index
                for index in indices[first : first + batch_size]
                if page.databytecounts[index] or (page.dataoffsets[index] and not layout.is_svs)
            ]
            with self._open_handle(page) as handle:
                if any(page.dataoffsets[index] + page.databytecounts[index] > handle.size for index in stored):
                    raise ValueError("a strip or tile lies beyond its end")
                encoded = [bytearray(page.databytecounts[index]) for index in stored]
                for index, data in zip(stored, encoded, strict=True):
                    _read_into(handle, page.dataoffsets[index], data)
            for index, data in zip(stored, encoded, strict=True):
                segment, origin = _decode_segment(page, decode, bytes(data), index)
                copy_overlap(values, box, segment[None], origin)

        map_parallel(read_batch, range(0, len(indices), batch_size))
        return values


def _decode_segment(page: Any, decode: Any, data: bytes, index: int) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return a strip or tile and its origin. Raise if it is truncated or corrupt, where tifffile would fill it in."""
    layout = page.keyframe
    _, origin, shape = decode(None, index)
    is_complete = True
    if layout.compression in _BYTE_COMPRESSIONS and layout.fillorder == 1:
        dtype = layout.dtype.newbyteorder(layout.parent.byteorder)
        size = math.prod(shape) * dtype.itemsize
        raw = tifffile.TIFF.DECOMPRESSORS[layout.compression](data, out=size)
        if len(raw) == size and layout.bitspersample == 8 * dtype.itemsize and layout.predictor in (1, 2):
            segment = np.frombuffer(raw, dtype).reshape(shape).astype(layout.dtype, copy=False)
            return tifffile.TIFF.UNPREDICTORS[layout.predictor](segment, axis=-2), origin
        # Some writers crop the tiles at the edges of the image.
        depth, rows, columns = np.minimum(shape[:3], np.subtract(layout.shaped[1:4], origin[1:4])).tolist()
        bits = int(np.broadcast_to(layout.bitspersample, shape[3]).sum())
        full_width, cropped = (depth * rows * -(-count * bits // 8) for count in (shape[2], columns))
        is_complete = len(raw) >= full_width or len(raw) == cropped
    elif layout.compression in _JPEG_COMPRESSIONS and not layout.jpegheader:
        is_complete = b"\xff\xd9" in data.rstrip(b"\0")[-16:]  # the end-of-image marker
        if is_complete and bytes(64) in data and layout.bitspersample == 8:
            from nucseg.io.formats.jpeg import decode_jpeg

            # A run of zeros is either a uniform area or overwritten data. A strict decoder distinguishes them.
            decode_jpeg(page.jpegtables[:-2] + data[2:] if page.jpegtables else data, shape[3] > 1)
    if not is_complete:
        raise ValueError(f"the strip or tile at y={origin[2]}, x={origin[3]} is shorter than its pixels")
    return decode(data, index, jpegtables=page.jpegtables, jpegheader=layout.jpegheader)[0], origin


def _read_into(handle: Any, position: int, target: np.ndarray | bytearray) -> None:
    handle.seek(position)
    if handle.readinto(target) != (target.nbytes if isinstance(target, np.ndarray) else len(target)):
        raise ValueError("its pixels end early")
