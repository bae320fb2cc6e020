"""The table type, its channel names, and a row sample of bounded size."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

import numpy as np

from nucseg.core.errors import NucsegError, Parameter

Table = dict[str, np.ndarray]

_MAX_SAMPLE_ROWS = 1 << 16


def build_channel_names(names: Sequence[str] | None, channel_count: int) -> list[str]:
    """Return a unique column suffix for each channel. Unnamed channels are c1, c2 and so on."""
    if isinstance(names, str):
        names = [names]
    if names is None or len(names) == 0:
        names = [""] * channel_count
    if len(names) != channel_count:
        raise NucsegError(f"there are {len(names)} channel names for {channel_count} channels")
    suffixes: list[str] = []
    for number, name in enumerate(names, 1):
        suffix = str(name) or f"c{number}"
        while suffix in suffixes:
            suffix += f"_c{number}"
        suffixes.append(suffix)
    return suffixes


def find_name(name: str, names: Iterable[str]) -> str | None:
    """Return the entry of `names` that equals `name`, or else the first that differs only in case."""
    matches = [other for other in names if other.casefold() == name.casefold()]
    return name if name in matches else next(iter(matches), None)


def find_channel_index(channel: int | str, names: list[str], parameter: str) -> int:
    """Resolve the index or name that was passed as `parameter`."""
    if isinstance(channel, Integral) and not isinstance(channel, bool) and -len(names) <= int(channel) < len(names):
        return int(channel) % len(names)
    if isinstance(channel, str) and (name := find_name(channel, names)):
        return names.index(name)
    raise NucsegError(t"{Parameter(parameter, channel)} is not a channel: the channels are {', '.join(names)}")


def count_rows(table: Mapping[str, np.ndarray]) -> int:
    return len(next(iter(table.values()), ()))


def select_rows(table: Table, rows: np.ndarray) -> Table:
    """Return the rows that an array of indices or a boolean mask selects."""
    return table if rows.dtype == bool and rows.all() else {name: column[rows] for name, column in table.items()}


class RowSample:
    """The rows of a stream of numeric tables: all of them up to 65,536, then a seeded uniform sample."""

    def __init__(self) -> None:
        self._chunks: list[tuple[np.ndarray, Table]] = []
        self._row_count, self._rate = 0, 1.0
        self._rng = np.random.default_rng(0)

    def add(self, table: Table) -> None:
        self._chunks.append(_thin_rows(self._rng.random(count_rows(table)), table, self._rate))
        self._row_count += len(self._chunks[-1][0])
        while self._row_count > _MAX_SAMPLE_ROWS or len(self._chunks) > 256:
            self._rate /= 2 if self._row_count > _MAX_SAMPLE_ROWS else 1
            keys = np.concatenate([keys for keys, _ in self._chunks])
            self._chunks = [_thin_rows(keys, self.to_table(), self._rate)]
            self._row_count = len(self._chunks[0][0])

    def to_table(self) -> Table:
        """Return the sampled rows, with NaN where a table lacked a column."""
        return {
            name: np.concatenate([table.get(name, keys * np.nan) for keys, table in self._chunks])
            for name in dict.fromkeys(name for _, table in self._chunks for name in table)
        }


def _thin_rows(keys: np.ndarray, table: Table, rate: float) -> tuple[np.ndarray, Table]:
    return keys[keys < rate], select_rows(table, np.flatnonzero(keys < rate))
