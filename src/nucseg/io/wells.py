"""Well names of multi-well plates."""

import re
from pathlib import Path
from typing import NamedTuple

# Rows A to Z and AA to AF, as on a 1536-well plate; or Opera's r01c01.
_WELL_PATTERN = re.compile(r"([A-Z]|A[A-F])[\s_:/-]*(\d{1,3})|R(\d{1,2})[\s_-]*C(\d{1,2})")
_MAX_ROWS, _MAX_COLUMNS = 32, 48


class PlateField(NamedTuple):
    """One field of view of an OME-Zarr plate: the `path` of its image, its `well` ("A01") and its `site` (from 1)."""

    path: Path
    well: str
    site: int


def parse_well(text: str) -> tuple[int, int] | None:
    """Return the row and column, from 0, of a well spelled like "B3", "b03", "B - 03" or "r02c03"; else None."""
    match = _WELL_PATTERN.fullmatch(text.strip().upper())
    if match is None:
        return None
    row = 26 * (len(match[1]) - 1) + ord(match[1][-1]) - ord("A") if match[1] else int(match[3]) - 1
    column = int(match[2] or match[4]) - 1
    return (row, column) if 0 <= row < _MAX_ROWS and 0 <= column < _MAX_COLUMNS else None


def format_well(row: int, column: int) -> str:
    """Return the name, such as "B03", of the well at `row` and `column`, both from 0."""
    return f"{'A' * (row // 26)}{chr(ord('A') + row % 26)}{column + 1:02}"


def normalize_well(text: str) -> str | None:
    """Return the canonical spelling, such as "B03", of a well name; None if `text` is not one."""
    position = parse_well(text)
    return format_well(*position) if position else None
