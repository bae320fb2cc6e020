"""Read windows from any kind of array, without loading the rest."""

import mmap
import os
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from nucseg.core.channels import RGB_NAMES, resolve_channel
from nucseg.core.errors import NucsegError
from nucseg.core.pixels import move_channels_last, to_kernel_pixels
from nucseg.core.threads import get_thread_count
from nucseg.tiling.plan import Window


class Source(Protocol):
    """A 2D image or a volume. `portable` is whether a worker that receives it can read the pixels by itself."""

    portable: bool

    @property
    def shape(self) -> tuple[int, ...]: ...

    def read(self, window: Window) -> np.ndarray:
        """Return the channels to segment, on a last axis, in their stored dtype."""


class ArraySource:
    """A NumPy, memory-mapped, Zarr or Dask array, or anything else that has a shape and can be sliced."""

    def __init__(
        self,
        array: Any,
        channel_axis: int | None = None,
        spatial_axes: int = 2,
        channel: int | str | None = None,
        channel_names: Sequence[str] | None = None,
    ) -> None:
        if not (hasattr(array, "shape") and isinstance(getattr(array, "dtype", None), np.dtype)):
            if isinstance(array, str | os.PathLike):
                raise NucsegError(f"expected pixels, not the path {array}: read it with nucseg.io.read_image")
            array = np.asarray(array)
        placeholder = np.broadcast_to(np.zeros((), array.dtype), array.shape)
        *shape, count = move_channels_last(placeholder, channel_axis, spatial_axes).shape
        if channel_names is None and channel_axis is None and count == 3:
            channel_names = RGB_NAMES
        self.channel = resolve_channel(channel, channel_names, count)
        self.channel_count = count if self.channel is None else 1
        self.shape, self.dtype = tuple(shape), array.dtype
        self._array, self._channel_axis = array, channel_axis
        self._is_mapped = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) and array.mode != "c"
        self._library = type(array).__module__.partition(".")[0]
        self.portable = self._is_mapped or self._library in ("zarr", "dask")

    @property
    def chunks(self) -> tuple[int, ...]:
        """The spatial shape of the units that the array decodes whole."""
        chunks = [int(np.max(lengths)) for lengths in getattr(self._array, "chunks", None) or [1] * 4]
        if self._channel_axis is not None:
            del chunks[self._channel_axis]
        return tuple(chunks[: len(self.shape)])

    def with_channel(self, channel: int) -> ArraySource:
        return ArraySource(self._array, self._channel_axis, len(self.shape), channel)

    def read(self, window: Window | None = None) -> np.ndarray:
        """Return a `window`, or by default the whole image or stack."""
        crop = self._array
        if window is not None:
            index = list(window.to_slices())
            if self._channel_axis is not None:
                index.insert(self._channel_axis % len(crop.shape), slice(None))
            crop = crop[tuple(index)]
            if self._library == "dask" and not _is_held_by_workers(crop):
                threads = get_thread_count()  # 1 where the tiles themselves run in parallel
                crop = crop.compute(scheduler="threads" if threads > 1 else "synchronous", num_workers=threads)
        pixels = move_channels_last(crop, self._channel_axis, len(self.shape))
        return pixels if self.channel is None else pixels[..., self.channel, None]

    def __reduce__(self) -> tuple[Any, ...]:
        array, arguments = self._array, (self._channel_axis, len(self.shape), self.channel)
        if not self._is_mapped:
            return ArraySource, (array, *arguments)
        layout = array.dtype, "r", array.offset, array.shape, "F" if np.isfortran(array) else "C"
        return _open_mapped_source, (array.filename, layout, *arguments)


def to_finite_pixels(pixels: np.ndarray) -> np.ndarray:
    """`to_kernel_pixels` for a part of an image, which may hold no finite pixel at all."""
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all(-1).any():
        return np.zeros(pixels.shape, np.float32)
    return to_kernel_pixels(pixels, warn=False)


def _open_mapped_source(filename: str, layout: tuple[Any, ...], *arguments: Any) -> ArraySource:
    return ArraySource(np.memmap(filename, *layout), *arguments)


def _is_held_by_workers(array: Any) -> bool:
    return "distributed" in sys.modules and bool(sys.modules["distributed"].futures_of(array))
