"""The run-level tables: a row per input, per frame, per nucleus and per annotated region."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nucseg.batch.outputs import REGIONS_SUFFIX, TABLE_SUFFIX, format_frame_suffix
from nucseg.batch.result import FrameSummary, InputResult
from nucseg.batch.series import AXIS_COLUMNS
from nucseg.batch.tables.csv_files import concatenate_tables, write_rows

_ESTIMATE_COLUMNS = (
    *("method", "polarity", "stain", "diameter_px", "threshold", "background", "contrast", "noise"),
    *("pixel_size_um", "choice"),
)
_MAX_COUNT_CHANGE = 0.25
_MIN_COUNT_JUMP = 3


def list_table_paths(
    directory: Path, result: InputResult, suffix: str = TABLE_SUFFIX
) -> list[tuple[FrameSummary, Path]]:
    """Return each table of an input, with the first of the frames that it holds."""
    first_frames: dict[str, FrameSummary] = {}
    for frame in result.frames:
        first_frames.setdefault(frame.series, frame)
    return [
        (frame, directory / (result.name + format_frame_suffix(frame.series, suffix)))
        for frame in first_frames.values()
    ]


def summarize_frames(frames: Sequence[FrameSummary]) -> dict[str, Any]:
    """Return the confidence and the statistics of an input: counts are summed, the rest are means over nuclei."""

    def compute_mean(values: Sequence[float | None]) -> float | None:
        pairs = [(value, frame.count) for value, frame in zip(values, frames, strict=True) if value is not None]
        total = sum(count for _, count in pairs)
        return sum(value * count for value, count in pairs) / total if total else None

    flags = [frame.uncertain for frame in frames if frame.uncertain is not None]
    row = {
        "mean_confidence": compute_mean([frame.mean_confidence for frame in frames]),
        "uncertain": any(flags) if flags else None,
    }
    for name in dict.fromkeys(name for frame in frames for name in frame.statistics):
        values = [frame.statistics.get(name) for frame in frames]
        is_count = name.startswith("count_") or name == "micronucleus_count"
        row[name] = sum(filter(None, values)) if is_count else compute_mean(values)
    return row


def find_count_jumps(frames: Sequence[FrameSummary]) -> list[bool | None]:
    """Return for each frame whether its count differs abruptly from the previous time point's; None without time."""
    previous_counts: dict[tuple[tuple[str, int], ...], int] = {}
    jumps: list[bool | None] = []
    for frame in frames:
        key = tuple(item for item in frame.position.items() if item[0] != "time")
        previous, previous_counts[key] = previous_counts.get(key, frame.count), frame.count
        limit = max(_MIN_COUNT_JUMP, _MAX_COUNT_CHANGE * max(previous, frame.count))
        jumps.append(abs(frame.count - previous) >= limit if "time" in frame.position else None)
    return jumps


def write_summary(path: Path, results: Sequence[InputResult]) -> None:
    has_wells = any(result.well_site for result in results)
    rows = []
    for result in results:
        row: dict[str, Any] = {"name": result.name, "status": result.status, "count": result.count}
        row["frames"] = len(result.frames) or None
        row |= {name: _get_typical_value(result.frames, name) for name in _ESTIMATE_COLUMNS}
        row |= {"seconds": result.seconds, "message": result.message, "input": result.source}
        row |= get_well_columns(result) if has_wells else {}
        rows.append(row | summarize_frames(result.frames))
    write_rows(path, rows)


def write_frames(path: Path, results: Sequence[InputResult]) -> None:
    """Write a row per frame, if any input has several."""
    if not any(frame.frame for result in results for frame in result.frames):
        return
    axes = dict.fromkeys(axis for result in results for frame in result.frames for axis in frame.position)
    rows = [
        {"name": result.name, "frame": frame.frame}
        | {AXIS_COLUMNS.get(axis, axis): frame.position.get(axis) for axis in axes}
        | {name: getattr(frame, name) for name in ("count", *_ESTIMATE_COLUMNS, "mean_confidence", "uncertain")}
        | {"count_jump": jump}
        | frame.statistics
        for result in results
        for frame, jump in zip(result.frames, find_count_jumps(result.frames), strict=True)
    ]
    write_rows(path, rows)


def write_combined_tables(
    directory: Path, results: Sequence[InputResult], treatments: dict[str, dict[str, Any]]
) -> None:
    """Write ``nuclei.csv`` and ``regions.csv``. `treatments` has the plate map's row for each input's name."""
    for name, suffix in (("nuclei.csv", TABLE_SUFFIX), ("regions.csv", REGIONS_SUFFIX)):
        parts = []
        for result in results:
            prefix = {"name": result.name} | get_well_columns(result) | treatments.get(result.name, {})
            for frame, path in list_table_paths(directory, result, suffix):
                # A table of one frame lacks the position columns that the table of a series has.
                position = {
                    AXIS_COLUMNS.get(axis, axis): index
                    for axis, index in frame.position.items()
                    if axis not in AXIS_COLUMNS or frame.frame == frame.series
                }
                if suffix == TABLE_SUFFIX or path.exists():
                    parts.append((prefix | position, path))
        if parts:
            concatenate_tables(directory / name, parts)


def get_well_columns(result: InputResult) -> dict[str, Any]:
    """Return the plate, well and site. Plates in different subdirectories are different plates."""
    if result.well_site is None:
        return dict.fromkeys(("plate", "well", "site"))
    plate = "/".join(filter(None, (result.name.rpartition("/")[0], result.well_site.plate)))
    return result.well_site._asdict() | {"plate": plate}


def _get_typical_value(frames: Sequence[FrameSummary], name: str) -> Any:
    """Return the median of a number over `frames`, or the most common text."""
    values = [value for frame in frames if (value := getattr(frame, name)) is not None]
    if not values:
        return None
    return statistics.mode(values) if isinstance(values[0], str) else statistics.median(values)
