"""One frame of an image file or of a lazy array, which any worker can open for itself."""

import threading
import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nucseg import io
from nucseg.core.errors import NucsegError
from nucseg.io.axes import resolve_axes
from nucseg.io.lazy import Box
from nucseg.io.scene import Scene
from nucseg.slides.decoded_copy import DecodedCopy
from nucseg.tiling.plan import Shape, Window
from nucseg.tiling.source import ArraySource
from nucseg.tiling.tasks import Runner


@dataclass(frozen=True)
class ArrayImage:
    """An array in the place of a file. `spacing` is a volume's voxel size (z, y, x) in micrometres."""

    source: ArraySource
    is_rgb: bool
    spacing: tuple[float, ...] | None
    name = "the array"
    paths = ()

    def open_file(self) -> io.ImageFile:
        source = self.source

        def read_box(box: Box) -> np.ndarray:
            window = Window(*zip(*((span.start, span.stop) for span in box[:-1]), strict=True))
            return source.read(window)[..., box[-1]]

        shape = (*source.shape, source.channel_count)
        pixels = io.LazyArray(shape, source.dtype, read_box, self.name, (*source.chunks, 1))
        axes = "ZYX"[-len(source.shape) :] + ("S" if self.is_rgb else "C")
        scene = Scene("", axes, pixels, calibration=io.Calibration(*reversed(self.spacing or ())))
        return io.ImageFile(Path(), "array", (scene,), ExitStack())


type SlideSource = Path | io.FileGroup | ArrayImage


class Slide:
    """A `tiling.source.Source`. A copy in another process opens the file again, when it is first read."""

    portable = True

    def __init__(
        self, source: SlideSource, selection: io.Selection, index: int, copy: DecodedCopy | None = None
    ) -> None:
        self.source, self.selection, self.index = source, selection, index
        self.paths = (source,) if isinstance(source, Path) else source.paths
        self._copy = copy
        self._frame: io.Frame | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Slide, (self.source, self.selection, self.index, self._copy)

    @property
    def frame(self) -> io.Frame:
        with self._lock:
            if self._frame is None:
                source = self.source
                self._file = source.open_file() if isinstance(source, ArrayImage) else io.open_image(source)
                self._close = weakref.finalize(self, self._file.close)
                frames = io.frames(self._file, self.selection)
                if not 0 <= self.index < len(frames):
                    raise NucsegError(f"{source.name}: its frames are 0 to {len(frames) - 1}, not {self.index}")
                self._frame = frames[self.index]
            return self._frame

    @property
    def shape(self) -> Shape:
        return self.frame.shape

    def read(self, window: Window) -> np.ndarray:
        if self._copy:
            return self.read_all_channels(window)[..., self.segmented_channels]
        return self.frame.channels[(*window.to_slices(), self.segmented_channels)]

    def read_all_channels(self, window: Window) -> np.ndarray:
        return self._copy.read(self.frame.channels, window) if self._copy else self.frame.channels[window.to_slices()]

    def prepare_reading(self, directory: Path, runner: Runner) -> None:
        """Make windows cheap to read, by a copy in `directory` if the file's own layout does not allow it."""
        if copy := DecodedCopy.create_if_needed(self.frame.channels, self._read_chunk_shape(), directory):
            runner.map(partial(self._copy_part, copy), range(len(copy.grid)))
            self._copy = copy

    def _copy_part(self, copy: DecodedCopy, index: int) -> None:
        copy.write_part(self.frame.channels, index)

    def _read_chunk_shape(self) -> Shape:
        """Return the shape of the units in which the frame is decoded; whole planes for a volume, if it is unknown."""
        if isinstance(self.source, io.FileGroup):
            with io.open_image(self.paths[0]) as file:
                scene, axes = file.scenes[0], file.scenes[0].axes
        else:
            scene = self._file.scenes[self.frame.position.get("scene", 1) - 1]
            axes = scene.axes if scene.palette is not None else resolve_axes(scene, self.selection)
        if scene.pixels.chunks is None:
            return (1, *self.shape[1:]) if self.frame.is_volume else (1, 1)
        lengths = dict(zip(axes, scene.pixels.chunks, strict=True))
        return tuple(lengths.get(letter, 1) for letter in "ZYX"[-len(self.shape) :])

    @property
    def segmented_channels(self) -> slice:
        index = self.frame.selected_channels
        return index if isinstance(index, slice) else slice(index, index + 1)

    def read_stamp(self) -> int:
        """Return a number that changes when any of the image's files does."""
        files = (path.stat() for root in self.paths for path in (root, *root.rglob("*")) if path.is_file())
        return sum(hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns)) for status in files)

    def close(self) -> None:
        if hasattr(self, "_close"):
            self._close()
