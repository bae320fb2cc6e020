"""Counts and densities of nuclei in annotated regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nucseg.analysis.classes import PositiveRules
from nucseg.analysis.summary import TableSummary, stack_rows
from nucseg.analysis.tables import Table, select_rows
from nucseg.core.shapes import rasterize_rings


@dataclass(frozen=True)
class Annotation:
    """A drawn region.

    Attributes
    ----------
    name, classification : str
        Either may be empty.
    rings : sequence of ndarray, shape (n, 2)
        Closed (x, y) polygons, filled by the even-odd rule. The first pixel's centre is at (0.5, 0.5), as in QuPath.
    """

    name: str
    classification: str
    rings: Sequence[np.ndarray]


class RegionSummary:
    """Accumulate tables of nuclei into a row per annotation and per annotation class, in bounded memory.

    A nucleus is in a region if its centroid is. A class is the union of its annotations, so overlaps count once.

    Parameters
    ----------
    annotations : sequence of Annotation
    shape : (int, int)
        The image's rows and columns. Areas are clipped to it.
    pixel_size : float or (float, float), optional
        Micrometres per pixel.
    rules : str, PositiveRule, or a sequence of them
        As for `TableSummary`.
    """

    def __init__(
        self,
        annotations: Sequence[Annotation],
        shape: Sequence[int],
        pixel_size: float | Sequence[float] | None = None,
        rules: PositiveRules = (),
    ) -> None:
        self._shape = (shape[-2], shape[-1])
        self._pixel_area = None if pixel_size is None else float(np.broadcast_to(pixel_size, 2).prod()) / 1e6
        self._names = [annotation.name or f"region {number}" for number, annotation in enumerate(annotations, 1)]
        self._keys = [
            ("region", name, item.classification) for name, item in zip(self._names, annotations, strict=True)
        ]
        self._intervals = [rasterize_rings(annotation.rings, self._shape) for annotation in annotations]
        for name in dict.fromkeys(item.classification for item in annotations if item.classification):
            members = [self._intervals[index] for index, item in enumerate(annotations) if item.classification == name]
            self._keys.append(("class", "", name))
            self._intervals.append(_unite_intervals(np.concatenate(members)))
        self._areas = [int(np.diff(intervals).sum()) for intervals in self._intervals]
        self._summaries = [TableSummary(rules) for _ in self._keys]
        self._is_empty = True

    def add(self, table: Table) -> None:
        """Add the rows of a table from `measure`, whose ``x`` and ``y`` are in the whole image's pixels."""
        pixels = self._get_centroid_pixels(table)
        for intervals, summary in zip(self._intervals, self._summaries, strict=True):
            # The first table gives even an empty region its columns.
            if len(rows := _find_contained(intervals, pixels)) or self._is_empty:
                summary.add(select_rows(table, rows))
        self._is_empty = False

    def get_region_names(self, table: Table) -> np.ndarray:
        """Return the name of the smallest annotation that contains each centroid, or an empty string."""
        pixels = self._get_centroid_pixels(table)
        indices = np.full(len(pixels), -1)
        for index in np.argsort(self._areas[: len(self._names)], kind="stable")[::-1]:
            indices[_find_contained(self._intervals[index], pixels)] = index
        return np.array([*self._names, ""])[indices]

    def to_table(self) -> Table:
        """Return the area, count, density and `TableSummary` columns of each annotation, then of each class."""
        rows = []
        for key, area, summary in zip(self._keys, self._areas, self._summaries, strict=True):
            row: dict[str, Any] = dict(zip(("level", "region", "classification"), key, strict=True)) | {"area_px": area}
            statistics = summary.to_row()
            if self._pixel_area:
                row["area_mm2"] = area * self._pixel_area
            unit, scale = ("mm2", self._pixel_area) if self._pixel_area else ("megapixel", 1e-6)
            row |= {"count": statistics["count"], f"density_per_{unit}": statistics["count"] / (area * scale or np.nan)}
            rows.append(row | statistics)
        return stack_rows(rows)

    def _get_centroid_pixels(self, table: Table) -> np.ndarray:
        y, x = (np.floor(np.asarray(table[axis]) + 0.5).astype(np.int64) for axis in "yx")
        return y * self._shape[1] + x


def _unite_intervals(intervals: np.ndarray) -> np.ndarray:
    starts, stops = np.sort(intervals, axis=0).T
    is_gap = np.ones(len(starts) + 1, bool)
    is_gap[1:-1] = starts[1:] > stops[:-1]
    return np.stack([starts[is_gap[:-1]], stops[is_gap[1:]]], 1)


def _find_contained(intervals: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.searchsorted(intervals.ravel(), pixels, "right") % 2)
