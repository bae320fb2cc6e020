"""A worker's tasks for one tile: detect and measure its nuclei, and later write their table rows and outlines."""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nucseg import analysis, io
from nucseg.analysis.background import BackgroundSurface, compute_background_columns
from nucseg.analysis.micronuclei import assign_labelled_micronuclei
from nucseg.analysis.tables import Table, build_channel_names
from nucseg.core.atomic import write_atomically
from nucseg.core.objects import Objects
from nucseg.slides.background import BackgroundSample, sample_background
from nucseg.slides.slide import Slide
from nucseg.slides.store import READ_ERRORS, TileStore, load_arrays, load_objects, pack_objects, save_arrays
from nucseg.tiling.merging import TileReport, find_overlaps, select_border_objects
from nucseg.tiling.plan import Plan, Shape, Window
from nucseg.tiling.tile import SegmentationConfig, segment_tile

_MAX_SEPARATE_READS = 8  # more nuclei than this are read together
_MAX_WINDOW_PIXELS = 2**24  # rings take about 30 bytes for each

PaintList = list[tuple[Path, np.ndarray | None]]
"""Files of objects in painting order, each with its lookup table of final ids, if it needs one."""


def paint_labels(sources: PaintList, window: Window, shape: Shape, labels: np.ndarray | None = None) -> np.ndarray:
    """Return the labels in `window` of an image of `shape`, painted over `labels` if they are given."""
    labels = np.zeros(window.shape, np.int32) if labels is None else labels
    for path, ids in sources:
        objects = load_objects(path, shape)
        objects.paint(labels, objects.ids if ids is None else ids[objects.ids], window.start)
    return labels


class TileResult(NamedTuple):
    report: TileReport
    background: BackgroundSample
    is_resumed: bool


class TextTask(NamedTuple):
    """A tile's final ids, those of them that overlap other tiles' nuclei, and the overhangs near it."""

    tile: int
    ids: np.ndarray
    overlapping_ids: np.ndarray
    overhangs: PaintList


