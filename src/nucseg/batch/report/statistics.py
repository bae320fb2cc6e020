"""Reduce a run's tables to histograms, and flag the images that need review."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nucseg.batch.messages import format_names
from nucseg.batch.result import InputResult
from nucseg.batch.tables.csv_files import read_column_names, read_columns
from nucseg.batch.tables.summary import find_count_jumps, list_table_paths

_BIN_COUNT = 40
_MIN_IMAGES_FOR_OUTLIERS = 5
_OUTLIER_SIGMAS = 3.5
# On a very uniform plate, a small difference is many sigmas and still irrelevant.
_OUTLIER_RATIOS = {"count": 1.5, "width": 1.25, "intensity": 1.5}
_OUTLIER_ADJECTIVES = {"count": ("few", "many"), "width": ("small", "large"), "intensity": ("dim", "bright")}


@dataclass(slots=True)
class ImageStatistics:
    """An input's nuclei per frame, their median width and mean intensity, and the reasons to review it."""

    result: InputResult
    count: float = math.nan
    width: float = math.nan
    intensity: float = math.nan
    flags: list[str] = field(default_factory=list)
    priority: float = 0.0


@dataclass(frozen=True)
class Histogram:
    title: str
    edges: np.ndarray
    counts: np.ndarray
    out_of_range_count: int = 0


@dataclass(frozen=True)
class RunStatistics:
    images: list[ImageStatistics]
    unit: str
    histograms: list[Histogram]


def compute_statistics(directory: Path, results: Sequence[InputResult]) -> RunStatistics:
    """Each table is read twice, for the range and then for the bins, so that memory does not grow with the run."""
    images = [ImageStatistics(result) for result in results]
    done = [image for image in images if image.result.status == "ok"]
    calibrated = bool(done) and all(frame.pixel_size_um for image in done for frame in image.result.frames)
    lows, highs = [], []
    for image in done:
        image.count = (image.result.count or 0) / len(image.result.frames)
        if len(nuclei := _read_nuclei(directory, image.result, calibrated)):
            low, median, high = np.percentile(nuclei, [0.5, 50, 99.5], axis=0, method="nearest")
            image.width, image.intensity = median[:2].tolist()
            lows.append(low)
            highs.append(high)
    for image in images:
        _flag_result(image)
    _flag_outliers([image for image in done if image.count])

    unit = "µm" if calibrated else "px"
    histograms = []
    if done:
        counts = np.array([frame.count for image in done for frame in image.result.frames])
        edges = _make_bin_edges(counts.min(), counts.max(), 1)
        title = f"Nuclei per {'image' if len(counts) == len(done) else 'frame'}"
        histograms.append(Histogram(title, edges, np.histogram(counts, edges)[0]))
    if lows:
        titles = [f"Nucleus width ({unit})", "Mean intensity of a nucleus"]
        if all(frame.polarity == "bright" for image in done for frame in image.result.frames if frame.count):
            titles.append("DNA content (integrated intensity)")
        bins = list(map(_make_bin_edges, np.percentile(lows, 5, axis=0), np.percentile(highs, 95, axis=0), strict=True))
        totals = [np.zeros(len(edges) - 1, int) for edges in bins]
        for image in done:
            for total, edges, values in zip(
                totals, bins, _read_nuclei(directory, image.result, calibrated).T, strict=True
            ):
                total += np.histogram(values, edges)[0]
        nucleus_count = sum(image.result.count or 0 for image in done)
        for title, edges, total in zip(titles, bins, totals, strict=False):
            histograms.append(Histogram(title, edges, total, nucleus_count - int(total.sum())))
    return RunStatistics(images, unit, histograms)


def _read_nuclei(directory: Path, result: InputResult, calibrated: bool) -> np.ndarray:
    """Return each nucleus's width, and its mean and corrected integrated intensity in the nuclear channel."""
    parts = []
    for frame, path in list_table_paths(directory, result):
        names = read_column_names(path)
        channel = [name for name in names if name.startswith("mean_")][frame.channel_index].removeprefix("mean_")
        size = next(name for name in ("diameter_um", "diameter_px", "volume_px")[not calibrated :] if name in names)
        values = read_columns(path, [size, f"mean_{channel}", f"corrected_sum_{channel}"])
        if size == "volume_px":
            values[:, 0] = np.cbrt(6 / np.pi * values[:, 0]) * (frame.pixel_size_um if calibrated else 1)
        parts.append(values[np.isfinite(values).all(1)])
    return np.concatenate(parts)


def _make_bin_edges(low: float, high: float, min_width: float = 0) -> np.ndarray:
    """Return bins of a round width that cover `low` to `high`."""
    approximate = max((high - low) / _BIN_COUNT, min_width) or abs(high) / _BIN_COUNT or 1
    decade = 10.0 ** math.floor(math.log10(approximate))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= approximate)
    return np.arange(math.floor(low / step), math.floor(high / step) + 2) * step


def _flag_result(image: ImageStatistics) -> None:
    result = image.result
    if result.status != "ok":
        image.priority = 1e9 if result.status in ("pending", "missing") else math.inf
        image.flags.append(f"{result.status}: {result.message}".removesuffix(": "))
        return
    image.flags += filter(None, ["no nuclei" * (result.count == 0), result.message])
    if any(frame.uncertain for frame in result.frames):
        lowest = min(frame.mean_confidence or 0 for frame in result.frames if frame.uncertain)
        scope = f" in {sum(bool(frame.uncertain) for frame in result.frames)} frames" * (len(result.frames) > 1)
        image.flags.append(f"the model is uncertain{scope}: mean confidence {lowest:.2f}")
    jumps = zip(result.frames, find_count_jumps(result.frames), strict=True)
    if names := [f"{frame.frame} ({frame.count})" for frame, jump in jumps if jump]:
        image.flags.append(f"the count jumps at {format_names(names, 8)}")
    image.priority = 1e6 * bool(image.flags)


def _flag_outliers(images: list[ImageStatistics]) -> None:
    for name, ratio in _OUTLIER_RATIOS.items():
        compared = [image for image in images if getattr(image, name) > 0]
        if len(compared) < _MIN_IMAGES_FOR_OUTLIERS:
            continue
        values = np.log([getattr(image, name) for image in compared])
        offsets = values - np.median(values)
        limit = max(_OUTLIER_SIGMAS * 1.4826 * float(np.median(np.abs(offsets))), math.log(ratio))
        for image, offset in zip(compared, offsets.tolist(), strict=True):
            if abs(offset) > limit:
                image.flags.append(
                    f"{_OUTLIER_ADJECTIVES[name][offset > 0]} nuclei: {math.exp(offset):.2g}× the median"
                )
                image.priority += abs(offset) / limit
    polarities = [image.result.frames[0].polarity for image in images]
    majority = max(("bright", "dark"), key=polarities.count)
    for image, polarity in zip(images, polarities, strict=True):
        if polarity != majority and len(images) >= _MIN_IMAGES_FOR_OUTLIERS:
            image.flags.append(f"the polarity is {polarity}, unlike that of most images")
            image.priority += 10
