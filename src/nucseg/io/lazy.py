"""Arrays that read only the indexed region."""

import math
import operator
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nucseg.core.errors import NucsegError

PIXEL_LIMIT = 2**31
"""The maximum number of values (pixels times channels) in one read."""

_MAX_STRIDED_SIZE = 2**24

Box = tuple[slice, ...]
"""One slice for every axis, each with a start and a stop inside the array, not empty, and with no step."""


class LazyArray:
    """A read-only array that is indexed with integers and slices, from any number of threads.

    Parameters
    ----------
    read : callable
        Returns the values in a `Box`, with every axis kept.
    name : str
        The file's name, for messages.
    chunks : tuple of int, optional
        The shape of the units that are decoded whole, however little of one is read, if the format states it.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: DTypeLike,
        read: Callable[[Box], np.ndarray],
        name: str,
        chunks: tuple[int, ...] | None = None,
    ) -> None:
        self.shape = tuple(int(length) for length in shape)
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.name, self.chunks = name, chunks
        self._read = read

    def __repr__(self) -> str:
        return f"LazyArray({self.name!r}, shape={self.shape}, dtype={self.dtype})"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return (np.array if copy else np.asarray)(self[...], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        keys = list(key) if isinstance(key, tuple) else [key]
        ellipsis = next((axis for axis, part in enumerate(keys) if part is Ellipsis), len(keys))
        keys[ellipsis : ellipsis + 1] = [slice(None)] * (self.ndim - len(keys) + (ellipsis < len(keys)))
        if len(keys) != self.ndim:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        spans, result_key = [], list[Any]()
        for part, length in zip(keys, self.shape, strict=True):
            if isinstance(part, slice):
                span = range(length)[part]
                spans.append(span if span.step > 0 else span[::-1])
                result_key.append(slice(None, None, 1 if span.step > 0 else -1))
            else:
                index = range(length)[operator.index(part)]
                spans.append(range(index, index + 1))
                result_key.append(0)
        check_size([len(span) for span in spans], self.name)
        return self._read_spans(spans)[tuple(result_key)]

    def _read_spans(self, spans: list[range]) -> np.ndarray:
        if not all(spans):
            return np.empty([len(span) for span in spans], self.dtype)
        box = tuple(slice(span[0], span[-1] + 1) for span in spans)
        strided = [axis for axis, span in enumerate(spans) if span.step > 1 and len(span) > 1]
        if strided and math.prod(get_box_shape(box)) > _MAX_STRIDED_SIZE:
            # Bisect, so that a strided read of a slide does not hold the whole box in memory.
            axis = max(strided, key=lambda axis: get_box_shape(box)[axis])
            middle = len(spans[axis]) // 2
            halves = (spans[axis][:middle], spans[axis][middle:])
            return np.concatenate(
                [self._read_spans([*spans[:axis], half, *spans[axis + 1 :]]) for half in halves], axis
            )
        values = self._read(box).astype(self.dtype, copy=False)
        return values[tuple(slice(None, None, span.step) for span in spans)].copy() if strided else values


def get_box_shape(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def check_size(shape: Sequence[int], name: str) -> None:
    """Raise if `shape` has more than `PIXEL_LIMIT` values."""
    if math.prod(shape) > PIXEL_LIMIT:
        size = " x ".join(str(length) for length in shape if length != 1)
        raise NucsegError(f"{name}: {size} pixels in one read is beyond the limit of {PIXEL_LIMIT:,}")


def read_planes(box: Box, leading: int, read_plane: Callable[[tuple[int, ...], Box], np.ndarray]) -> np.ndarray:
    """Read a box of an array that is stored as one plane for each index along its first `leading` axes."""
    shape = get_box_shape(box)
    values = None
    for offset in np.ndindex(shape[:leading]):
        plane = read_plane(tuple(span.start + step for span, step in zip(box, offset, strict=False)), box[leading:])
        if math.prod(shape[:leading]) == 1:
            return plane.reshape(shape)
        if values is None:
            values = np.empty(shape, plane.dtype)
        values[offset] = plane
    assert values is not None
    return values


def create_cached_array(
    shape: Sequence[int], dtype: DTypeLike, decode: Callable[[], np.ndarray], name: str, resources: ExitStack
) -> LazyArray:
    """Return an array that calls `decode` on its first read, and caches the result until `resources` is closed."""
    check_size(shape, name)
    lock = threading.Lock()
    cache: list[np.ndarray] = []
    resources.callback(cache.clear)

    def read(box: Box) -> np.ndarray:
        with lock:
            if not cache:
                cache.append(decode().reshape(shape))
        return cache[0][box].copy()

    return LazyArray(shape, dtype, read, name)


def copy_overlap(target: np.ndarray, box: Box, source: np.ndarray, origin: Sequence[int]) -> None:
    """Copy the overlap of `source`, which starts at `origin`, into `target`, which covers `box`."""
    target_key, source_key = [], []
    for span, start, length in zip(box, origin, source.shape, strict=True):
        low = max(span.start, start)
        high = max(low, min(span.stop, start + length))
        target_key.append(slice(low - span.start, high - span.start))
        source_key.append(slice(low - start, high - start))
    target[tuple(target_key)] = source[tuple(source_key)]
