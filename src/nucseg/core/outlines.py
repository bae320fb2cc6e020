"""Outlines of labels along pixel edges."""

from dataclasses import dataclass

import numpy as np

from nucseg_core import measurement, tracing


@dataclass(frozen=True)
class Outlines:
    """The rings around every label, by id. Each 4-connected part has its shell, then its holes.

    No ring touches itself, and shells run clockwise on the screen.

    Attributes
    ----------
    corners : ndarray of int32, shape (n, 2)
        (x, y), with the image's corner at 0.
    starts, stops : ndarray of int64
        Ring i is ``corners[starts[i]:stops[i]]``; its first corner is not repeated.
    shells : ndarray of bool
        Whether each ring is a shell.
    ids : ndarray of int32
        The labels that occur, ascending.
    first_rings : ndarray of int64
        Label ``ids[k]`` has the rings from ``first_rings[k]`` up to ``first_rings[k + 1]``.
    """

    corners: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    shells: np.ndarray
    ids: np.ndarray
    first_rings: np.ndarray

    def get_rings(self, index: int) -> list[np.ndarray]:
        """Return the rings of label ``ids[index]``."""
        rings = range(self.first_rings[index], self.first_rings[index + 1])
        return [self.corners[self.starts[ring] : self.stops[ring]] for ring in rings]

    def select_largest_shells(self) -> list[np.ndarray]:
        """Return the ring that encloses the largest area, for each label."""
        return [max(self.get_rings(index), key=_compute_signed_area) for index in range(len(self.ids))]


def _compute_signed_area(ring: np.ndarray) -> int:
    x, y = ring.T.astype(np.int64)
    return int(x[:-1] @ np.diff(y) + x[-1] * (y[0] - y[-1]))


def trace_outlines(labels: np.ndarray) -> Outlines:
    """Return the outlines of a 2D label image, which enclose exactly its pixels."""
    plane = np.ascontiguousarray(labels, np.int32)
    row_offsets = np.empty(len(plane) + 1, np.int64)
    runs = measurement.count_runs(plane, row_offsets)
    corners = np.empty((4 * runs, 2), np.int32)
    rings = np.empty((runs, 4), np.int64)
    count = tracing.trace_rings(plane, row_offsets, np.empty((runs, 4), np.int64), corners, rings)
    rings = rings[:count]
    ids, parts, starts, stops = np.ascontiguousarray(rings[np.lexsort((rings[:, 1], rings[:, 0]))].T)
    first_rings = np.flatnonzero(np.diff(ids, prepend=-1, append=-1))
    return Outlines(
        corners[: stops.max(initial=0)],
        starts,
        stops,
        np.diff(parts, prepend=-1) != 0,
        ids[first_rings[:-1]].astype(np.int32),
        first_rings if count else np.zeros(1, np.int64),
    )
