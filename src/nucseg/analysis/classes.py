"""The classes of nuclei, from the columns of a table: by a threshold, or by a model's probabilities."""

import itertools
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nucseg.analysis.background import MAD_TO_SIGMA
from nucseg.analysis.tables import RowSample, Table, find_name
from nucseg.core.errors import NucsegError, NucsegWarning, Parameter

CLASS_COLORS = {
    "negative": (90, 90, 180),
    "positive": (200, 50, 50),
    "1+": (255, 215, 0),
    "2+": (225, 150, 50),
    "3+": (200, 50, 50),
}
"""QuPath's RGB colour of each class."""

_DAB_THRESHOLDS = (0.2, 0.4, 0.6)
PROBABILITY_PREFIX = "probability_"
_CORRECTED = "corrected_mean_"
_MIN_FOLD_CHANGE = 2.5  # between two populations; G1 and G2 nuclei differ by 2
_POSITIVE = Parameter("positive")


@dataclass(frozen=True)
class PositiveRule:
    """Which measurement classifies nuclei, and at which thresholds.

    Attributes
    ----------
    channel : str
        A channel's name, for its background-corrected mean; "dab", for its optical density; or a column's name.
    thresholds : tuple of float
        One gives negative and positive, and three give negative, 1+, 2+ and 3+. A value at a threshold is in the
        higher class. Empty means automatic: see `resolve_thresholds`.
    """

    channel: str
    thresholds: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        thresholds = tuple(map(float, self.thresholds)) or (_DAB_THRESHOLDS if self.channel.lower() == "dab" else ())
        is_increasing = all(a < b for a, b in itertools.pairwise((-math.inf, *thresholds, math.inf)))
        if len(thresholds) not in (0, 1, 3) or not is_increasing:
            raise NucsegError(t"{_POSITIVE} takes one finite threshold or three increasing ones, not {thresholds}")
        object.__setattr__(self, "thresholds", thresholds)

    @classmethod
    def parse(cls, text: str) -> PositiveRule:
        """Parse ``CHANNEL``, ``CHANNEL:THRESHOLD`` or ``CHANNEL:T1,T2,T3``."""
        channel, separator, suffix = text.rpartition(":")
        try:
            thresholds = tuple(map(float, suffix.split(","))) if separator else ()
        except ValueError:  # the colon is part of the name
            thresholds = ()
        return cls((channel if thresholds else text).strip(), thresholds)

    def __str__(self) -> str:
        return f"{self.channel}:{','.join(map(repr, self.thresholds))}" if self.thresholds else self.channel

    @property
    def class_names(self) -> tuple[str, ...]:
        return ("negative", "1+", "2+", "3+") if len(self.thresholds) == 3 else ("negative", "positive")

    def get_column(self, column_names: Iterable[str]) -> str:
        """Return the name of the column that the thresholds apply to."""
        names = list(column_names)
        for prefix in ("od_", _CORRECTED, ""):
            if column := find_name(prefix + self.channel, names):
                return column
        if self.channel.lower() == "dab":
            raise NucsegError(t"{Parameter('positive', 'dab')} needs a bright-field RGB image")
        channels = ", ".join(name.removeprefix(_CORRECTED) for name in names if name.startswith(_CORRECTED))
        raise NucsegError(
            t"{Parameter('positive', self.channel)} is not a channel or a column: the channels are {channels or 'none'}"
        )

    def compute_grades(self, table: Table) -> np.ndarray:
        """Return each row's index in `class_names`, or -1 where its value is NaN."""
        if not self.thresholds:
            raise NucsegError(t"{Parameter('positive', self.channel)} has no threshold: call resolve_thresholds first")
        values = np.asarray(table[self.get_column(table)], float)
        return np.where(np.isnan(values), -1, np.searchsorted(self.thresholds, values, "right"))


@dataclass(frozen=True)
class ModelClasses:
    """The classes of a trained model, each of which has a column ``probability_NAME``."""

    class_names: tuple[str, ...]

    def stack_probabilities(self, table: Table) -> np.ndarray:
        return np.array([table[PROBABILITY_PREFIX + name] for name in self.class_names], float)

    def compute_grades(self, table: Table) -> np.ndarray:
        """Return each row's index in `class_names`, or -1 where its probabilities are NaN."""
        probabilities = self.stack_probabilities(table)
        return np.where(np.isnan(probabilities[0]), -1, probabilities.argmax(0))


type PositiveRules = str | PositiveRule | Sequence[str | PositiveRule]


def parse_rules(rules: PositiveRules | None) -> list[PositiveRule]:
    items: Sequence[Any] = [] if rules is None else rules if isinstance(rules, list | tuple) else [rules]
    if not all(isinstance(item, str | PositiveRule) for item in items):
        raise NucsegError(t"{_POSITIVE} takes channel names, such as 'c2' or 'GFP:150', not {rules!r}")
    parsed = [PositiveRule.parse(item) if isinstance(item, str) else item for item in items]
    if len({rule.channel.casefold() for rule in parsed}) < len(parsed):
        raise NucsegError(t"{_POSITIVE} names a channel twice: {' '.join(map(str, parsed))}")
    return parsed


def get_probability_columns(class_names: Sequence[str], probabilities: np.ndarray | None) -> Table:
    """Return the columns for a `Segmentation`'s classes, if it has any. A line break in a name becomes a space."""
    columns = () if probabilities is None else zip(class_names, probabilities.T, strict=True)
    return {PROBABILITY_PREFIX + " ".join(name.splitlines()): column for name, column in columns}


