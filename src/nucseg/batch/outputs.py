"""Segment one frame, and write its labels, table and exports."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np

from nucseg import analysis, io
from nucseg.analysis.tables import Table, select_rows
from nucseg.api import detect
from nucseg.batch.config import RunConfig
from nucseg.batch.framewise import (
    get_channel_index,
    get_detect_keywords,
    make_measurement_options,
    measure_frame,
    parse_positive_rules,
)
from nucseg.batch.options import Options
from nucseg.batch.result import FrameSummary
from nucseg.batch.series import get_series_name, join_labels, join_tables
from nucseg.batch.tables.csv_files import read_columns, read_table_chunks
from nucseg.batch.time_series import TimeSeriesAppearances
from nucseg.batch.uncertainty import is_uncertain
from nucseg.core.appearance import Appearance
from nucseg.core.criteria import Criteria
from nucseg.core.errors import NucsegWarning, Parameter
from nucseg.core.settings import MethodName
from nucseg.io import Frame
from nucseg.methods.dispatch import select_method
from nucseg.tiling import is_large

# Staged files start with this instead of the input's name, which may be long or include directories.
STAGING_PREFIX = "x"
LABELS_SUFFIX = "_labels.tif"
TABLE_SUFFIX = "_nuclei.csv"
REGIONS_SUFFIX = "_regions.csv"
THUMBNAIL_SUFFIX = "_thumbnail.jpg"
_GEOJSON_SUFFIX = "_nuclei.geojson"
_STATISTIC_PREFIXES = ("spot_count_", "micronucleus_count", "probability_")
_THUMBNAIL_WIDTH = 360
_MAX_VOXELS_IN_MEMORY = 1 << 26
_MAX_EXPORT_WIDTH = 8192
_OVERLAY_WINDOW_WIDTH = 2048
_MAX_SECTION_WIDTH = 4096
_MIN_OVERLAY_WIDTH = 512


@dataclass(frozen=True)
class FrameResult:
    """A segmented and measured frame. `pixels` is kept, if they are in memory, to draw the overlay."""

    labels: np.ndarray
    table: Table
    summary: FrameSummary
    warnings: list[str] = field(default_factory=list)
    pixels: np.ndarray | None = None


def format_frame_suffix(frame_name: str, suffix: str) -> str:
    """Return what follows the input's name in the name of a frame's file."""
    return f"_{frame_name}{suffix}" if frame_name else suffix


def is_streamed(frame: Frame, options: Options) -> bool:
    """Return whether `frame` is processed tile by tile from file to file."""
    exceeds_memory = math.prod(frame.shape) > _MAX_VOXELS_IN_MEMORY if frame.is_volume else is_large(frame.shape)
    return not options.track and (exceeds_memory or options.labels_format == "zarr")


@dataclass(frozen=True)
class FrameProcessor:
    """Processes the frames of one input into `staging_directory`. `options` has the run's estimates filled in."""

    source: Path | io.FileGroup
    mask: Path | None
    exports: list[str]
    staging_directory: Path
    config: RunConfig
    options: Options
    series: TimeSeriesAppearances

    @functools.cached_property
    def annotations(self) -> list[analysis.Annotation]:
        return io.read_annotated_regions(self.mask) if self.mask else []

    def get_path(self, frame_name: str, suffix: str) -> Path:
        return self.staging_directory / (STAGING_PREFIX + format_frame_suffix(frame_name, suffix))

    def segment_frame(self, frame: Frame) -> FrameResult:
        """Segment and measure a frame in memory."""
        criteria, options = self._make_criteria(frame), self.options
        keywords = get_detect_keywords(frame, options)
        pixels, channels = frame.read()
        appearance = self.config.appearance or self.series.get_appearance(frame, pixels)
        detected = detect(pixels, model=self.config.model, appearance=appearance, tile=options.tile, **keywords)
        # Nuclei are filtered after they are measured: rings, background and micronuclei depend on all of them.
        table = measure_frame(
            frame, detected.labels, channels, detected.confidence, options,
            brightfield=detected.appearance.polarity == "dark",
            class_names=detected.class_names, class_probabilities=detected.class_probabilities,
        )  # fmt: skip
        keep = np.isin(np.arange(1, detected.count + 1), table["id"])  # Labelled micronuclei have no row.
        if criteria:
            keep &= criteria.select_labels(detected)
        kept, rows = detected.select(keep), keep[table["id"] - 1]
        table = select_rows(table, rows) | {"id": np.arange(1, kept.count + 1)}
        summary = self._summarize_frame(frame, get_series_name(frame), kept.appearance, kept.threshold, [table])
        return FrameResult(kept.labels, table, summary, pixels=pixels)

    def write_frame(self, frame: Frame, result: FrameResult, is_first: bool) -> None:
        labels, table = result.labels, result.table
        if regions := self._make_region_summary(frame):
            regions.add(table)
            table = table | {"region": regions.get_region_names(table)}
            io.write_table(self.get_path(frame.name, REGIONS_SUFFIX), regions.to_table())
        io.write_labels(self.get_path(frame.name, LABELS_SUFFIX), labels, frame.calibration)
        io.write_table(self.get_path(frame.name, TABLE_SUFFIX), table)
        if "geojson" in self.exports:
            io.write_geojson(self.get_path(frame.name, _GEOJSON_SUFFIX), labels, table, frame.position)
        if "rois" in self.exports:
            io.write_rois(self.get_path(frame.name, "_rois.zip"), labels, table, frame.position)
        if self._needs_overlay(is_first):
            pixels = frame.pixels[...] if result.pixels is None else result.pixels
            self._write_overlays(frame, pixels, labels, table, is_first)

    def stream_frame(
        self, frame: Frame, index: int, tile_directory: Path, client: Any, progress: Callable[[int, int], None]
    ) -> FrameSummary:
        """Segment, measure and write a large frame in bounded memory."""
        from nucseg.slides import segment_slide

        options, table_path = self.options, self.get_path(frame.name, TABLE_SUFFIX)
        labels_path = self.get_path(
            frame.name, "_labels.ome.zarr" if options.labels_format == "zarr" else LABELS_SUFFIX
        )
        tile_directory.parent.mkdir(exist_ok=True)
        result = segment_slide(
            self.source,
            labels_path,
            selection=options.make_selection(),
            frame=index,
            table=table_path,
            geojson=self.get_path(frame.name, _GEOJSON_SUFFIX) if "geojson" in self.exports else None,
            work=tile_directory,
            settings=options.make_settings(frame.calibration.pixel_size),
            model=self.config.model,
            appearance=self.config.appearance or self.series.get_appearance(frame),
            criteria=self._make_criteria(frame),
            measurement=make_measurement_options(frame, options),
            positive=parse_positive_rules(frame, options.positive),
            annotations=self.annotations,
            tile=options.tile,
            client=client,
            progress=progress,
        )
        if regions := self._make_region_summary(frame):
            for chunk in read_table_chunks(table_path):
                regions.add(chunk)
            io.write_table(self.get_path(frame.name, REGIONS_SUFFIX), regions.to_table())
        if "rois" in self.exports or self._needs_overlay(index == 0):
            with io.open_image(labels_path) as file:
                self._export_from_file(frame, io.frames(file)[0].pixels, index == 0)
        chunks = read_table_chunks(table_path, None if self._has_statistics else ["id", "confidence"])
        return self._summarize_frame(frame, frame.name, result.appearance, result.threshold, chunks)

    def join_series(self, frames: Sequence[Frame], summaries: Sequence[FrameSummary], max_ids: Sequence[int]) -> None:
        """Replace the files of each scene's frames with one label stack and one table."""
        for name, group in itertools.groupby(range(len(frames)), lambda index: summaries[index].series):
            indices = list(group)
            members = [frames[index] for index in indices]
            if members[0].name == name:
                continue
            for suffix in (LABELS_SUFFIX, TABLE_SUFFIX, *[REGIONS_SUFFIX] * bool(self.annotations)):
                paths = [self.get_path(frame.name, suffix) for frame in members]
                if suffix == LABELS_SUFFIX:
                    join_labels(self.get_path(name, suffix), paths, members, max(max_ids[index] for index in indices))
                else:
                    join_tables(self.get_path(name, suffix), paths, members)
                for path in paths:
                    path.unlink()

    @property
    def _has_classes(self) -> bool:
        return bool(self.options.positive or (self.config.model and self.config.model.class_names))

    @property
    def _has_statistics(self) -> bool:
        return bool(self._has_classes or self.options.spots or self.options.micronuclei)

    def _needs_overlay(self, is_first: bool) -> bool:
        return "overlay" in self.exports or (is_first and "report" in self.exports)

    def _make_criteria(self, frame: Frame) -> Criteria:
        if self.config.plate:
            self.config.plate.check_frame(frame)
        if frame.is_volume and frame.calibration.relative_spacing is None:
            _emit_warning(
                t"the stack has no z step, so its voxels are assumed to be cubes: "
                t"set {Parameter('pixel_size')} and {Parameter('z_step')}"
            )
        mask = None if self.mask is None else io.read_region(self.mask, frame.shape[-2:])
        return Criteria(
            *self.options.get_area_limits(frame.calibration, frame.is_volume), self.options.exclude_border, mask
        )

    def _make_region_summary(self, frame: Frame) -> analysis.RegionSummary | None:
        if not self.annotations:
            return None
        calibration, rules = frame.calibration, parse_positive_rules(frame, self.options.positive)
        return analysis.RegionSummary(self.annotations, frame.shape[-2:], calibration.pixel_size, rules)

    def _summarize_frame(
        self, frame: Frame, series: str, appearance: Appearance, threshold: float, tables: Iterable[Table]
    ) -> FrameSummary:
        confidences = []
        rules = parse_positive_rules(frame, self.options.positive)
        table_summary = analysis.TableSummary(rules)
        for table in tables:
            confidences.append(table["confidence"].astype(np.float32))
            if self._has_statistics:
                names = [name for name in table if name.startswith(_STATISTIC_PREFIXES)]
                names += ["id", *(rule.get_column(table) for rule in rules)]
                table_summary.add({name: table[name] for name in names})  # The other columns' medians are not used.
        statistics = {
            name: value if isinstance(value, int) else float(value)
            for name, value in table_summary.to_row().items()
            if name != "count" and not name.startswith("median_") and math.isfinite(value)
        }
        confidence = np.concatenate(confidences)
        settings = self.options.make_settings(frame.calibration.pixel_size)
        package = select_method(settings, self.config.model, frame.is_volume)[0].__name__.rpartition(".")[2]  # type: ignore[attr-defined]
        method = package if package in get_args(MethodName) else "auto"
        return FrameSummary(
            frame=frame.name,
            series=series,
            position=frame.position,
            count=len(confidence),
            method=method,
            choice=frame.choice,
            pixel_size_um=frame.calibration.pixel_size,
            polarity=appearance.polarity,
            stain=str(tuple(round(weight, 2) for weight in appearance.stain)) if len(appearance.stain) > 1 else "",
            diameter_px=float(appearance.diameter),
            background=float(appearance.background),
            contrast=float(appearance.contrast),
            noise=float(appearance.noise),
            threshold=float(threshold),
            channel_index=get_channel_index(frame),
            mean_confidence=round(float(confidence.mean()), 4) if len(confidence) else None,
            uncertain=is_uncertain(confidence) if method == "auto" else None,
            statistics=statistics,
        )

    def _export_from_file(self, frame: Frame, labels: io.LazyArray, is_first: bool) -> None:
        fits_in_memory = labels.size <= _MAX_EXPORT_WIDTH**2
        if "rois" in self.exports and not fits_in_memory:
            _emit_warning(
                t"no ImageJ ROIs are written for more than {_MAX_EXPORT_WIDTH}^2 pixels: "
                t"use {Parameter('geojson', True)}"
            )
        elif "rois" in self.exports:
            table = self._read_window_table(frame, np.s_[0:, 0:])
            io.write_rois(self.get_path(frame.name, "_rois.zip"), labels[...], table, frame.position)
        if not self._needs_overlay(is_first):
            return
        window = np.s_[0:, 0:]
        if frame.is_volume:  # Only three sections of the lazy arrays are read.
            self._write_overlays(frame, frame.pixels, labels, self._read_window_table(frame, window), is_first)
            return
        if not (fits_in_memory and "overlay" in self.exports):
            window = _select_overlay_window(self.get_path(frame.name, TABLE_SUFFIX), frame.shape)
        if "overlay" in self.exports and not fits_in_memory:
            origin = f"x={window[1].start}, y={window[0].start}"
            _emit_warning(f"the overlay shows {_OVERLAY_WINDOW_WIDTH}^2 pixels from {origin}")
        table = self._read_window_table(frame, window)
        self._write_overlays(frame, frame.pixels[window], labels[window], table, is_first)

    def _read_window_table(self, frame: Frame, window: tuple[slice, slice]) -> Table | None:
        """Return the id, position and classes of the nuclei that intersect `window`, if they are classified."""
        if not self._has_classes:
            return None
        rules, parts = parse_positive_rules(frame, self.options.positive), []
        for chunk in read_table_chunks(self.get_path(frame.name, TABLE_SUFFIX)):
            inside = np.ones(len(chunk["id"]), bool)
            part = {"id": chunk["id"].astype(np.int64)} | analysis.classify_nuclei(chunk, rules)
            part |= {name: column for name, column in chunk.items() if name.startswith("probability_")}
            for axis, extent, span in zip("yx", ("box_height", "box_width"), window, strict=True):
                start, stop = chunk[f"box_{axis}"], span.stop or math.inf
                inside &= (start + chunk[extent] > span.start) & (start < stop)
                part[axis] = chunk[axis].clip(span.start, stop - 1) - span.start
            parts.append(select_rows(part, inside))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _write_overlays(self, frame: Frame, pixels: Any, labels: Any, table: Table | None, is_first: bool) -> None:
        keywords: dict[str, Any] = {"columns": table, "spacing": frame.calibration.relative_spacing}
        if "overlay" in self.exports:
            # Without classes, the overlay keeps the image's shape.
            min_size = _MIN_OVERLAY_WIDTH if self._has_classes else None
            longest = _MAX_SECTION_WIDTH if frame.is_volume else None
            io.write_overlay(
                self.get_path(frame.name, "_overlay.png"), pixels, labels, longest, min_size=min_size, **keywords
            )
        if "report" in self.exports and is_first:
            from PIL import Image

            thumbnail = Image.fromarray(io.overlay(pixels, labels, _THUMBNAIL_WIDTH, **keywords))
            thumbnail.save(self.get_path(frame.name, THUMBNAIL_SUFFIX), quality=65)


def _select_overlay_window(table: Path, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return a window centred on the nucleus that is nearest to the median centroid."""
    points, width = read_columns(table, ["y", "x"]), _OVERLAY_WINDOW_WIDTH
    centre = points[np.abs(points - np.median(points, 0)).sum(1).argmin()] if len(points) else np.array(shape) / 2
    top, left = np.clip(centre - width / 2, 0, np.maximum(np.array(shape) - width, 0)).astype(int).tolist()
    return np.s_[top : top + width, left : left + width]


def _emit_warning(message: object) -> None:
    warnings.warn(NucsegWarning(message), stacklevel=2)
