"""An uncompressed copy of an image whose strips or chunks are so wide that tiles would decode each many times."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nucseg import io
from nucseg.core.atomic import write_atomically
from nucseg.io.lazy import copy_overlap
from nucseg.tiling.plan import Grid, Shape, Window

_TYPICAL_WINDOWS = {2: (2048, 2048), 3: (192, 384, 384)}  # by the number of axes
_MAX_DECODING_FACTORS = {2: 2, 3: 4}  # pixels decoded for each one read
_PART_VALUES = 2**23
_MAX_FREE_SPACE_FRACTION = 0.5


@dataclass(frozen=True)
class DecodedCopy:
    """A file in `directory` for each cell of `grid`, which consists of whole chunks."""

    directory: Path
    grid: Grid

    @classmethod
    def create_if_needed(cls, channels: io.LazyArray, chunks: Shape, directory: Path) -> DecodedCopy | None:
        """Return the layout of a copy, or None if windows are cheap to read or the disk has too little space."""
        shape = channels.shape[:-1]
        window = np.minimum(_TYPICAL_WINDOWS[len(shape)], shape)
        if np.prod(np.minimum(window + chunks - 1, shape) / window) <= _MAX_DECODING_FACTORS[len(shape)]:
            return None
        space = shutil.disk_usage(directory).free + sum(path.stat().st_size for path in directory.glob("copy-*.npy"))
        if channels.size * channels.dtype.itemsize > _MAX_FREE_SPACE_FRACTION * space:
            return None
        cell_shape = np.minimum(chunks, shape)
        while 2 * math.prod(cell_shape) * channels.shape[-1] <= _PART_VALUES and (cell_shape < shape).any():
            cell_shape[np.where(cell_shape < shape, cell_shape, np.inf).argmin()] *= 2
        return cls(directory, Grid(shape, tuple(cell_shape.tolist())))

    def write_part(self, channels: io.LazyArray, index: int) -> None:
        if not self._get_part_path(index).exists():
            with write_atomically(self._get_part_path(index)) as partial:
                np.save(partial, np.ascontiguousarray(channels[self.grid.get_cell(index).to_slices()]))

    def read(self, channels: io.LazyArray, window: Window) -> np.ndarray:
        values = np.empty((*window.shape, channels.shape[-1]), channels.dtype)
        box = (*window.to_slices(), slice(0, channels.shape[-1]))
        for index in self.grid.find_cells(window):
            part = np.load(self._get_part_path(index), mmap_mode="r")
            copy_overlap(values, box, part, (*self.grid.get_cell(index).start, 0))
        return values

    def _get_part_path(self, index: int) -> Path:
        return self.directory / f"copy-{index}.npy"
