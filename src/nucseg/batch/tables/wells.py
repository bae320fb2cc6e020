"""The table of wells, and the join with the plate map."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nucseg import analysis, io
from nucseg.analysis.tables import select_rows
from nucseg.batch.inputs import make_natural_key
from nucseg.batch.result import InputResult, WellSite
from nucseg.batch.tables.csv_files import read_column_names, read_table_chunks
from nucseg.batch.tables.summary import get_well_columns, list_table_paths
from nucseg.core.errors import NucsegError
from nucseg.core.threads import map_parallel

_RESERVED_COLUMNS = ("name", "plate", "well", "site", "scene", "time", "plane", "count", "images", "incomplete_images")


def find_treatment(plate_map: io.PlateMap, name: str, well_site: WellSite) -> dict[str, Any]:
    """Return the plate map's row for the input `name`. Its plate is the one in its file name, or a subdirectory."""
    labels = [well_site.plate, *reversed(name.split("/")[:-1])]
    plates = {plate.casefold(): plate for plate in plate_map.plates}
    plate = next((plates[label.casefold()] for label in labels if label.casefold() in plates), well_site.plate)
    return plate_map.get_row(well_site.well, plate)


def join_plate_map(
    plate_map: io.PlateMap, directory: Path, results: Sequence[InputResult]
) -> dict[str, dict[str, Any]]:
    """Return the plate map's row by input name. A column that nucseg also writes gets the prefix ``map_``."""
    tables = [path for result in results for _, path in list_table_paths(directory, result)][:1]
    taken = {*_RESERVED_COLUMNS, *(name for path in tables for name in read_column_names(path))}
    treatments = {}
    for result in results:
        if result.well_site:
            try:
                row = find_treatment(plate_map, result.name, result.well_site)
            except NucsegError:  # An earlier run's plate, which this map does not describe.
                continue
            treatments[result.name] = {_rename_column(name, taken): value for name, value in row.items()}
    return treatments


def _rename_column(name: str, taken: Collection[str]) -> str:
    is_taken = name in taken or name.startswith(("median_", "percent_", "count_", "h_score"))
    return f"map_{name}" if is_taken else name


def summarize_wells(
    directory: Path, results: Sequence[InputResult], positive: Sequence[str], treatments: dict[str, dict[str, Any]]
) -> list[dict[str, Any]]:
    """Return a row per well, or per well and time point. Each thread has one well's nuclei in memory."""
    wells: dict[tuple[str, str], list[InputResult]] = defaultdict(list)
    for result in results:
        if result.well_site and result.status != "missing":
            columns = get_well_columns(result)
            wells[columns["plate"], columns["well"]].append(result)
    rules = list(map(analysis.PositiveRule.parse, positive))

    def list_rows(key: tuple[str, str]) -> list[dict[str, Any]]:
        done = [result for result in wells[key] if result.status == "ok"]
        treatment = treatments.get(wells[key][0].name, {})
        counts = {"images": len(done), "incomplete_images": len(wells[key]) - len(done)}
        return [
            {"plate": key[0], "well": key[1]} | ({"time": time} if time else {}) | treatment | counts | row
            for time, row in (_summarize_well(directory, done, rules) or {None: {"count": None}}).items()
        ]

    keys = sorted(wells, key=lambda key: (make_natural_key(key[0]), io.parse_well(key[1])))
    return [row for rows in map_parallel(list_rows, keys) for row in rows]


def _summarize_well(
    directory: Path, results: Sequence[InputResult], rules: Sequence[analysis.PositiveRule]
) -> dict[int | None, dict[str, Any]]:
    times = dict.fromkeys(frame.position.get("time") for result in results for frame in result.frames)
    summaries = {time: analysis.TableSummary(rules) for time in times}
    for result in results:
        for frame, path in list_table_paths(directory, result):
            for chunk in read_table_chunks(path):
                chunk.pop("plane", None)
                if (row_times := chunk.pop("time", None)) is None:
                    summaries[frame.position.get("time")].add(chunk)
                    continue
                for time in np.unique(row_times):
                    summaries[int(time)].add(select_rows(chunk, row_times == time))
    return {time: summary.to_row() for time, summary in summaries.items()}
