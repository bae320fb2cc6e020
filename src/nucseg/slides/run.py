"""Segment a slide or a volume: estimate, detect per tile, merge, and write."""

import json
import operator
import os
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import nucseg
from nucseg import io
from nucseg.analysis import Annotation, MeasurementOptions, resolve_thresholds
from nucseg.analysis.classes import PositiveRules, parse_rules
from nucseg.core.appearance import Appearance
from nucseg.core.atomic import write_atomically
from nucseg.core.criteria import Criteria
from nucseg.core.errors import NucsegError, Parameter
from nucseg.core.settings import Settings, validate_spacing
from nucseg.io.opening import is_zarr
from nucseg.slides.background import BackgroundSample, fit_backgrounds
from nucseg.slides.big_tiff import BigTiff
from nucseg.slides.job import SlideJob, TextTask, TileResult
from nucseg.slides.ome_zarr import OmeZarr
from nucseg.slides.slide import ArrayImage, Slide, SlideSource
from nucseg.slides.store import READ_ERRORS, TileStore
from nucseg.slides.text import join_outlines, join_table
from nucseg.tiling.merging import TileMerger
from nucseg.tiling.plan import validate_tile_side
from nucseg.tiling.sample import estimate_from_sample
from nucseg.tiling.source import ArraySource
from nucseg.tiling.tasks import Progress, Runner
from nucseg.tiling.tile import SegmentationConfig

PathLike = str | os.PathLike[str]

_MICRONUCLEI_BYTES = 10  # for each voxel of a block, beyond the memory that segmenting it has freed


@dataclass(frozen=True)
class SlideResult:
    """The count of a slide, its estimates, and how many of its tiles an earlier run had finished."""

    count: int
    appearance: Appearance
    threshold: float
    tiles: int
    resumed_tiles: int


