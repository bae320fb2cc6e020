"""Write tables as CSV."""

import codecs
import itertools
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from nucseg.core.atomic import write_atomically
from nucseg.core.errors import NucsegError
from nucseg_core import tracing

_BLOCK_ROWS = 2**14
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def write_table(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    """Write columns of equal length as CSV in UTF-8.

    Numbers keep at least 7 significant digits and 4 decimals, booleans are 0 and 1, and None and NaN are empty.
    Text that a spreadsheet would run as a formula gets a leading apostrophe. A table that is not plain ASCII starts
    with a byte-order mark, which Excel needs to decode it.
    """
    texts = (str(value) for column in columns.values() if not _is_numeric(column) for value in column)
    with write_atomically(path) as partial, partial.open("wb") as stream:
        stream.write(table_header(columns, marked=not all(map(str.isascii, texts))))
        for start in range(0, _count_rows(columns), _BLOCK_ROWS):
            stream.write(table_rows({name: column[start : start + _BLOCK_ROWS] for name, column in columns.items()}))


def table_header(names: Iterable[str], *, marked: bool = False) -> bytes:
    """Format the header line of a table, with a byte-order mark if `marked` or if a name is not ASCII."""
    line = b",".join(_format_text_cell(name) for name in names) + b"\n"
    return codecs.BOM_UTF8 * (marked or not line.isascii()) + line


def table_rows(columns: Mapping[str, Any]) -> bytes:
    """Format the rows of a table, or of a chunk of one, without the header."""
    if not _count_rows(columns):
        return b""
    if all(_is_numeric(column) for column in columns.values()):
        return format_number_rows(np.stack(list(columns.values()), axis=1, dtype=np.float64))
    parts = []
    for is_numeric, group in itertools.groupby(columns.values(), _is_numeric):
        if is_numeric:
            parts.append(format_number_rows(np.stack(list(group), axis=1, dtype=np.float64)).splitlines())
        else:
            parts += map(_format_cells, group)
    return b"".join(b",".join(row) + b"\n" for row in zip(*parts, strict=True))


def format_number_rows(values: np.ndarray) -> bytes:
    """Format a line of comma-separated numbers for each row of `values`."""
    text = np.empty(values.size * tracing.NUMBER_BYTES, np.uint8)
    return text[: tracing.format_rows(np.ascontiguousarray(values, np.float64), text)].tobytes()


def _count_rows(columns: Mapping[str, Any]) -> int:
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        raise NucsegError(f"a table's columns must be equally long, not of lengths {sorted(lengths)}")
    return lengths.pop() if lengths else 0


def _is_numeric(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "buif"


def _format_cells(column: Any) -> list[bytes]:
    if isinstance(column, np.ndarray) and column.dtype.kind == "U":
        texts = column.tolist()
        cells = {text: _format_text_cell(text) for text in set(texts)}
        return [cells[text] for text in texts]
    numeric = [isinstance(value, Real | np.bool_) for value in column]
    values = np.array(list(itertools.compress(column, numeric)), float)
    numbers = iter(format_number_rows(values[:, None]).splitlines())
    return [
        next(numbers) if is_number else _format_text_cell(value)
        for value, is_number in zip(column, numeric, strict=True)
    ]


def _format_text_cell(value: object) -> bytes:
    text = "" if value is None else str(value)
    if text.lstrip().startswith(_FORMULA_PREFIXES):
        text = "'" + text
    # Semicolons and tabs too: a spreadsheet may split on them, and start a formula there.
    if any(character in text for character in ',";\t\r\n'):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="backslashreplace")
