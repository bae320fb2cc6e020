"""The sparse table of overlaps between true and found objects, from which every score is computed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.errors import NucsegError
from nucseg.core.objects import Objects

BACKGROUND = -1


@dataclass(frozen=True)
class Overlap:
    """Two sets of objects, and for each overlapping pair its two indices and its intersection in pixels."""

    truth: Objects
    found: Objects
    truth_index: np.ndarray
    found_index: np.ndarray
    intersections: np.ndarray

    @classmethod
    def from_labels(cls, truth: ArrayLike, labels: ArrayLike, min_area: float = 0) -> Overlap:
        expected, found = Objects.from_labels(truth, "the truth"), Objects.from_labels(labels)
        if expected.shape != found.shape:
            raise NucsegError(f"the truth has shape {expected.shape}, but the labels have shape {found.shape}")
        if min_area:
            found = found.take(found.areas >= min_area)
        return cls(expected, found, *expected.compute_overlaps(found))

    def transpose(self) -> Overlap:
        return Overlap(self.found, self.truth, self.found_index, self.truth_index, self.intersections)

    def count_background_pixels(self) -> np.ndarray:
        """Count the pixels of each found object that lie on the truth's background."""
        return self.found.areas - np.bincount(self.found_index, self.intersections, len(self.found))

    def assign_objects(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each found object's most overlapping true index (lowest on ties) or BACKGROUND, and the overlap."""
        order = np.lexsort((self.truth_index, -self.intersections, self.found_index))
        best = order[np.unique(self.found_index[order], return_index=True)[1]]
        best = best[self.intersections[best] > self.count_background_pixels()[self.found_index[best]]]
        assigned_indices, intersections = np.full(len(self.found), BACKGROUND), np.zeros(len(self.found), np.int64)
        assigned_indices[self.found_index[best]] = self.truth_index[best]
        intersections[self.found_index[best]] = self.intersections[best]
        return assigned_indices, intersections

    def find_matches(self, min_iou: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that are one-to-one pairs with an IoU of at least `min_iou`, and their IoU."""
        iou = self.intersections / (
            self.truth.areas[self.truth_index] + self.found.areas[self.found_index] - self.intersections
        )
        rows = np.flatnonzero(iou >= min_iou)
        # From 0.5 up, an object has two partners only when they are its exact halves, and either is valid.
        for index in (self.found_index, self.truth_index):
            rows = rows[np.unique(index[rows], return_index=True)[1]]
        return rows, iou[rows]


def match(truth: ArrayLike, labels: ArrayLike, iou: float = 0.5) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pair true and found objects one to one.

    Parameters
    ----------
    truth, labels : array_like of int
        Label images of one shape, 2D or 3D.
    iou : float
        The minimum intersection over union of a pair, from 0.5 to 1.

    Returns
    -------
    truth_ids, found_ids, ious : ndarray
        One entry for each pair, in order of the true id.
    """
    if not 0.5 <= iou <= 1:
        raise NucsegError(f"iou must be from 0.5 to 1, not {iou!r}")
    table = Overlap.from_labels(truth, labels)
    rows, ious = table.find_matches(iou)
    return table.truth.ids[table.truth_index[rows]], table.found.ids[table.found_index[rows]], ious
