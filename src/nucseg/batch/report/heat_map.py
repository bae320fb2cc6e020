"""The plate heat map: a grid of wells for each plate, which the page's script colours by any column."""

import json
import math
from collections.abc import Mapping, Sequence
from html import escape
from numbers import Real
from typing import Any

from nucseg import io

_PLATE_SHAPES = ((2, 3), (3, 4), (4, 6), (6, 8), (8, 12), (16, 24), (32, 48))
_DEFAULT_COLUMN_PREFIXES = (
    "percent_positive",
    "median_nuclear_ring_ratio",
    "mean_spot_count",
    "percent_",
    "count",
)


def render_heat_map(wells: Sequence[Mapping[str, Any]], nuclear_channel: str) -> str:
    """Return the section for the rows of ``wells.csv``. Of a time series, it shows the last time point."""
    latest = {(row["plate"], row["well"]): row for row in wells}
    names = [
        name for name in dict.fromkeys(name for row in latest.values() for name in row) if name not in ("plate", "well")
    ]
    default = next(
        name
        for prefix in _DEFAULT_COLUMN_PREFIXES
        for name in names
        if name.startswith(prefix) and name != f"median_nuclear_ring_ratio_{nuclear_channel}"
    )
    options = "".join(f"<option{' selected' * (name == default)}>{escape(name)}</option>" for name in names)
    plates: dict[str, dict[tuple[int, int], str]] = {}
    for (plate, well), row in latest.items():
        values = json.dumps([_to_json_value(row.get(name)) for name in names], separators=(",", ":"))
        cell = f'<td data-well="{well}" data-values="{escape(values)}">{_to_json_value(row.get(default)) or ""}</td>'
        plates.setdefault(plate, {})[io.parse_well(well) or (0, 0)] = cell
    return (
        f'<div id="plates"><h2>Plate heat map</h2><p><select aria-label="Column">{options}</select> '
        f'<span class="scale"><span></span><i></i><span></span></span></p>'
        f"{''.join(_render_plate(name, cells) for name, cells in plates.items())}</div>\n"
    )


def _render_plate(name: str, cells: Mapping[tuple[int, int], str]) -> str:
    last_row, last_column = map(max, zip(*cells, strict=True))
    shapes = (shape for shape in _PLATE_SHAPES if last_row < shape[0] and last_column < shape[1])
    row_count, column_count = next(shapes, (last_row + 1, last_column + 1))
    header = "".join(f"<th>{column + 1}</th>" for column in range(column_count))
    body = "".join(
        f"<tr><th>{io.format_well(row, 0)[:-2]}</th>"
        + "".join(cells.get((row, column), "<td></td>") for column in range(column_count))
        for row in range(row_count)
    )
    return f"<table><caption>{escape(name)}</caption><tr><th></th>{header}{body}</table>"


def _to_json_value(value: object) -> float | str | None:
    if isinstance(value, Real):
        number = float(f"{value:.5g}")
        return (int(number) if number.is_integer() else number) if math.isfinite(number) else None
    return None if value is None else str(value)