def segment_slide(
    path: PathLike | io.FileGroup | ArrayLike,
    labels: PathLike,
    *,
    table: PathLike | None = None,
    geojson: PathLike | None = None,
    selection: io.Selection | None = None,
    frame: int = 0,
    channel_axis: int | None = None,
    spacing: Sequence[float] | None = None,
    settings: Settings | None = None,
    model: Any = None,
    appearance: Appearance | None = None,
    criteria: Criteria | None = None,
    measurement: MeasurementOptions | None = None,
    positive: PositiveRules = (),
    annotations: Sequence[Annotation] = (),
    tile: int | None = None,
    work: PathLike | None = None,
    client: Any = None,
    progress: Progress | None = None,
) -> SlideResult:
    """Segment an image or a volume from file to file, tile by tile. Calling it again resumes an interrupted run.

    Each output appears only when it is complete, and replaces any existing file.

    Parameters
    ----------
    path : path, nucseg.io.FileGroup or array
        Any image or z-stack that nucseg reads; or a Zarr, Dask, memory-mapped or NumPy array.
    labels : path
        Ending in ``.tif`` for a tiled, pyramidal OME-TIFF, or in ``.zarr`` for OME-Zarr.
    table, geojson : path, optional
        Where to write the table of nuclei as CSV, and their outlines for QuPath.
    selection : nucseg.io.Selection, optional
        The channel, axes and pixel size, where the file does not determine them.
    frame : int
        Which of the file's scenes, times or planes, counted from 0.
    channel_axis : int, optional
    spacing : (float, float, float), optional
        For an array, as for `nucseg.detect`. `spacing` is in micrometres.
    settings : Settings, optional
    model, appearance, tile, progress
        As for `nucseg.detect`.
    criteria : nucseg.core.criteria.Criteria, optional
        Limits on size, and a mask.
    measurement : nucseg.analysis.MeasurementOptions, optional
        Rings, spots and micronuclei.
    positive : str, or a sequence of them
        As for `nucseg.measure`. An automatic threshold is estimated from the whole slide.
    annotations : sequence of nucseg.analysis.Annotation
        From `nucseg.io.read_annotated_regions`. Adds the column ``region``.
    work : path, optional
        The directory for finished tiles; by default a hidden one beside `labels`. They are reused only for the same
        input and settings, and removed at the end.
    client : dask.distributed.Client, optional
        Its workers must see `path`, `work` and the outputs under the same names as this process does.

    Returns
    -------
    SlideResult
    """
    source, labels = _open_source(path, channel_axis, spacing), Path(labels).absolute()
    writers = ((join_table, table), (join_outlines, geojson))
    text_outputs = [(write, Path(target).absolute()) for write, target in writers if target]
    validate_tile_side(tile)
    criteria, runner = criteria or Criteria(), Runner(client, progress)
    with closing(Slide(source, selection or io.Selection(), frame)) as slide:
        _check_outputs(slide.paths, labels, [target for _, target in text_outputs])
        criteria.validate_mask(slide.shape)
        calibration = slide.frame.calibration
        spacing = (calibration.relative_spacing or (1.0, 1.0, 1.0)) if slide.frame.is_volume else None
        config = SegmentationConfig.from_arguments(
            settings or Settings(), model, appearance, calibration.pixel_size, spacing
        )
        measurement = measurement or MeasurementOptions()
        work = Path(work).absolute() if work else labels.with_name(f".nucseg-tiles-{labels.name}")
        identity = _make_identity(slide, config, measurement, tile)
        store = TileStore.open_directory(work, identity)
        try:
            slide.prepare_reading(store.directory if slide.paths else store.scratch, runner)
            config = _load_or_estimate_config(slide, config, store, runner)
        except BaseException:
            if not store.estimate_path.exists():  # Then there are no tiles either.
                store.remove_directory()
            raise
        assert config.appearance
        measurement = _fix_measurement_options(measurement, slide, config.appearance)
        channels = slide.frame.channels
        fit_surfaces = partial(
            fit_backgrounds, slide.shape, channels.shape[-1], is_bright=bool(measurement.brightfield)
        )
        extra_bytes = channels.dtype.itemsize * (channels.shape[-1] + 1) + _MICRONUCLEI_BYTES * measurement.micronuclei
        plan = config.make_plan(slide.shape, tile, extra_bytes)
        job = SlideJob(slide, config, plan, store, measurement, fit_surfaces(()), tuple(annotations))
        for rule in parse_rules(positive):
            rule.get_column(job.list_column_names())
        merger = TileMerger(plan, criteria)
        samples, resumed_count = _detect_tiles(job, merger, runner)
        overlaps = runner.map(partial(job.find_tile_overlaps, frozenset(merger.tiles)), merger.tiles)
        ids, count, is_overlapping = merger.assign_ids(overlaps)
        if slide.read_stamp() != identity["input"]:
            store.remove_directory()
            raise NucsegError(f"{source.name}: it changed while it was being read")

        writer = (OmeZarr if labels.suffix.lower() == ".zarr" else BigTiff).for_frame(slide.frame, count, store.scratch)
        writer.pyramid.render(partial(job.list_paint_sources, ids=ids), writer.write_chunks, runner)
        if text_outputs:
            job = replace(job, backgrounds=fit_surfaces(samples))
            tables = (job.load_table(index, ids[index]) for index in ids)
            job = replace(job, rules=tuple(resolve_thresholds(positive, tables)))
            tasks = (
                TextTask(index, own, np.sort(own[is_overlapping[own]]), job.list_overhangs(plan.get_window(index), ids))
                for index, own in ids.items()
            )
            runner.map(partial(job.write_tile_text, bool(geojson)), tasks, sequential=plan.is_volume)
        final_steps: list[Callable[[], None]] = [partial(writer.finish, labels)]
        final_steps += [partial(write, job, target, ids) for write, target in text_outputs]
        runner.map(operator.call, final_steps)
    store.remove_directory()
    runner.advance(runner.total - runner.done)
    return SlideResult(count, config.appearance, config.threshold, len(samples), resumed_count)


