"""The objects of a label image as runs of pixels: the form that measuring, scoring and tiling work on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg_core import measurement as kernel


def to_label_array(labels: ArrayLike, name: str = "labels") -> np.ndarray:
    """Return a user's 2D or 3D label image in a dtype that the kernel reads."""
    array = np.asarray(labels)
    if array.ndim not in (2, 3) or array.size == 0:
        raise NucsegError(f"{name} must be a 2D or 3D label image, not an array of shape {array.shape}")
    if array.dtype.kind == "f":
        if not (np.isfinite(array) & (array == np.rint(array))).all():
            raise NucsegError(f"{name} must hold integers, one for each object")
    elif array.dtype.kind not in "bui":
        raise NucsegError(f"{name} must hold integers, not {array.dtype}")
    return np.ascontiguousarray(
        array, next((dtype for dtype in (np.uint16, np.int32) if np.can_cast(array.dtype, dtype)), np.int64)
    )


@dataclass(frozen=True)
class Objects:
    """Objects in an image of `shape`, whose planes, if it has several, are counted as further rows.

    Attributes
    ----------
    runs : ndarray of int32, shape (m, 3)
        Row, first column, and the column after the last. Each object's runs are together, in raster order.
    offsets : ndarray of int64, shape (n + 1,)
        Where each object's runs begin.
    ids : ndarray of int64, shape (n,)
    """

    runs: np.ndarray
    offsets: np.ndarray
    ids: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def from_labels(cls, labels: ArrayLike, name: str = "labels") -> Objects:
        """The objects in order of id."""
        array = to_label_array(labels, name)
        rows = array.reshape(-1, array.shape[-1])
        count = kernel.count_runs(rows)
        runs, keys = np.empty((count, 3), np.int32), np.empty(count, np.int64)
        kernel.find_runs(rows, runs, keys)
        if keys.min(initial=0) < 0:
            raise NucsegError(f"{name} must not be negative, but one is {keys.min()}")
        sparse_ids = None
        if keys.max(initial=0) > 4 * count:
            sparse_ids, keys = np.unique(keys, return_inverse=True)
        sizes = np.bincount(keys)
        grouped = np.empty_like(runs)
        kernel.group_runs(runs, keys, np.cumsum(sizes) - sizes, grouped)
        ids = np.flatnonzero(sizes) if sparse_ids is None else sparse_ids
        return cls(grouped, _compute_offsets(sizes[sizes > 0]), ids, array.shape)

    @classmethod
    def make_empty(cls, shape: tuple[int, ...]) -> Objects:
        return cls(np.empty((0, 3), np.int32), np.zeros(1, np.int64), np.empty(0, np.int64), shape)

    @classmethod
    def make_full(cls, shape: tuple[int, ...]) -> Objects:
        """One object that covers the image."""
        runs = np.zeros((math.prod(shape[:-1]), 3), np.int32)
        runs[:, 0], runs[:, 2] = np.arange(len(runs)), shape[-1]
        return cls(runs, np.array([0, len(runs)], np.int64), np.ones(1, np.int64), shape)

    @classmethod
    def concatenate(cls, parts: Sequence[Objects]) -> Objects:
        """The objects of all `parts`, which lie in one image."""
        return cls(
            np.concatenate([part.runs for part in parts]),
            _compute_offsets(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.ids for part in parts]),
            parts[0].shape,
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def owners(self) -> np.ndarray:
        """For each run, the index of its object."""
        return np.repeat(np.arange(len(self)), np.diff(self.offsets))

    @cached_property
    def lengths(self) -> np.ndarray:
        return (self.runs[:, 2] - self.runs[:, 1]).astype(np.int64)

    @cached_property
    def areas(self) -> np.ndarray:
        return self.sum_runs(self.lengths)

    @cached_property
    def centres(self) -> np.ndarray:
        """Shape (n, axes); the centre of the image's first pixel is at 0."""
        midpoints = self.runs[:, 1] + (self.lengths - 1) / 2
        return np.stack(
            [
                self.sum_runs(coordinate * self.lengths) / self.areas
                for coordinate in (*self._compute_leading_indices(), midpoints)
            ],
            1,
        )

    @cached_property
    def boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each object's lowest index on each axis, and one more than its highest; both of shape (n, axes)."""
        lines, first_runs = self._compute_leading_indices(), self.offsets[:-1]
        low = [np.minimum.reduceat(coordinate, first_runs) for coordinate in (*lines, self.runs[:, 1])]
        high = [np.maximum.reduceat(coordinate, first_runs) + 1 for coordinate in (*lines, self.runs[:, 2] - 1)]
        return np.stack(low, 1).astype(np.int64), np.stack(high, 1).astype(np.int64)

    @property
    def on_border(self) -> np.ndarray:
        low, high = self.boxes
        has_extent = np.array(self.shape) > 1
        return (((low == 0) | (high == self.shape)) & has_extent).any(1)

    @property
    def first_pixels(self) -> np.ndarray:
        """The index in the flattened image of each object's first pixel."""
        return self._compute_flat_starts(self.runs[self.offsets[:-1]])

    def list_pixel_indices(self) -> np.ndarray:
        """The flat indices of all pixels, in order of object."""
        return _concatenate_ranges(self._compute_flat_starts(self.runs), self.lengths)

    def sum_runs(self, per_run: np.ndarray) -> np.ndarray:
        """The sum over each object's runs."""
        return np.add.reduceat(per_run, self.offsets[:-1])

    def take(self, selection: Any) -> Objects:
        """The objects that a boolean mask or an array of indices selects."""
        sizes = np.diff(self.offsets)[selection]
        runs = self.runs.take(_concatenate_ranges(self.offsets[:-1][selection], sizes), 0)
        return Objects(runs, _compute_offsets(sizes), self.ids[selection], self.shape)

    def with_ids(self, ids: np.ndarray) -> Objects:
        return Objects(self.runs, self.offsets, ids.astype(np.int64), self.shape)

    def translate(self, origin: Sequence[int], shape: tuple[int, ...]) -> Objects:
        """The same objects in an image of `shape`, in which their own image begins at `origin`."""
        runs = self.runs + np.array([origin[-2], origin[-1], origin[-1]], np.int32)
        if len(shape) == 3:
            runs[:, 0] += self.runs[:, 0] // self.shape[1] * (shape[1] - self.shape[1]) + origin[0] * shape[1]
        return Objects(runs, self.offsets, self.ids, shape)

    def paint(self, labels: np.ndarray, ids: np.ndarray, origin: Sequence[int] = (0, 0, 0)) -> None:
        """Draw the objects as `ids` on a contiguous int32 window that begins at `origin`. An id of 0 draws nothing."""
        runs, top = self.runs, origin[-2]
        if labels.ndim == 3:
            planes, rows = np.divmod(runs[:, 0], self.shape[1])
            rows, runs, top = rows - top, runs.copy(), origin[0] * labels.shape[1]
            runs[:, 0] = np.where((rows >= 0) & (rows < labels.shape[1]), planes * labels.shape[1] + rows, top - 1)
            labels = labels.reshape(-1, labels.shape[2])
        kernel.paint_runs(runs, self.offsets, np.ascontiguousarray(ids, np.int32), labels, top, origin[-1])

    def to_labels(self, ids: np.ndarray) -> np.ndarray:
        """Return an int32 label image of `shape` in which the objects have `ids`."""
        labels = np.zeros(self.shape, np.int32)
        self.paint(labels.reshape(-1, self.shape[-1]), ids)
        return labels

    def compute_overlaps(self, other: Objects) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sparse overlap table: index here, index in `other`, and intersection area, sorted by the two indices.

        The objects of `other` must not overlap each other.
        """
        starts, other_starts = self._compute_flat_starts(self.runs), other._compute_flat_starts(other.runs)
        order = np.argsort(other_starts)
        other_starts = other_starts[order]
        stops, other_stops = starts + self.lengths, other_starts + other.lengths[order]
        first = np.searchsorted(other_stops, starts, "right")
        counts = np.searchsorted(other_starts, stops) - first
        run_indices, other_run_indices = np.repeat(np.arange(len(starts)), counts), _concatenate_ranges(first, counts)
        intersections = np.minimum(stops[run_indices], other_stops[other_run_indices]) - np.maximum(
            starts[run_indices], other_starts[other_run_indices]
        )
        columns = max(len(other), 1)
        pairs, cells = np.unique(
            self.owners[run_indices] * columns + other.owners[order[other_run_indices]], return_inverse=True
        )
        return pairs // columns, pairs % columns, np.bincount(cells, intersections, len(pairs)).astype(np.int64)

    def _compute_flat_starts(self, runs: np.ndarray) -> np.ndarray:
        return runs[:, 0].astype(np.int64) * self.shape[-1] + runs[:, 1]

    def _compute_leading_indices(self) -> tuple[np.ndarray, ...]:
        """Each run's index on every axis but the last."""
        rows = self.runs[:, 0]
        return (rows,) if len(self.shape) == 2 else np.divmod(rows, self.shape[1])


def _compute_offsets(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def _concatenate_ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """``arange(start, start + size)`` for each pair, concatenated."""
    return np.arange(sizes.sum()) + np.repeat(starts - np.cumsum(sizes) + sizes, sizes)
