"""Labels as a pyramid of compressed chunks, rendered block by block.

Each level is a nearest-neighbour subsample of the previous one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from nucseg.core.objects import Objects
from nucseg.io.scene import PyramidLevel
from nucseg.slides.job import PaintList, paint_labels
from nucseg.slides.store import pack_objects, save_arrays
from nucseg.tiling.plan import Grid, Shape, Window
from nucseg.tiling.tasks import Runner

CHUNK_SIZE = 512
BLOCK_SHAPES = {2: (2048, 2048), 3: (64, 512, 512)}
"""What one task renders, by the number of axes. Each is a multiple of the writers' chunks."""

Chunks = dict[Shape, bytes]
"""The non-empty chunks, by their index on each axis of their level."""

type ChunkWriter = Callable[[int, int, Chunks], None]


def halve_levels(shape: Shape) -> tuple[PyramidLevel, ...]:
    """Return the levels with which halving y and x reduces them to `CHUNK_SIZE`. Every level has all planes."""
    return tuple(
        PyramidLevel(
            (*shape[:-2], *(-(-length >> level) for length in shape[-2:])),
            (1.0, 2.0**level, 2.0**level)[-len(shape) :],
            (0.0,) * len(shape),
        )
        for level in range(((max(shape[-2:]) - 1) // CHUNK_SIZE).bit_length() + 1)
    )


@dataclass(frozen=True)
class Pyramid:
    """The layout of a label pyramid, whose `levels` have the axes (Y, X) or (Z, Y, X)."""

    levels: tuple[PyramidLevel, ...]
    chunk_shape: Shape
    max_id: int
    scratch_directory: Path
    compress: Callable[[np.ndarray], bytes]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("<u2" if self.max_id < 2**16 else "<u4")

    def get_blocks(self, level: int) -> Grid:
        return Grid(self.levels[level].shape, BLOCK_SHAPES[len(self.chunk_shape)])

    def encode_chunk(self, labels: np.ndarray) -> bytes:
        chunk = (np.empty if labels.shape == self.chunk_shape else np.zeros)(self.chunk_shape, self.dtype)
        chunk[*map(slice, labels.shape)] = labels
        return self.compress(chunk)

    def render(self, get_paint_list: Callable[[Window], PaintList], write_chunks: ChunkWriter, runner: Runner) -> None:
        """Render each non-empty block in the workers, and call ``write_chunks(level, block, chunks)``."""
        subsamples: dict[int, Path] = {}
        for level in range(len(self.levels)):
            tasks, source_indices = [], self._get_source_indices(level) if level else []
            for block, cell in enumerate(self.get_blocks(level)):
                if level == 0:
                    paint_list = get_paint_list(cell)
                else:
                    start = tuple(axis[index] for axis, index in zip(source_indices, cell.start, strict=True))
                    stop = tuple(axis[index - 1] + 1 for axis, index in zip(source_indices, cell.stop, strict=True))
                    parts = self.get_blocks(level - 1).find_cells(Window(start, stop))
                    paint_list = [(subsamples[part], None) for part in parts if part in subsamples]
                tasks += [(level, block, paint_list)] if paint_list else []
            paths = runner.map(partial(self._render_block, write_chunks), tasks)
            subsamples = {block: path for (_, block, _), path in zip(tasks, paths, strict=True) if path}

    def _get_source_indices(self, level: int) -> list[np.ndarray]:
        """Return, for each axis, the index in the previous level that each index of `level` is taken from."""
        target, source = self.levels[level], self.levels[level - 1]
        indices = []
        for axis, length in enumerate(target.shape):
            coordinates = target.translation[axis] + target.scale[axis] * np.arange(length)
            nearest = np.floor((coordinates - source.translation[axis]) / source.scale[axis] + 0.499)
            indices.append(nearest.clip(0, source.shape[axis] - 1).astype(int))
        return indices

    def _render_block(self, write_chunks: ChunkWriter, task: tuple[int, int, PaintList]) -> Path | None:
        """Write the chunks of a block. If its part of the next level has labels, save that part and return the path."""
        level, block, paint_list = task
        blocks = self.get_blocks(level)
        window = blocks.get_cell(block)
        labels, chunks = paint_labels(paint_list, window, blocks.shape), {}
        for cell in Grid(window.shape, self.chunk_shape):
            if (part := labels[cell.to_slices()]).max():
                chunks[tuple((np.add(window.start, cell.start) // self.chunk_shape).tolist())] = self.encode_chunk(part)
        if chunks:
            write_chunks(level, block, chunks)
        if not chunks or level + 1 == len(self.levels):
            return None
        origin = []
        for axis, (indices, *span) in enumerate(zip(self._get_source_indices(level + 1), *window, strict=True)):
            start, stop = np.searchsorted(indices, span).tolist()
            labels = labels[(slice(None),) * axis + (_to_slice(indices[start:stop] - span[0]),)]
            origin.append(start)
        if not labels.size or not (objects := Objects.from_labels(labels)):
            return None
        objects = objects.translate(origin, self.levels[level + 1].shape)
        path = self.scratch_directory / f"subsample-{level}-{block}.npz"
        save_arrays(path, **pack_objects(objects))
        return path


def _to_slice(indices: np.ndarray) -> slice | np.ndarray:
    """Return ascending, evenly spaced `indices` as a slice, which selects without a copy; others as they are."""
    steps = np.unique(np.diff(indices))
    return slice(indices[0], indices[-1] + 1, steps[0]) if len(steps) == 1 and steps[0] > 0 else indices
