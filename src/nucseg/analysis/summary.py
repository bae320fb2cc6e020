"""Counts, percentages and medians of the nuclei of an image, a well or a region."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nucseg.analysis.classes import ModelClasses, PositiveRules, list_classifiers, parse_rules, resolve_thresholds
from nucseg.analysis.tables import RowSample, Table, count_rows, select_rows
from nucseg.core.errors import NucsegError, Parameter

_MEASUREMENT_PREFIXES = (
    *("area_", "volume_", "perimeter_", "surface_area_", "diameter_", "major_axis_", "intermediate_axis_"),
    *("minor_axis_", "eccentricity", "circularity", "sphericity", "solidity", "mean_", "std_", "min_", "max_", "sum_"),
    *("background_", "corrected_", "ring_", "nuclear_ring_ratio_", "spot_count_", "od_", "confidence"),
)


class TableSummary:
    """Accumulate tables of nuclei into one summary row, in bounded memory.

    Parameters
    ----------
    rules : str, PositiveRule, or a sequence of them
        With thresholds, as `resolve_thresholds` returns them.
    """

    def __init__(self, rules: PositiveRules = ()) -> None:
        self._rules = parse_rules(rules)
        self._count = 0
        self._classifiers = list_classifiers((), self._rules)
        self._class_counts: dict[str, np.ndarray] = {}
        self._totals: Counter[str] = Counter()
        self._sample = RowSample()

    def add(self, table: Table) -> None:
        """Add the rows of a table from `measure`."""
        self._count += count_rows(table)
        self._classifiers = list_classifiers(table, self._rules)
        for suffix, classifier in self._classifiers.items():
            counts = np.bincount(classifier.compute_grades(table) + 1, minlength=len(classifier.class_names) + 1)[1:]
            self._class_counts[suffix] = self._class_counts.get(suffix, 0) + counts
        for name, column in table.items():
            if name.startswith("spot_count_") or name == "micronucleus_count":
                self._totals[name] += int(np.nansum(column))
        if "micronucleus_count" in table:
            self._totals["micronucleated"] += int(np.count_nonzero(table["micronucleus_count"] > 0))
        columns = {name: np.asarray(table[name]) for name in table if name.startswith(_MEASUREMENT_PREFIXES)}
        self._sample.add({name: column for name, column in columns.items() if column.dtype.kind in "uif"})

    def to_row(self) -> dict[str, Any]:
        """Return the count, the percentages and the medians. Without nuclei, the last two are NaN."""
        row: dict[str, Any] = {"count": self._count}
        for suffix, classifier in self._classifiers.items():
            names = classifier.class_names
            counts = self._class_counts.get(suffix, np.zeros(len(names), int)).tolist()
            total = sum(counts) or np.nan
            if isinstance(classifier, ModelClasses):
                row |= {f"percent_{name}": 100 * count / total for name, count in zip(names, counts, strict=True)}
            else:
                row[f"percent_positive{suffix}"] = 100 * sum(counts[1:]) / total
                if len(counts) == 4:
                    row[f"h_score{suffix}"] = 100 * int(np.dot(counts, range(4))) / total
            row |= {f"count_{name}{suffix}": count for name, count in zip(names, counts, strict=True)}
        for name, total in self._totals.items():
            if name == "micronucleus_count":
                row[name] = total
            elif name == "micronucleated":
                row["percent_micronucleated"] = 100 * total / (self._count or np.nan)
            else:
                row[f"mean_{name}"] = total / (self._count or np.nan)
        for name, column in self._sample.to_table().items():
            values = np.sort(column[np.isfinite(column)])
            middle = values[(len(values) - 1) // 2 : len(values) // 2 + 1].tolist()
            row[f"median_{name}"] = sum(middle) / (len(middle) or np.nan)
        return row


def summarize(table: Mapping[str, Any], by: str | Sequence[str] = (), *, positive: PositiveRules = ()) -> Table:
    """Summarize a table of nuclei, whole or in groups.

    Parameters
    ----------
    table : dict of array_like, or pandas.DataFrame
        From `measure`, or several such tables concatenated with a column that identifies the group.
    by : str or sequence of str, optional
        The columns to group by, such as "well".
    positive : str, PositiveRule, or a sequence of them
        As for `measure`. An automatic threshold is estimated once, from the whole table.

    Returns
    -------
    dict of ndarray
        One row per group, in order of first appearance: the `by` columns, ``count``, the percentages, and
        ``median_COLUMN`` of each measurement.

    Examples
    --------
    >>> image, labels = nucseg.simulate(count=10)
    >>> nucseg.summarize(nucseg.measure(labels, image))["count"]
    array([10])
    """
    columns = {name: np.asarray(table[name]) for name in table}
    keys = [by] if isinstance(by, str) else list(by)
    if missing := [key for key in keys if key not in columns]:
        raise NucsegError(t"{Parameter('by', missing[0])} is not a column of the table")
    rules = resolve_thresholds(positive, [columns])
    groups: dict[tuple[Any, ...], list[int]] = {} if keys else {(): list(range(count_rows(columns)))}
    for index, values in enumerate(zip(*(columns[key].tolist() for key in keys), strict=True)):
        groups.setdefault(tuple(value if value == value else np.nan for value in values), []).append(index)
    rows = []
    for values, indices in groups.items():
        summary = TableSummary(rules)
        summary.add(select_rows(columns, np.array(indices, int)))
        rows.append(dict(zip(keys, values, strict=True)) | summary.to_row())
    return stack_rows(rows) if rows else {name: np.empty(0) for name in (*keys, "count")}


def stack_rows(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Convert rows to columns, with NaN where a row lacks a column."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}
