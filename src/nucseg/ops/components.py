"""Connected components and hole filling, in 2D and 3D. Pixels connect through faces, not corners."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from nucseg.ops.chunking import apply_pointwise
from nucseg_core import components as kernel
from nucseg_core import measurement


@dataclass(frozen=True)
class Components:
    """The components of an array as runs along its last axis. Per-component arrays have a background entry 0.

    Attributes
    ----------
    row_offsets : ndarray
        The index of each row's first run, then the number of runs.
    start, stop, component : ndarray of int32
        Each run's columns, and its component from 1 to `count` in raster order.
    """

    shape: tuple[int, ...]
    count: int
    row_offsets: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    component: np.ndarray

    @classmethod
    def from_array(cls, values: np.ndarray, by_plane: bool = False) -> Components:
        """The components of a boolean mask, or the components of each label in an int32 array."""
        rows = _view_as_rows(np.ascontiguousarray(values))
        row_offsets = np.empty(len(rows) + 1, np.int64)
        measurement.count_runs(rows, row_offsets)
        start, stop, component = np.empty((3, row_offsets[-1]), np.int32)
        count = (
            kernel.link_runs(rows, values.shape[-2], not by_plane, row_offsets, start, stop, component)
            if len(start)
            else 0
        )
        return cls(values.shape, count, row_offsets, start, stop, component)

    def compute_areas(self) -> np.ndarray:
        return np.bincount(self.component, self.stop - self.start, self.count + 1)

    def touches_border(self, by_plane: bool = False) -> np.ndarray:
        """Whether each component touches a face of the array; `by_plane` ignores the first and last plane."""
        z, y = np.divmod(np.repeat(np.arange(len(self.row_offsets) - 1), np.diff(self.row_offsets)), self.shape[-2])
        touching = (self.start == 0) | (self.stop == self.shape[-1]) | (y == 0) | (y == self.shape[-2] - 1)
        if len(self.shape) == 3 and not by_plane:
            touching |= (z == 0) | (z == self.shape[0] - 1)
        return np.bincount(self.component[touching], minlength=self.count + 1) > 0

    def paint(self, values: np.ndarray | None = None, out: np.ndarray | None = None) -> np.ndarray:
        """Write each component's number, or its entry in `values` unless that is 0, to `out` or to new labels."""
        out = np.zeros(self.shape, np.int32) if out is None else out
        run_values = self.component if values is None else values[self.component].astype(np.int32)
        kernel.paint_runs(_view_as_rows(out), self.row_offsets, self.start, self.stop, run_values)
        return out


def label_components(values: np.ndarray, min_area: float = 0) -> tuple[np.ndarray, int]:
    """Return int32 labels 1..n in raster order, and n, for the components of a mask or of int32 labels."""
    components = Components.from_array(values)
    keep = components.compute_areas() >= max(min_area, 1)
    return components.paint(build_renumbering(keep)), int(keep.sum())


def fill_holes(mask: np.ndarray, max_area: float = np.inf, by_plane: bool = False) -> np.ndarray:
    """Return a copy of a boolean mask with holes of up to `max_area` filled; `by_plane` takes each plane alone."""
    holes = Components.from_array(~mask, by_plane)
    return holes.paint(~holes.touches_border(by_plane) & (holes.compute_areas() <= max_area), mask.copy())


def extract_largest_component(mask: np.ndarray) -> np.ndarray:
    """Return the largest component of a boolean mask, with its holes filled. An empty mask stays empty."""
    components = Components.from_array(mask)
    return fill_holes(components.paint() == max(1, components.compute_areas().argmax()))


def apply_lookup_table(table: np.ndarray, labels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """``table[labels]`` for an int32 or float32 table, without NumPy's 64-bit copy of the labels."""
    out = np.empty(labels.shape, table.dtype) if out is None else out
    apply_pointwise(partial(kernel.apply_lookup_table, table.view(np.int32)), labels.ravel(), out.view(np.int32))
    return out


def build_renumbering(keep: np.ndarray) -> np.ndarray:
    """Return new int32 ids from 1 where `keep` is true, and 0 elsewhere."""
    return np.cumsum(keep, dtype=np.int32) * keep


def _view_as_rows(array: np.ndarray) -> np.ndarray:
    return (array.view(np.uint8) if array.dtype == bool else array).reshape(-1, array.shape[-1])
