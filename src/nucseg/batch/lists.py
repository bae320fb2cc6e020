"""Read a list of input paths."""

import os
import unicodedata
from pathlib import Path

from nucseg import io
from nucseg.core.errors import NucsegError

LIST_SUFFIXES = (".txt", ".lst", ".csv", ".tsv")
_PATH_COLUMNS = ("path", "file_path", "filepath", "image_path", "file", "file_name", "filename", "input", "image")


def read_list(path: Path) -> list[Path]:
    """Read a table's path column, or one path per line. Relative paths start at the list's directory."""
    table = io.read_table(path, lambda keys: not set(keys).isdisjoint(_PATH_COLUMNS))
    if table is not None and (column := table.find_column(*_PATH_COLUMNS)) is not None:
        for line, cells in table.rows:
            if not cells[column]:
                raise NucsegError(f"{path.name}, line {line}: the column {table.keys[column]} is empty")
        entries = [cells[column] for _, cells in table.rows]
    else:
        # A spreadsheet pads rows with separators, and both it and "Copy as path" add quotes.
        entries = [line.strip(" \t\xa0,;\ufeff\u200b\x1a").strip('"') for line in io.read_text(path).splitlines()]
    paths = []
    for entry in filter(None, entries):
        resolved = _resolve_entry(entry, path.parent)
        if not os.path.exists(resolved):
            if entry.startswith("#"):
                continue
            if "\ufffd" in entry:
                raise NucsegError(f"{path.name}: {entry[:200]!r} is not UTF-8: save the list as CSV UTF-8")
        paths.append(resolved)
    if not paths:
        raise NucsegError(f"{path.name} lists no files")
    if not any(map(os.path.exists, paths)):
        raise NucsegError(
            f"{path.name} lists no file that exists, such as {str(paths[0])[:200]!r}: "
            "give one path per line, or a column named path, file or image"
        )
    return paths


def _resolve_entry(entry: str, directory: Path) -> Path:
    """Return the path as written if it exists, else with another system's separators and Unicode normalization."""
    portable = entry.replace("\\", "/")
    spellings = [entry, *(unicodedata.normalize(form, portable) for form in ("NFC", "NFD"))]
    candidates = [directory / os.path.expanduser(spelling.replace("\0", "\ufffd")) for spelling in spellings]
    return next(filter(os.path.exists, candidates), candidates[0])