@dataclass(frozen=True)
class SlideJob:
    """The tasks of one slide. `backgrounds` has no samples until all tiles are segmented."""

    slide: Slide
    config: SegmentationConfig
    plan: Plan
    store: TileStore
    measurement: analysis.MeasurementOptions
    backgrounds: tuple[BackgroundSurface, ...]
    annotations: tuple[analysis.Annotation, ...] = ()
    rules: tuple[analysis.PositiveRule, ...] = ()

    def process_tile(self, index: int) -> TileResult:
        """Segment and measure a tile, unless an earlier run has."""
        window, channels, checksum = self.plan.get_window(index), None, 0
        if not self.slide.paths:  # An array has no time stamps, so its pixels identify it.
            assert self.config.appearance
            channels = np.ascontiguousarray(self.slide.read_all_channels(window))
            estimate = json.dumps(self.config.appearance.to_dict(), default=float)
            checksum = zlib.crc32(channels.data, zlib.crc32(estimate.encode()))
        if result := self._load_result(index, checksum):
            return result
        self.store.get_path("tile", index).unlink(missing_ok=True)
        channels = self.slide.read_all_channels(window) if channels is None else channels
        pixels = channels[..., self.slide.segmented_channels]
        objects, scores, missing_pixels, all_objects = segment_tile(self.config, self.plan, index, pixels)
        # Rings and spots depend on the slide's background, and are measured later. Micronuclei use the tile's own.
        options = replace(self.measurement, ring=None, spots=())
        backgrounds = None if options.micronuclei else self.backgrounds
        table = self._measure_objects(objects, channels, window, options, backgrounds)
        if options.micronuclei:
            parents = assign_labelled_micronuclei(objects, self._spacing)
            table["micronucleus_count"] += np.bincount(parents[parents >= 0], minlength=len(objects))
            objects, table = objects.take(parents < 0), {name: column[parents < 0] for name, column in table.items()}
            scores = scores[parents < 0]
        seam, overhang = select_border_objects(objects, self.plan, index)
        background = sample_background(self.plan, index, channels, all_objects)
        save_arrays(self.store.get_path("overhang", index), **pack_objects(overhang))
        save_arrays(self.store.get_path("seam", index), **pack_objects(seam))
        save_arrays(
            self.store.get_path("tile", index),
            **pack_objects(objects.with_ids(np.arange(len(objects)))),
            **background._asdict(),
            scores=scores,
            missing=missing_pixels,
            checksum=checksum,
            names=list(table),
            columns=np.stack(list(table.values()), dtype=np.float64),
        )
        return TileResult(TileReport.from_objects(objects, missing_pixels), background, False)

    def find_tile_overlaps(self, tiles: frozenset[int], index: int) -> np.ndarray:
        """Return `find_overlaps` of a tile with the other `tiles`."""
        store, shape = self.store, self.plan.shape
        return find_overlaps(
            self.plan,
            lambda tile: load_objects(store.get_path("seam", tile), shape),
            lambda tile: load_objects(store.get_path("overhang", tile), shape) if tile in tiles else None,
            index,
        )

    def list_overhangs(self, window: Window, ids: dict[int, np.ndarray]) -> PaintList:
        tiles = self.plan.find_cells(window, self.plan.max_overhang)
        return [(self.store.get_path("overhang", tile), ids[tile]) for tile in tiles if tile in ids]

    def list_paint_sources(self, window: Window, ids: dict[int, np.ndarray]) -> PaintList:
        """Return what is needed to paint `window`."""
        tiles = [tile for tile in self.plan.find_cells(window) if tile in ids]
        return [*((self.store.get_path("tile", tile), ids[tile]) for tile in tiles), *self.list_overhangs(window, ids)]

    def list_column_names(self) -> list[str]:
        scores = np.empty((0, 1 + len(self.config.class_names)), np.float32)
        return list(self._complete_table(self._empty_table, scores))

    def load_table(self, index: int, ids: np.ndarray) -> Table:
        """Load the measurements of the tile's nuclei that have a final id, in order of id."""
        rows = _sort_kept_rows(ids)
        arrays = load_arrays(self.store.get_path("tile", index), "names", "columns")
        table = dict(zip(arrays["names"].tolist(), arrays["columns"][:, rows], strict=True)) | {"id": ids[rows]}
        centres = np.column_stack([table[axis] for axis in "zyx"[-len(self.plan.shape) :]])
        names = build_channel_names(self.slide.frame.channel_names, len(self.backgrounds))
        for name, surface in zip(names, self.backgrounds, strict=True):
            columns = compute_background_columns(
                table[f"mean_{name}"], table[self._size_column], surface.evaluate(centres), surface.noise
            )
            table |= {f"{statistic}_{name}": column for statistic, column in columns.items()}
        return table

    def write_tile_text(self, with_outlines: bool, task: TextTask) -> None:
        """Write the table rows of a tile's nuclei, and optionally their outlines, as they are in the final labels."""
        table, path = self.load_table(task.tile, task.ids), self.store.get_path("tile", task.tile)
        remeasure_all = bool(self.measurement.ring or self.measurement.spots)
        rows = np.arange(len(table["id"]))
        if not (remeasure_all or with_outlines):
            rows = np.searchsorted(table["id"], task.overlapping_ids)
        if len(rows):
            objects = self._find_visible_parts(task, table["id"][rows])
            # Where two tiles' nuclei share pixels, the one that is painted first loses them.
            changed = np.flatnonzero((objects.areas != table[self._size_column][rows]) | remeasure_all)
            for group in _group_reads(objects, changed, remeasure_all):
                self._remeasure_rows(table, rows[group], objects.take(group))
        table = self._complete_table(table, load_arrays(path, "scores")["scores"][_sort_kept_rows(task.ids)])
        self._write_text(f"rows-{task.tile}", io.table_rows(table))
        if with_outlines:
            self._write_text(f"outlines-{task.tile}", self._format_outlines(objects, table))

    def _load_result(self, index: int, checksum: int) -> TileResult | None:
        try:
            arrays = load_arrays(self.store.get_path("tile", index))
            load_arrays(self.store.get_path("overhang", index))
            load_arrays(self.store.get_path("seam", index))
        except READ_ERRORS:
            return None
        if arrays["checksum"] != checksum:
            return None
        objects = Objects(arrays["runs"], arrays["offsets"], arrays["ids"], self.plan.shape)
        report = TileReport.from_objects(objects, int(arrays["missing"]))
        return TileResult(report, BackgroundSample(*(arrays[name] for name in BackgroundSample._fields)), True)

    def _find_visible_parts(self, task: TextTask, ids: np.ndarray) -> Objects:
        """Return the tile's nuclei with the sorted final `ids`, as they are in the final labels."""
        objects = load_objects(self.store.get_path("tile", task.tile), self.plan.shape).with_ids(task.ids)
        rows = _sort_kept_rows(task.ids)
        objects = objects.take(rows[np.isin(task.ids[rows], ids)])
        if not len(task.overlapping_ids):
            return objects
        window = Window.from_boxes(*objects.boxes)
        labels = np.zeros(window.shape, np.int32)
        objects.paint(labels, objects.ids, window.start)
        visible = Objects.from_labels(paint_labels(task.overhangs, window, self.plan.shape, labels))
        return visible.take(np.isin(visible.ids, ids)).translate(window.start, self.plan.shape)

    def _remeasure_rows(self, table: Table, rows: np.ndarray, objects: Objects) -> None:
        options = replace(self.measurement, micronuclei=False)
        window = Window.from_boxes(*objects.boxes).expand(options.get_halo(0), self.plan.bounds)
        context = self._paint_detections(window) if options.ring else None
        channels = self.slide.read_all_channels(window)
        measured = self._measure_objects(objects, channels, window, options, self.backgrounds, context)
        for name, values in measured.items():
            table.setdefault(name, np.zeros(len(table["id"])))[rows] = values

    def _paint_detections(self, window: Window) -> np.ndarray:
        """Return labels with every nucleus in `window`, including those that the criteria exclude."""
        labels, first_id = np.zeros(window.shape, np.int32), 1
        for tile in self.plan.find_cells(window, self.plan.max_overhang):
            if (path := self.store.get_path("tile", tile)).exists():
                objects = load_objects(path, self.plan.shape)
                objects = objects.take(self.plan.compute_border_distances(objects.centres, tile) >= 0)
                objects.paint(labels, np.arange(first_id, first_id + len(objects)), window.start)
                first_id += len(objects)
        return labels

    def _format_outlines(self, objects: Objects, table: Table) -> bytes:
        window, position = Window.from_boxes(*objects.boxes), self.slide.frame.position
        labels = np.zeros(window.shape, np.int32)
        objects.paint(labels, np.arange(1, len(objects) + 1), window.start)
        if self.plan.is_volume:
            position = position | {"z": window.start[0] + 1}
        return io.geojson_features(labels, (window.start[-2], window.start[-1]), objects.ids, table, position)

    def _complete_table(self, table: Table, scores: np.ndarray) -> Table:
        """Return the measurements in the order of `measure`, with the confidence, the classes and the region."""
        table = {name: scores[:, 0] if name == "confidence" else table[name] for name in self._empty_table}
        table |= analysis.get_probability_columns(self.config.class_names, scores[:, 1:])
        table |= analysis.classify_nuclei(table, self.rules)
        if self.annotations:
            table["region"] = analysis.RegionSummary(self.annotations, self.plan.shape[-2:]).get_region_names(table)
        return table

    def _write_text(self, name: str, text: bytes) -> None:
        with write_atomically(self.store.scratch / name) as partial:
            partial.write_bytes(text)

    @cached_property
    def _empty_table(self) -> Table:
        channels = self.slide.frame.channels
        pixel = np.zeros((*[1] * len(self.plan.shape), channels.shape[-1]), channels.dtype)
        objects = Objects.make_empty(self.plan.shape)
        return self._measure_objects(objects, pixel, self.plan.bounds, self.measurement, self.backgrounds)

    @property
    def _size_column(self) -> str:
        return "volume_px" if self.plan.is_volume else "area_px"

    @property
    def _spacing(self) -> tuple[float, ...] | None:
        calibration = self.slide.frame.calibration
        if self.plan.is_volume:
            return calibration.spacing
        return (calibration.y, calibration.x) if calibration.y and calibration.x else None

    def _measure_objects(
        self,
        objects: Objects,
        channels: np.ndarray,
        window: Window,
        options: analysis.MeasurementOptions,
        backgrounds: Sequence[BackgroundSurface] | None,
        context_labels: np.ndarray | None = None,
    ) -> Table:
        """Return the table of `objects`, with 0 for the confidence."""
        return analysis.measure_objects(
            objects,
            channels,
            options,
            channel_names=self.slide.frame.channel_names,
            spacing=self._spacing,
            confidence=np.zeros(len(objects)),
            origin=window.start,
            context_labels=context_labels,
            backgrounds=backgrounds,
        )


def _group_reads(objects: Objects, indices: np.ndarray, together: bool) -> list[np.ndarray]:
    """Divide the `indices` of `objects`, which are in raster order, into groups that are measured in one window."""
    if not together and len(indices) <= _MAX_SEPARATE_READS:
        return list(indices[:, None])
    pixel_count = math.prod(Window.from_boxes(*objects.boxes).shape)
    return np.array_split(indices, min(math.ceil(pixel_count / _MAX_WINDOW_PIXELS), len(indices)))


def _sort_kept_rows(ids: np.ndarray) -> np.ndarray:
    """Return the indices of the non-zero `ids`, in order of id."""
    rows = np.flatnonzero(ids)
    return rows[np.argsort(ids[rows])]