def _open_source(image: Any, channel_axis: int | None, spacing: object) -> SlideSource:
    if not isinstance(image, str | os.PathLike | io.FileGroup):
        steps = validate_spacing("spacing", spacing, 3)
        source = ArraySource(image, channel_axis, 2 if steps is None else 3)
        return ArrayImage(source, channel_axis is None and source.channel_count == 3, steps)
    if channel_axis is not None or spacing is not None:
        raise NucsegError(
            t"{Parameter('channel_axis')} and {Parameter('spacing')} describe an array: "
            t"for a file, set {Parameter('selection')}"
        )
    return image if isinstance(image, io.FileGroup) else Path(image).absolute()


def _check_outputs(sources: Sequence[Path], labels: Path, others: list[Path]) -> None:
    if labels.suffix.lower() not in (".tif", ".tiff", ".zarr"):
        raise NucsegError(f"{labels.name}: the labels' name must end in .tif or .zarr")
    taken = [source.resolve() for source in sources]
    for output in (labels, *others):
        if not output.parent.is_dir():
            raise NucsegError(f"{output.name}: the directory {output.parent} does not exist")
        if any(
            path.is_relative_to(output.resolve()) or (output.exists() and path.exists() and output.samefile(path))
            for path in taken
        ):
            raise NucsegError(f"{output.name}: writing this would replace the image or another output")
        expects_zarr = output is labels and labels.suffix.lower() == ".zarr"
        if output.exists() and not (is_zarr(output) if expects_zarr else output.is_file()):
            raise NucsegError(f"{output.name}: a file or directory of another type has this name, and is not replaced")
        taken.append(output.resolve())


def _make_identity(
    slide: Slide, config: SegmentationConfig, measurement: MeasurementOptions, tile: int | None
) -> dict[str, Any]:
    """Return everything that a tile's result depends on."""
    return {
        "version": nucseg.__version__,
        "input": slide.read_stamp(),
        "frame": [asdict(slide.selection), slide.index, slide.shape, asdict(slide.frame.calibration)],
        "settings": asdict(config.settings),
        "model": config.model and [config.model.digest, config.model.threshold],
        "appearance": config.appearance and config.appearance.to_dict(),
        "measurement": asdict(measurement),
        "tile": tile,
    }


def _load_or_estimate_config(
    slide: Slide, config: SegmentationConfig, store: TileStore, runner: Runner
) -> SegmentationConfig:
    if slide.paths:  # An array may have changed since.
        with suppress(*READ_ERRORS):
            appearance, threshold = json.loads(store.estimate_path.read_bytes())
            return replace(config, appearance=Appearance.from_dict(appearance), threshold=threshold)
    config = estimate_from_sample([slide], config, runner)
    assert config.appearance
    with write_atomically(store.estimate_path) as partial_path:
        partial_path.write_text(json.dumps([config.appearance.to_dict(), config.threshold], default=float))
    return config


def _fix_measurement_options(options: MeasurementOptions, slide: Slide, appearance: Appearance) -> MeasurementOptions:
    """Fill in the options that `measure` would decide per window, so that all tiles agree."""
    if options.brightfield is None:
        options = replace(options, brightfield=slide.frame.is_rgb and appearance.polarity == "dark")
    if options.nuclear_channel is None and not slide.frame.is_rgb:
        options = replace(options, nuclear_channel=slide.segmented_channels.start)
    return options


def _detect_tiles(job: SlideJob, merger: TileMerger, runner: Runner) -> tuple[list[BackgroundSample], int]:
    """Add each tile to `merger`. Return their samples of the background, and the number of resumed tiles."""
    samples, resumed = [], []

    def add_result(position: int, result: TileResult) -> None:
        merger.add(merger.tiles[position], result.report)
        samples.append(result.background)
        resumed.append(result.is_resumed)

    runner.total = len(merger.tiles) * 9 // 8 + 1  # The remainder is for writing.
    runner.run_each(job.process_tile, merger.tiles, add_result, steps=1, sequential=job.plan.is_volume)
    return samples, sum(resumed)
