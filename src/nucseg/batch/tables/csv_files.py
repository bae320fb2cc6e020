"""Read and concatenate the tables that nucseg wrote."""

import csv
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nucseg import io
from nucseg.analysis.tables import Table
from nucseg.core.atomic import write_atomically
from nucseg_core import tracing

_CHUNK_BYTES = 1 << 22
_CELL = re.compile(rb'(?:"[^"]*")+,|[^,]*,')  # With its quotes and its comma.


def read_column_names(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return next(csv.reader(file))


def read_table_chunks(path: Path, names: Sequence[str] | None = None) -> Iterator[Table]:
    """Yield the numeric columns of a table of nuclei, or those in `names`, in chunks. An empty cell is NaN."""
    header = read_column_names(path)
    if names is None:
        names = [name for name in header if name not in ("class", "region") and not name.startswith("class_")]
    targets = np.full(len(header), -1, np.int64)
    targets[list(map(header.index, names))] = range(len(names))
    with path.open("rb") as file:
        _read_whole_rows(file, 0)
        while True:
            text = _read_whole_rows(file, _CHUNK_BYTES)
            columns = np.empty((len(names), text.count(b"\n")))
            yield dict(zip(names, columns[:, : tracing.parse_rows(text, targets, columns)], strict=True))
            if not file.peek(1):
                return


def _read_whole_rows(file: BinaryIO, min_size: int) -> bytes:
    """Read `min_size` bytes, and on to the end of a line that is not within quotes."""
    text = file.read(min_size) + file.readline()
    while b'"' in text and text.count(b'"') % 2 and (line := file.readline()):
        text += line
    return text


def read_columns(path: Path, names: Sequence[str]) -> np.ndarray:
    """Return an array with a row per nucleus and a column per name."""
    return np.concatenate(
        [np.column_stack([chunk[name] for name in names]) for chunk in read_table_chunks(path, names)]
    )


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a table from rows, with the union of their columns."""
    names = dict.fromkeys(name for row in rows for name in row)
    io.write_table(path, {name: [row.get(name) for row in rows] for name in names})


def concatenate_tables(path: Path, parts: Sequence[tuple[Mapping[str, Any], Path]]) -> None:
    """Write the rows of all `parts` as one table, row by row.

    Each part is a table, with the constant values of the columns to put before its own. The output has the union of
    all columns.
    """
    headers: dict[tuple[str, ...], list[str]] = {}  # Equal headers share one list.
    part_headers = [headers.setdefault(tuple(names := read_column_names(table)), names) for _, table in parts]
    names = list(dict.fromkeys(name for header in headers for name in header))
    prefix_names = list(dict.fromkeys(name for prefix, _ in parts for name in prefix if name not in names))
    has_unicode = not all(str(value).isascii() for prefix, _ in parts for value in prefix.values())
    has_unicode = has_unicode or any(_has_byte_order_mark(table) for _, table in parts)
    with write_atomically(path) as partial, partial.open("wb") as output:
        output.write(io.table_header([*prefix_names, *names], marked=has_unicode))
        for (prefix, table), header in zip(parts, part_headers, strict=True):
            start = io.table_rows({name: [prefix.get(name)] for name in prefix_names})[:-1] + b","
            with table.open("rb") as file:
                lines = iter(functools.partial(_read_whole_rows, file, 0), b"")
                next(lines)
                rows = lines if header == names else _reorder_cells(lines, header, names, prefix)
                output.writelines(start + row for row in rows)


def _has_byte_order_mark(path: Path) -> bool:
    with path.open("rb") as file:
        return not file.read(1).isascii()


def _reorder_cells(
    lines: Iterator[bytes], header: list[str], names: list[str], constants: Mapping[str, Any]
) -> Iterator[bytes]:
    """Yield `lines` with the columns `names`; those that `header` lacks are filled from `constants`, or empty."""
    absent = [name for name in names if name not in header]
    filler = [io.table_rows({name: [constants.get(name)]})[:-1] + b"," for name in absent]
    indices = list(map([*header, *absent].index, names))
    for line in lines:
        cells = [*_CELL.findall(line.rstrip(b"\n") + b","), *filler]
        yield b"".join(cells[index] for index in indices)[:-1] + b"\n"
