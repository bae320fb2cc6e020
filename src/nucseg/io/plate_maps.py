"""Read plate maps: the treatments of each well, as a long table or as plate-shaped grids."""

import io
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nucseg.core.errors import NucsegError
from nucseg.io.scene import translate_read_errors
from nucseg.io.table_reader import (
    SEPARATORS,
    TextTable,
    is_number,
    normalize_column_name,
    parse_records,
    read_table,
    read_text,
)
from nucseg.io.wells import normalize_well

_ROW_LIMIT = 100_000
_WELL_KEY = re.compile(r"(image_)?(metadata_)?(dest(ination)?_?)?wells?(_?(id|name|position|pos|location))?")
_PLATE_KEY = re.compile(r"(image_)?(metadata_)?plate(_?(id|name|barcode|number|no))?|barcode")
_ROW_KEY = re.compile(r"(metadata_)?(well_?)?row")
_COLUMN_KEY = re.compile(r"(metadata_)?(well_?)?col(umn)?")
_GRID_ROW_LABEL = re.compile(r"(?:row\s*)?(A?[A-Z])", re.IGNORECASE)
_GRID_COLUMN_LABEL = re.compile(r"(?:col(?:umn)?\s*)?(\d{1,2})(?:[.,]0+)?", re.IGNORECASE)
_UNNAMED_GRID = re.compile(r"|(well|row|col|column|plate)s?(_(row|col|column)s?)?")
_MISSING_NUMBERS = ("", "na", "n/a", "#n/a", "nan", "-")
# A leading zero or more digits than a float holds marks an identifier.
_IDENTIFIER = re.compile(r"0\d+|\d{16,}|\d+([.,])\d{1,2}\1.*")

type Value = str | float | None
type _Record = tuple[int, list[str]]


@dataclass(frozen=True)
class PlateMap:
    """The values of each well.

    Attributes
    ----------
    columns : tuple of str
        The column names as written, without the columns that identify the well.
    rows : dict
        For each well, such as "A01", its values by plate name, which is "" if the map has no plate column.
    """

    path: Path
    columns: tuple[str, ...]
    rows: dict[str, dict[str, tuple[Value, ...]]]

    @cached_property
    def wells(self) -> set[str]:
        return set(self.rows)

    @cached_property
    def plates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(plate for plates in self.rows.values() for plate in plates if plate))

    def get_row(self, well: str, plate: str | None = None) -> dict[str, Value]:
        """Return the values of `well`, all None if it is not listed. `plate` is required if the map has several."""
        by_plate = self.rows.get(normalize_well(well) or "", {})
        if len(self.plates) > 1:
            name = next((name for name in self.plates if name.casefold() == (plate or "").casefold()), None)
            if name is None:
                listed = ", ".join(self.plates[:8]) + ", ..." * (len(self.plates) > 8)
                found = f"the images are of plate {plate!r}" if plate else "the image names specify no plate"
                raise NucsegError(f"{self.path.name}: it describes the plates {listed}, but {found}")
            values = by_plate.get(name)
        else:
            values = next(iter(by_plate.values()), None)
        return dict(zip(self.columns, values or [None] * len(self.columns), strict=True))


def read_plate_map(path: str | os.PathLike[str]) -> PlateMap:
    """Read a plate map. A column becomes numeric if all its cells are numbers.

    Parameters
    ----------
    path : path
        A table with a "well" column, or "row" and "column" columns, and optionally a "plate" column. Or one or more
        grids with column numbers above and row letters on the left, each named by its top left cell or its title.
    """
    path = Path(path)
    text = read_text(path)
    if "\ufffd" in text:
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise NucsegError(f"{path.name}, line {line}: the text is not UTF-8: save the plate map as CSV UTF-8")
    table = read_table(path, _is_long_header, _ROW_LIMIT) or _read_grids(path, text)
    return _create_plate_map(replace(table, allows_fixed_decimals=False))


def _find_column(keys: list[str], pattern: re.Pattern[str]) -> int | None:
    matches = [index for index, key in enumerate(keys) if pattern.fullmatch(key)]
    return min(matches, key=lambda index: len(keys[index]), default=None)


def _find_well_columns(keys: list[str]) -> list[int]:
    well, row, column = (_find_column(keys, pattern) for pattern in (_WELL_KEY, _ROW_KEY, _COLUMN_KEY))
    return [well] if well is not None else [] if row is None or column is None else [row, column]


def _is_long_header(keys: list[str]) -> bool:
    named = [key for key in keys if key]
    return len(named) > 1 and bool(_find_well_columns(keys)) and not (len(named) > 2 and named[1:3] == ["1", "2"])


