"""The layout of the tiles of an image, and of the blocks of a volume. Both are called tiles here."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np

from nucseg.core.errors import NucsegError, Parameter

LARGE_PIXELS = 4096 * 4096
TILE_SIDE = 2048
MIN_TILE_SIDE = 32
MAX_VOLUME_ROWS = 2**30  # planes times rows; `Objects` numbers them in 32 bits, and pads them to measure surfaces

type Shape = tuple[int, ...]
type PerAxis = int | Sequence[int] | np.ndarray


def is_large(shape: Sequence[int]) -> bool:
    """Return whether an image of `shape`, (Y, X) or (Z, Y, X), is tiled by default, and estimated from a sample."""
    return math.prod(shape) > LARGE_PIXELS


def validate_tile_side(side: object) -> None:
    if side is not None and not (isinstance(side, Integral) and int(side) >= MIN_TILE_SIDE):
        raise NucsegError(
            t"{Parameter('tile')} must be an integer number of pixels, {MIN_TILE_SIDE} or more, not {side!r}"
        )


class Window(NamedTuple):
    """A box of pixels, with the first index inside it and the first index outside it on each axis."""

    start: Shape
    stop: Shape

    @classmethod
    def from_shape(cls, shape: Sequence[int] | np.ndarray, start: PerAxis = 0) -> Window:
        return cls(_to_tuple(np.zeros(len(shape), int) + start), _to_tuple(np.add(shape, start)))

    @classmethod
    def from_boxes(cls, low: np.ndarray, high: np.ndarray) -> Window:
        """Return the bounding box of `Objects.boxes`."""
        return cls(_to_tuple(low.min(0)), _to_tuple(high.max(0)))

    @property
    def shape(self) -> Shape:
        return tuple(stop - start for start, stop in zip(*self, strict=True))

    def to_slices(self, origin: PerAxis = 0) -> tuple[slice, ...]:
        """Return its slices in an array that begins at `origin`."""
        return tuple(map(slice, *np.subtract(self, origin).tolist(), strict=True))

    def expand(self, margin: PerAxis, bounds: Window, grid: PerAxis = 1) -> Window:
        """Return it with `margin` on each side, rounded out to multiples of `grid` and clipped to `bounds`."""
        start, stop = np.subtract(self.start, margin) // grid * grid, -(-np.add(self.stop, margin) // grid) * grid
        return Window(_to_tuple(np.maximum(start, bounds.start)), _to_tuple(np.minimum(stop, bounds.stop)))


@dataclass(frozen=True)
class Grid:
    """Cells of `cell_shape` that cover an image of `shape`, numbered in raster order."""

    shape: Shape
    cell_shape: Shape

    @property
    def bounds(self) -> Window:
        return Window((0,) * len(self.shape), self.shape)

    @property
    def counts(self) -> Shape:
        """The number of cells along each axis."""
        return tuple(-(-length // side) for length, side in zip(self.shape, self.cell_shape, strict=True))

    def __len__(self) -> int:
        return math.prod(self.counts)

    def __iter__(self) -> Iterator[Window]:
        spans = (
            [(start, min(start + side, length)) for start in range(0, length, side)]
            for length, side in zip(self.shape, self.cell_shape, strict=True)
        )
        return (Window(*zip(*cell, strict=True)) for cell in itertools.product(*spans))

    def get_cell(self, index: int) -> Window:
        start = np.multiply(np.unravel_index(index, self.counts), self.cell_shape)
        return Window(_to_tuple(start), _to_tuple(np.minimum(start + self.cell_shape, self.shape)))

    def find_cells(self, window: Window, margin: PerAxis = 0) -> list[int]:
        """Return the indices of the cells within `margin` pixels of `window`."""
        indices, expanded = [0], window.expand(margin, self.bounds)
        for start, stop, side, count in zip(*expanded, self.cell_shape, self.counts, strict=True):
            indices = [index * count + step for index in indices for step in range(start // side, -(-stop // side))]
        return indices


@dataclass(frozen=True)
class Plan(Grid):
    """Tiles: each owns the nuclei whose centres lie in its cell, and reads a `halo` round it.

    Windows begin at multiples of `alignment`, so that all tiles bin the same pixels together.
    """

    halo: Shape
    alignment: Shape

    @classmethod
    def for_image(cls, shape: Shape, halo: int, alignment: int, side: int | None = None) -> Plan:
        default_side = TILE_SIDE * min(math.ceil(6 * halo / TILE_SIDE), 2) if is_large(shape) else max(shape)
        # A cell narrower than the halo would multiply the work and save no memory.
        return cls(shape, (max(int(side or default_side), halo),) * 2, (halo,) * 2, (alignment,) * 2)

    @classmethod
    def for_volume(cls, shape: Shape, halo: Shape, alignment: Shape, max_voxels: float, side: int | None) -> Plan:
        """Return blocks `side` pixels wide, or by default the ones with the least halo that read `max_voxels` each."""
        if shape[0] * shape[1] > MAX_VOLUME_ROWS:
            raise NucsegError(f"a volume of shape {shape} has more than {MAX_VOLUME_ROWS:,} rows in all its planes")
        if side:  # as many halos deep as wide
            return cls(shape, tuple(max(int(side) * size // halo[-1], size) for size in halo), halo, alignment)

        def compute_cost(split: Sequence[_Split]) -> tuple[float, int]:
            window_voxels = math.prod(axis.max_window for axis in split)
            return max(window_voxels, max_voxels), math.prod(axis.total for axis in split)

        best = min(itertools.product(*map(_list_splits, shape, halo, alignment, strict=True)), key=compute_cost)
        return cls(shape, tuple(axis.side for axis in best), halo, alignment)

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3

    @property
    def max_overhang(self) -> Shape:
        """The maximum distance by which a tile's nuclei extend outside its cell."""
        return _to_tuple(np.add(self.halo, self.alignment))

    @property
    def tolerance(self) -> Shape:
        """The distance outside its cell within which a tile reports centroids, in case its neighbour disagrees."""
        return tuple(max(size // 4, 1) for size in self.halo)

    def get_window(self, index: int) -> Window:
        return self.get_cell(index).expand(self.halo, self.bounds, self.alignment)

    def find_neighbours(self, index: int) -> list[int]:
        """Return the other tiles whose nuclei could overlap this one's."""
        margin = [2 * size for size in self.max_overhang]
        return [other for other in self.find_cells(self.get_cell(index), margin) if other != index]

    def compute_border_distances(self, centres: np.ndarray, index: int) -> np.ndarray:
        """Return the distance of each centroid from the border of a cell, in halos; negative outside."""
        cell = self.get_cell(index)
        return (np.minimum(centres + 0.5 - cell.start, cell.stop - (centres + 0.5)) / self.halo).min(1)


class _Split(NamedTuple):
    """Along one axis: the side of a cell, the length of the longest window, and the sum of all windows' lengths."""

    side: int
    max_window: int
    total: int


def _list_splits(length: int, halo: int, alignment: int) -> list[_Split]:
    """Return divisions of an axis into cells of nearly equal size, no narrower than `halo`, from coarse to fine."""
    counts = np.unique(np.geomspace(1, max(length // halo, 1), 48).round().astype(int))
    splits = []
    for side in dict.fromkeys((-(-length // (counts * alignment)) * alignment).tolist()):
        starts = np.arange(0, length, side)
        windows = np.minimum(starts + side + halo, length) - np.maximum(starts - halo, 0)
        splits.append(_Split(side, int(windows.max()), int(windows.sum())))
    return splits


def _to_tuple(values: np.ndarray) -> Shape:
    return tuple(values.tolist())
