"""Assign each nucleus to one tile, and number them all, independently of the order in which tiles finish."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from nucseg.core.criteria import Criteria
from nucseg.core.errors import NucsegError, NucsegWarning
from nucseg.core.objects import Objects
from nucseg.tiling.plan import PerAxis, Plan

_MAX_OVERLAP = 0.3  # of the smaller of two tiles' nuclei; above it, they conflict


@dataclass(frozen=True)
class TileReport:
    """What `TileMerger` needs from a tile: a few numbers for each nucleus."""

    first_pixels: np.ndarray
    areas: np.ndarray
    centres: np.ndarray
    on_border: np.ndarray
    missing_pixels: int

    @classmethod
    def from_objects(cls, objects: Objects, missing_pixels: int) -> TileReport:
        return cls(objects.first_pixels, objects.areas, objects.centres, objects.on_border, missing_pixels)


def select_border_objects(objects: Objects, plan: Plan, index: int) -> tuple[Objects, Objects]:
    """Return a tile's seam and overhang: the nuclei that can share pixels with other tiles', with indices for ids.

    The seam holds those that a neighbour's nuclei can reach, and the overhang those that extend outside the cell.
    Overhangs are painted over all other nuclei, so a window's final labels need only these from the tiles round it.
    """
    cell, (low, high) = plan.get_cell(index), objects.boxes

    def select_outer(margin: PerAxis) -> Objects:
        indices = np.flatnonzero(((low - margin < cell.start) | (high + margin > cell.stop)).any(1))
        return objects.take(indices).with_ids(indices)

    return select_outer(plan.max_overhang), select_outer(0)


def find_overlaps(
    plan: Plan, get_seam: Callable[[int], Objects], get_overhang: Callable[[int], Objects | None], index: int
) -> np.ndarray:
    """Return a row (tile, nucleus, other tile, other nucleus, intersection) for each overlap with an overhang.

    Cells are disjoint, so of two tiles' nuclei that share a pixel, at least one is an overhang.
    """
    seam = get_seam(index)
    overhangs = {tile: found for tile in plan.find_neighbours(index) if len(seam) and (found := get_overhang(tile))}
    if not overhangs:
        return np.empty((0, 5), np.int64)
    others = Objects.concatenate(list(overhangs.values()))
    tiles = np.repeat(list(overhangs), [len(objects) for objects in overhangs.values()])
    other, own, intersections = others.compute_overlaps(seam)
    return np.column_stack([np.full(len(own), index), seam.ids[own], tiles[other], others.ids[other], intersections])


class TileMerger:
    """A nucleus belongs to the tile whose cell holds its centre.

    Two tiles can disagree about a centre, or about where a cluster is split. Conflicting nuclei are then accepted
    in order of distance from their own cell's border, so that none is lost or counted twice.
    """

    def __init__(self, plan: Plan, criteria: Criteria) -> None:
        self._plan, self._criteria = plan, criteria
        self.tiles = [index for index in range(len(plan)) if self._intersects_mask(index)]
        self._columns: dict[int, tuple[np.ndarray, ...]] = {}
        self._missing_pixels = 0

    def add(self, index: int, report: TileReport) -> None:
        self._missing_pixels += report.missing_pixels
        self._columns[index] = (
            report.first_pixels,
            report.areas,
            self._plan.compute_border_distances(report.centres, index),
            self._criteria.select_objects(report.areas, report.centres, report.on_border),
        )

    def assign_ids(self, overlaps: Iterable[np.ndarray]) -> tuple[dict[int, np.ndarray], int, np.ndarray]:
        """Number the nuclei in the raster order of their first pixels, given `find_overlaps` of every tile.

        Return the final id of each nucleus (0 if it is rejected) for each tile that keeps any; the number of ids; and,
        indexed by id, whether a nucleus shares a few pixels with a nucleus of another tile.
        """
        if self._missing_pixels == math.prod(self._plan.shape):
            raise NucsegError("every pixel of the image is NaN or infinite")
        if self._missing_pixels:
            message = f"{self._missing_pixels} pixels are NaN or infinite; each takes its nearest neighbour's value"
            warnings.warn(message, NucsegWarning, 2)
        if not self.tiles:
            return {}, 0, np.zeros(1, bool)
        offsets = np.zeros(len(self._plan) + 1, np.int64)
        offsets[np.add(self.tiles, 1)] = [len(self._columns[tile][0]) for tile in self.tiles]
        offsets = offsets.cumsum()
        first_pixels, areas, distances, is_accepted = map(
            np.concatenate, zip(*map(self._columns.pop, self.tiles), strict=True)
        )
        table = np.concatenate(list(overlaps))
        pairs = offsets[table[:, [0, 2]]] + table[:, [1, 3]]
        conflicts = pairs[table[:, 4] > _MAX_OVERLAP * areas[pairs].min(1)]
        kept = np.flatnonzero(_select_owned(distances, conflicts) & is_accepted)
        if len(kept) >= 2**31:
            raise NucsegError(f"{len(kept):,} nuclei are more than 32-bit labels can number")
        ids = np.zeros(len(areas), np.int32)
        ids[kept[first_pixels[kept].argsort(kind="stable")]] = np.arange(1, len(kept) + 1, dtype=np.int32)
        tile_ids = {tile: part for tile in self.tiles if (part := ids[offsets[tile] : offsets[tile + 1]]).any()}
        is_overlapping = np.zeros(len(kept) + 1, bool)
        is_overlapping[ids[pairs][ids[pairs].all(1)]] = True
        return tile_ids, len(kept), is_overlapping

    def _intersects_mask(self, index: int) -> bool:
        if self._criteria.mask is None:
            return True
        window = self._plan.get_cell(index).expand(self._plan.tolerance, self._plan.bounds)
        return bool(np.any(np.asarray(self._criteria.mask[window.to_slices()[-len(self._criteria.mask.shape) :]])))


def _select_owned(distances: np.ndarray, conflicts: np.ndarray) -> np.ndarray:
    """Return which nuclei are kept: those centred in their cell, or of the `conflicts`, those deepest in it."""
    candidates = np.unique(conflicts)
    order = np.argsort(-distances[candidates], kind="stable")
    ranks = np.sort(np.argsort(order)[np.searchsorted(candidates, conflicts)])
    survives = [True] * len(candidates)
    for better, worse in ranks[np.argsort(ranks[:, 1])].tolist():
        survives[worse] &= not survives[better]
    is_owned = distances >= 0
    is_owned[candidates[order]] = survives
    return is_owned
