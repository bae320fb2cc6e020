"""``nucseg segment``."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import nucseg
from nucseg import __version__, batch
from nucseg.batch.messages import format_count, format_names
from nucseg.batch.options import Estimate, LabelsFormat, Options
from nucseg.batch.result import Progress, RunResult
from nucseg.cli import options as common
from nucseg.cli.console import print_error, print_line, show_progress_bar
from nucseg.core.errors import NucsegError
from nucseg.core.settings import MethodName, Stain

# A stored plate's appearance is valid only while these options are unchanged.
_APPEARANCE_OPTIONS = {"method", "model", "preset", "diameter", "polarity", "stain", "channel", "axes", "z", "estimate"}
_MAX_LISTED_SELECTIONS = 5


def segment_images(
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The directory for the results.")],
    inputs: Annotated[
        list[Path] | None, Argument(metavar="INPUT", help="Images, directories, or .txt or .csv lists of files.")
    ] = None,
    method: Annotated[MethodName | None, Option(help="Default: auto, or template if there is a model.")] = None,
    model: Annotated[Path | None, Option(metavar="FILE", help="A model from `nucseg train`.")] = None,
    diameter: Annotated[
        str | None, Option(metavar="SIZE", help="Typical nucleus width: pixels, or such as 12um. Default: estimated.")
    ] = None,
    polarity: common.PolarityOption = None,
    stain: Annotated[
        Stain | None, Option(help="In immunohistochemistry, this stain alone. Default: estimated.")
    ] = None,
    threshold: common.Threshold = None,
    estimate: Annotated[
        Estimate | None, Option(help="Estimate size, polarity, stain and noise per image (default) or plate.")
    ] = None,
    preset: common.PresetOption = None,
    steps: Annotated[int | None, Option(metavar="1|3", help="Steps of the convex method. Default: 3.")] = None,
    channel: common.Channel = None,
    pattern: common.Pattern = None,
    axes: common.Axes = None,
    pixel_size: common.PixelSize = None,
    z_step: common.ZStep = None,
    z: common.ZModeOption = None,
    mask: Annotated[
        Path | None,
        Option(metavar="PATH", help="Count only within this mask or ROI; or a directory with one per image."),
    ] = None,
    min_area: Annotated[
        str | None, Option(metavar="SIZE", help="Drop smaller nuclei: pixels, or such as 30um2 (um3 in a stack).")
    ] = None,
    max_area: Annotated[str | None, Option(metavar="SIZE", help="Drop larger nuclei.")] = None,
    exclude_border: Annotated[bool | None, Option(help="Drop nuclei that touch the image's edge.")] = None,
    ring: Annotated[
        str | None, Option(metavar="SIZE", help="Measure a cytoplasmic ring of this width: pixels, or such as 2um.")
    ] = None,
    spots: Annotated[
        list[str] | None, Option(metavar="CHANNEL", help="Count foci per nucleus in this channel. Repeatable.")
    ] = None,
    micronuclei: Annotated[bool | None, Option(help="Count micronuclei with their nucleus, not as nuclei.")] = None,
    positive: Annotated[
        list[str] | None,
        Option(metavar="CHANNEL[:THRESHOLD]", help="Classify nuclei by this channel, or by dab. Repeatable."),
    ] = None,
    track: Annotated[bool | None, Option(help="Link nuclei through a time series, with gaps and divisions.")] = None,
    plate_map: Annotated[Path | None, Option(metavar="FILE", help="A table of the wells' treatments, to join.")] = None,
    overlay: Annotated[bool | None, Option(help="Write NAME_overlay.png.")] = None,
    rois: Annotated[bool | None, Option(help="Write NAME_rois.zip, for ImageJ and Fiji.")] = None,
    geojson: Annotated[bool | None, Option(help="Write NAME_nuclei.geojson, for QuPath.")] = None,
    ctc: Annotated[bool | None, Option(help="Write the tracks in the Cell Tracking Challenge layout.")] = None,
    report: Annotated[bool | None, Option(help="Write report.html, to review the run.")] = None,
    labels_format: Annotated[LabelsFormat | None, Option(help="Labels as TIFF (default) or OME-Zarr.")] = None,
    settings: Annotated[
        Path | None, Option(metavar="FILE", help="Repeat the run of this settings.json. Other options override it.")
    ] = None,
    recursive: common.Recursive = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Process every input again, replacing existing files.")
    ] = False,
    tile: Annotated[int | None, Option(metavar="PX", help="Tile width. Large images are tiled without it.")] = None,
    threads: common.Threads = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Spread the work over Dask workers.")] = None,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only notes, warnings and errors.")] = False,
) -> None:
    """Segment and measure the nuclei in images.

    NAME.ext gives NAME_labels.tif and NAME_nuclei.csv, and summary.csv has a row for each input. Run the same
    command again to do only what is left.
    """
    arguments = locals()
    overrides = {field.name: arguments[field.name] for field in fields(Options) if arguments[field.name] is not None}
    saved = _load_settings(settings, overrides) if settings else batch.SavedRun(Options(**overrides))
    start = time.perf_counter()
    printed_notes: set[str] = set()

    def print_notes(notes: Sequence[str]) -> None:
        for note in notes:
            if note not in printed_notes:
                print_line(f"Note: {note}")
        printed_notes.update(notes)

    try:
        with show_progress_bar("Segmenting", not quiet) as update_bar:

            def report_progress(state: Progress) -> None:
                print_notes(state.notes)
                update_bar(state.done, state.total)
                if (item := state.result) and item.message and not item.reused and item.status != "part":
                    print_error(f"{'warning' if item.status == 'ok' else 'error'}: {item.source}: {item.message}")

            result = batch.run(
                inputs or saved.inputs,
                out,
                saved.options,
                recursive=saved.recursive if recursive is None else recursive,
                overwrite=overwrite,
                threads=threads,
                processes=True,
                scheduler=scheduler,
                plate=saved.plate,
                estimates=saved.estimates,
                progress=report_progress,
            )
    except KeyboardInterrupt:
        print_error("interrupted: run the same command again to resume")
        raise Exit(130) from None
    print_notes(result.notes)
    if not quiet and result.summary:
        _print_summary(result, time.perf_counter() - start)
    if not result.complete:
        raise Exit(1)


def _load_settings(path: Path, overrides: dict[str, Any]) -> batch.SavedRun:
    """Load the run saved at `path`, with the options in `overrides` instead of its own."""
    saved = batch.SavedRun.load(path)
    if saved.nucseg_version != __version__:
        print_error(f"warning: {path} is from nucseg {saved.nucseg_version}; the results of {__version__} may differ")
    leaves_convex = "model" in overrides and saved.options.method == "convex"
    if overrides.get("method") == "auto" or leaves_convex:
        overrides = {"method": "auto", "steps": 3, "preset": "default"} | overrides
    if "model" not in overrides:
        if overrides.get("method") in ("auto", "convex"):
            overrides = {"model": None} | overrides
        elif saved.options.model and saved.model_digest not in (None, nucseg.Model.load(saved.options.model).digest):
            raise NucsegError(
                f"{saved.options.model} is not the model that {path} was made with: name one with --model"
            )
    options = replace(saved.options, **overrides)
    changed = {
        name for name in overrides if name == "estimate" or getattr(options, name) != getattr(saved.options, name)
    }
    if overrides.get("model") and saved.model_digest:  # The same model may have moved.
        changed.discard("model")
        if nucseg.Model.load(overrides["model"]).digest != saved.model_digest:
            changed.add("model")
    keeps_plate = options.estimate == "plate" and not changed & _APPEARANCE_OPTIONS
    keeps_estimates = "positive" not in overrides and not changed & {"channel", "axes", "pattern", "z"}
    return replace(
        saved,
        options=options,
        plate=saved.plate if keeps_plate else None,
        estimates=saved.estimates if keeps_estimates else None,
    )


def _print_summary(result: RunResult, seconds: float) -> None:
    frames = [frame for item in result.outcomes for frame in item.frames]
    selections = Counter(frame.choice for frame in frames)
    for selection, count in selections.most_common(_MAX_LISTED_SELECTIONS):
        print_line(f"Read as: {selection}" + f" ({format_count(count, 'frame')})" * (len(selections) > 1))
    if len(selections) > _MAX_LISTED_SELECTIONS:
        print_line(f"Read as: {len(selections) - _MAX_LISTED_SELECTIONS} more types, listed in the summary")
    if frames := [frame for frame in frames if frame.count]:
        polarity = " or ".join(sorted({frame.polarity for frame in frames}))
        method = " and ".join(sorted({frame.method for frame in frames}))
        diameters = _format_range([frame.diameter_px for frame in frames], ".3g")
        thresholds = _format_range([frame.threshold for frame in frames], ".2f")
        scope = " (estimated once for all inputs)" * (result.plate is not None)
        print_line(f"Method {method}: {polarity} nuclei, {diameters} px wide, threshold {thresholds}{scope}")
    if uncertain := [item.name for item in result.outcomes if any(frame.uncertain for frame in item.frames)]:
        print_line(f"The model is uncertain on {format_count(len(uncertain), 'image')}: {format_names(uncertain)}")
    counts = result.counts
    parts = [f"{format_count(result.nuclei, 'nucleus', 'nuclei')} in {format_count(counts['ok'], 'image')}"]
    parts[0] += f" ({result.reused:,} done before)" * (result.reused > 0)
    parts[0] += f" from {counts['ok'] + counts['part']:,} files" * (counts["part"] > 0)
    parts += [f"{counts[status]:,} {status}" for status in ("failed", "outdated", "pending") if counts[status]]
    print_line(f"{', '.join(parts)}, {seconds:.1f} s: {result.summary}")
    if result.report:
        print_line(f"Report: {result.report}")


def _format_range(values: list[float], format_spec: str) -> str:
    return " to ".join(dict.fromkeys(format(value, format_spec) for value in (min(values), max(values))))