def _create_plate_map(table: TextTable) -> PlateMap:
    well_columns, plate_column = _find_well_columns(table.keys), _find_column(table.keys, _PLATE_KEY)
    columns = [index for index, name in enumerate(table.names) if name and index not in well_columns]
    for index in (*well_columns, *columns):
        if table.names.count(table.names[index]) > 1:
            raise NucsegError(f"{table.path.name}: there are two columns called {table.names[index]}")
    if not (table.rows and columns):
        raise NucsegError(f"{table.path.name}: the plate map holds no values")
    values = [_parse_column(table, index, index == plate_column) for index in columns]
    rows: dict[str, dict[str, tuple[Value, ...]]] = {}
    for (line, cells), row in zip(table.rows, zip(*values, strict=True), strict=True):
        location = f"{table.path.name}, line {line}"
        parts = [re.sub(r"[.,]0+$", "", cells[index]) for index in well_columns]
        well = normalize_well("r{}c{}".format(*parts) if len(parts) == 2 and parts[0].isdecimal() else "".join(parts))
        if well is None:
            raise NucsegError(f"{location}: {' '.join(parts)[:80]!r} is not a well such as A1 or A01")
        plate = "" if plate_column is None else cells[plate_column]
        if rows.setdefault(well, {}).setdefault(plate, row) != row:
            raise NucsegError(f"{location}: well {well} is listed again, with other values")
    plate_map = PlateMap(table.path, tuple(table.names[index] for index in columns), rows)
    if len(plate_map.plates) > 1 and plate_column is not None:
        for line, cells in table.rows:
            if not cells[plate_column]:
                raise NucsegError(f"{table.path.name}, line {line}: the plate is not named")
    return plate_map


def _parse_column(table: TextTable, index: int, is_text: bool) -> list[Value]:
    cells = [(line, row[index]) for line, row in table.rows]
    present = [cell for _, cell in cells if cell.lower() not in _MISSING_NUMBERS]
    if is_text or not present or not all(is_number(cell) and not _IDENTIFIER.fullmatch(cell) for cell in present):
        return [cell or None for _, cell in cells]
    return [
        None if cell.lower() in _MISSING_NUMBERS else table.parse_number(line, table.names[index], cell)
        for line, cell in cells
    ]


def _read_grids(path: Path, text: str) -> TextTable:
    """Read plate-shaped grids as a long table with a column for each."""
    if text.count("\n") <= _ROW_LIMIT:
        for separator in SEPARATORS:
            with translate_read_errors(path):
                records = list(parse_records(io.StringIO(text, newline=None), separator))
            starts = [index for index in range(len(records) - 1) if _parse_grid_header(records, index)]
            if starts:
                return _join_grids(path, separator, records, starts)
    raise NucsegError(
        f"{path.name}: this is not a plate map: it needs a column called well, "
        "or a grid with column numbers above and row letters on the left"
    )


def _parse_grid_header(records: list[_Record], index: int) -> tuple[int, dict[int, int]] | None:
    """If a grid starts at `index`, return the cell index of its row letters, and its column numbers by cell index."""
    (_, header), (_, first_row) = records[index : index + 2]
    left = next(position for position, cell in enumerate(first_row) if cell)
    if not _GRID_ROW_LABEL.fullmatch(first_row[left]) or _GRID_ROW_LABEL.fullmatch("".join(header[left : left + 1])):
        return None
    labels = {position: _GRID_COLUMN_LABEL.fullmatch(cell) for position, cell in enumerate(header) if cell}
    numbers = {position: int(match[1]) for position, match in labels.items() if match and position > left}
    return (left, numbers) if left + 1 in numbers else None


def _join_grids(path: Path, separator: str, records: list[_Record], starts: list[int]) -> TextTable:
    names = ["well"]
    rows: dict[str, _Record] = {}
    for start, stop in zip(starts, [*starts[1:], len(records)], strict=True):
        left, numbers = _parse_grid_header(records, start) or (0, {})
        line, header = records[start]
        if len(set(numbers.values())) < len(numbers):
            raise NucsegError(f"{path.name}, line {line}: a column number is repeated: put grids below one another")
        name = "" if _UNNAMED_GRID.fullmatch(normalize_column_name(header[left])) else header[left]
        if not name and len(starts) > 1:
            title = [cell for cell in records[start - 1][1] if cell] if start else []
            if len(title) != 1 or _GRID_ROW_LABEL.fullmatch(title[0]):
                raise NucsegError(f"{path.name}, line {line}: this grid has no name: type one in its top left cell")
            name = title[0]
        names.append(name or "treatment")
        letters = set()
        for line, cells in records[start + 1 : stop]:
            filled = [position for position, cell in enumerate(cells) if cell and position > left]
            label = _GRID_ROW_LABEL.fullmatch("".join(cells[left : left + 1]))
            if label is None and sum(map(bool, cells)) == 1:
                continue  # a title or a note
            if label is None or label[1].upper() in letters:
                raise NucsegError(f"{path.name}, line {line}: the row letter is missing or repeated")
            letters.add(label[1].upper())
            for position in filled:
                if position not in numbers:
                    raise NucsegError(f"{path.name}, line {line}: {cells[position][:80]!r} has no column number above")
                well = f"{label[1].upper()}{numbers[position]}"
                rows.setdefault(well, (line, [well] + [""] * len(starts)))[1][len(names) - 1] = cells[position]
    return TextTable(path, separator, names, list(rows.values()))
