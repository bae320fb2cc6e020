"""Read delimited text tables as spreadsheets save them."""

import csv
import io
import itertools
import json
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nucseg.core.errors import NucsegError
from nucseg.io.scene import translate_read_errors

TEXT_LIMIT = 2**28
"""The maximum size in bytes of a table or GeoJSON file."""

ROW_LIMIT = 10**6
SEPARATORS = ",;\t|"
_MAX_HEADER_LINE = 100
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")


def read_text(path: Path) -> str:
    """Read a UTF-8 or UTF-16 file."""
    with translate_read_errors(path):
        if path.stat().st_size > TEXT_LIMIT:
            raise NucsegError(f"{path.name}: the file is larger than the limit of {TEXT_LIMIT:,} bytes")
        data = path.read_bytes()
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise NucsegError(f"{path.name}: this is a workbook or an archive; save the table as CSV")
    return data.decode(json.detect_encoding(data), "replace")


def normalize_column_name(name: str) -> str:
    """Return a column name in lower case with its words joined by "_", so that "X (µm)" is "x_um"."""
    text = re.sub("[\u03bc\ufffd]", "u", unicodedata.normalize("NFKC", name).lower())
    return "_".join(re.findall(r"[^\W_]+", text))


@dataclass(frozen=True)
class TextTable:
    """A table of text cells.

    Attributes
    ----------
    names, keys : list of str
        The column names as written, and after `normalize_column_name`.
    rows : list of (int, list of str)
        The line number and cells of each non-empty row.
    allows_fixed_decimals : bool
        Whether a table in which most numbers look like 1,234 is taken to have three decimals, as ImageJ writes them.
    """

    path: Path
    separator: str
    names: list[str]
    rows: list[tuple[int, list[str]]]
    allows_fixed_decimals: bool = True

    @cached_property
    def keys(self) -> list[str]:
        return [normalize_column_name(name) for name in self.names]

    def find_column(self, *keys: str) -> int | None:
        """Return the index of the first of the columns `keys` that the table has."""
        for key in keys:
            if self.keys.count(key) > 1:
                raise NucsegError(f"{self.path.name}: there are two columns called {key}")
            if key in self.keys:
                return self.keys.index(key)
        return None

    def parse_number(self, line: int, name: str, cell: str) -> float:
        """Parse a finite number with a decimal point or comma."""
        text = _strip_number(cell)
        location = f"{self.path.name}, line {line}: {name}"
        if _AMBIGUOUS_NUMBER.fullmatch(text):
            if self._decimal_separator is None:
                raise NucsegError(f"{location} is {cell!r}, which is ambiguous: save it with no thousands separator")
            text = text.replace("," if self._decimal_separator == "." else ".", "")
        elif "," in text and "." in text:
            text = text.replace(min(",.", key=text.rindex), "")
        try:
            value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise NucsegError(f"{location} is {f'{cell!r}, not a number' if cell else 'empty'}")
        return value

    @cached_property
    def _decimal_separator(self) -> str | None:
        """The decimal separator of the table's unambiguous numbers."""
        numbers = [text for _, cells in self.rows for text in map(_strip_number, cells) if _NUMBER.fullmatch(text)]
        punctuated = [text for text in numbers if "," in text or "." in text]
        separators = {max(",.", key=text.rfind) for text in punctuated if not _AMBIGUOUS_NUMBER.fullmatch(text)}
        if not separators and self.allows_fixed_decimals and 2 * len(punctuated) > len(numbers):
            separators = {text[-4] for text in punctuated}
        if len(separators) == 1:
            return separators.pop()
        return "." if self.separator == "," and not any("," in text for text in punctuated) else None


def read_table(
    path: str | os.PathLike[str], is_header: Callable[[list[str]], bool], max_rows: int = ROW_LIMIT
) -> TextTable | None:
    """Read the table below the first line whose normalized column names satisfy `is_header`; None if no line does."""
    path = Path(path)
    lines = io.StringIO(read_text(path), newline=None)
    with translate_read_errors(path):
        for start, line in enumerate(itertools.islice(lines, _MAX_HEADER_LINE), 1):
            for separator in SEPARATORS:
                for _, names in parse_records([line], separator):
                    if is_header([normalize_column_name(name) for name in names]):
                        rows = _read_rows(path, parse_records(lines, separator, start), names, max_rows)
                        return TextTable(path, separator, names, rows)
    return None


def parse_records(lines: Iterable[str], separator: str, line_offset: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-empty record."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for record in filter(any, reader):
        if any(cells := [cell.strip().strip("\ufeff\u200b\x1a") for cell in record]):
            yield line_offset + reader.line_num, cells


def is_number(cell: str) -> bool:
    """Return whether `cell` is spelled like a number."""
    return bool(_NUMBER.fullmatch(_strip_number(cell)))


def _read_rows(
    path: Path, records: Iterable[tuple[int, list[str]]], names: list[str], max_rows: int
) -> list[tuple[int, list[str]]]:
    rows: list[tuple[int, list[str]]] = []
    header = [name.casefold() for name in names]
    for line, cells in records:
        is_comment = cells[0].startswith("#") and not any(cells[1:])
        if is_comment or (cells[0].casefold() == header[0] and [cell.casefold() for cell in cells] == header):
            continue
        if any(cells[len(names) :]):
            raise NucsegError(f"{path.name}, line {line}: there are {len(cells)} cells, but {len(names)} columns")
        if len(rows) == max_rows:
            raise NucsegError(f"{path.name}: the table has more rows than the limit of {max_rows:,}")
        rows.append((line, cells + [""] * (len(names) - len(cells))))
    return rows


def _strip_number(cell: str) -> str:
    """Remove digit-group spaces and apostrophes, and the prefix with which a spreadsheet forces text."""
    return re.sub(
        r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))", "", unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    ).strip("'=\"")