def list_classifiers(
    column_names: Iterable[str], rules: Sequence[PositiveRule]
) -> dict[str, ModelClasses | PositiveRule]:
    """Return the model's classes, if the table has them, and `rules`, each by the suffix of its columns."""
    names = tuple(name.removeprefix(PROBABILITY_PREFIX) for name in column_names if name.startswith(PROBABILITY_PREFIX))
    model = {"": ModelClasses(names)} if names else {}
    return model | {f"_{rule.channel}" * (len(rules) + len(model) > 1): rule for rule in rules}


def classify_nuclei(table: Table, rules: PositiveRules = ()) -> Table:
    """Classify the rows of a table of nuclei.

    Parameters
    ----------
    table : dict of ndarray
        From `measure`.
    rules : str, PositiveRule, or a sequence of them
        Automatic thresholds are estimated from `table`. For several images, call `resolve_thresholds` first.

    Returns
    -------
    dict of ndarray
        The column ``class``, or ``class_CHANNEL`` for each of several rules. It is empty where the value is NaN.
        With a model's ``probability_NAME`` columns, ``class`` is the most probable one, with ``class_probability``.
    """
    columns = {}
    for suffix, classifier in list_classifiers(table, resolve_thresholds(rules, [table])).items():
        columns[f"class{suffix}"] = np.array([*classifier.class_names, ""])[classifier.compute_grades(table)]
        if isinstance(classifier, ModelClasses):
            columns["class_probability"] = classifier.stack_probabilities(table).max(0)
    return columns


def resolve_thresholds(rules: PositiveRules, tables: Iterable[Table]) -> list[PositiveRule]:
    """Estimate the automatic thresholds of `rules` once for all `tables`.

    The threshold lies between two populations if there are two. A single population is positive if it is clearly
    above the background, and negative otherwise.

    Parameters
    ----------
    rules : str, PositiveRule, or a sequence of them
    tables : iterable of dict
        From `measure`. They are read once, in bounded memory, and only if a rule has no threshold.

    Returns
    -------
    list of PositiveRule
        Each has thresholds.
    """
    parsed = parse_rules(rules)
    samples = {rule: RowSample() for rule in parsed if not rule.thresholds}
    for table in tables if samples else ():
        for rule, sample in samples.items():
            column = rule.get_column(table)
            if not column.startswith(_CORRECTED):
                raise NucsegError(
                    t"the column {column} needs a threshold, as in {Parameter('positive', f'{column}:1')}"
                )
            name = column.removeprefix(_CORRECTED)
            prefixes = _CORRECTED, "background_", "background_noise_"
            sample.add({prefix: np.asarray(table[prefix + name], float) for prefix in prefixes})
    return [
        rule if rule.thresholds else replace(rule, thresholds=(_estimate_threshold(rule.channel, samples[rule]),))
        for rule in parsed
    ]


def _estimate_threshold(channel: str, sample: RowSample) -> float:
    """Estimate a threshold from the corrected means, their backgrounds and the backgrounds' pixel noise."""
    columns = list(sample.to_table().values())
    values, backgrounds, noises = np.reshape(columns, (3, -1))[:, np.isfinite(columns).all(0)]
    if not len(values):
        return 0.0
    noise = float(np.median(noises)) or 1e-3 * float(np.abs(values).max()) or 1.0
    # The detection limit is 1.5 times the background; the bounds allow for a camera offset that is zero or large.
    limit = float(np.clip(0.5 * np.median(backgrounds), 2 * noise, 15 * noise))
    if not np.median(noises):
        limit = max(limit, 0.5 * float(np.median(backgrounds)))
    threshold = _find_valley(np.sort(values), noise, limit)
    if threshold is None:
        median = float(np.median(values))
        spread = MAD_TO_SIGMA * float(np.median(np.abs(values - median)))
        threshold = min(limit, median / 4) if median > limit else max(limit, median + 5 * spread)
        if limit / 2 < median < 2 * limit:
            message = t"the nuclei form one population in {channel}, near the detection limit of {limit:.3g}: "
            advice = t"include a control, or give a threshold as in {Parameter('positive', f'{channel}:{limit:.3g}')}"
            warnings.warn(NucsegWarning(message + advice), stacklevel=2)
    return float(f"{threshold:.4g}")


def _find_valley(values: np.ndarray, noise: float, limit: float) -> float | None:
    """Return the most significant density minimum between two populations of sorted `values`, if there is one."""
    scaled = np.arcsinh(values / noise)  # linear within the noise, logarithmic above it
    bandwidth, bins_per_sigma = max(0.5 * len(values) ** -0.2, 0.1), 5
    edges = np.arange(scaled[0], scaled[-1] + bandwidth, bandwidth / bins_per_sigma)
    taps = np.exp(-0.5 * np.linspace(-4, 4, 8 * bins_per_sigma + 1) ** 2)
    counts = np.histogram(scaled, edges)[0]
    density = np.convolve(counts, taps)[4 * bins_per_sigma : -4 * bins_per_sigma]
    lower_peak = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    significance = (lower_peak - density) / np.sqrt(lower_peak + density + 1e-9)
    ranks = np.cumsum(counts).clip(1, max(len(values) - 1, 1))
    lower, upper = values[(ranks - 1) // 2], values[(ranks + len(values) - 1) // 2]
    # A population above the detection limit is called negative only on strong evidence of a brighter one.
    is_valid = (significance > np.where(lower <= limit, 0.9, np.where(upper > 6 * lower, 1.4, 2.2))) & (
        density < 0.6 * lower_peak
    )
    is_valid &= (upper > _MIN_FOLD_CHANGE * lower) & (upper > np.where(significance > 2.2, noise, limit))
    is_valid &= (lower <= limit) | (ranks < 0.99 * len(values))
    if not is_valid.any():
        return None
    best = np.flatnonzero(is_valid & (significance >= significance[is_valid].max() * (1 - 1e-3)))
    return float(noise * np.sinh(edges[best[len(best) // 2] + 1]))
