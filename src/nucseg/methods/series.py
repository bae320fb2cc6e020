"""Estimate one appearance for the frames of a time series, with intensity levels that follow each frame."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.model import ModelData
from nucseg.core.pixels import to_kernel_pixels
from nucseg.core.settings import Settings
from nucseg.core.threads import map_parallel
from nucseg.methods.dispatch import prepare_method, segment_field
from nucseg.ops.stain import compute_stain_plane

_SAMPLE_SIZE = 11
_STACK_SAMPLE_SIZE = 5
_MAX_RIVAL_COUNT, _TRIAL_COUNT = 3, 4
_TRIAL_THRESHOLD = 0.05
_VOTE_EXPONENT = 0.3
_LEVEL_SAMPLE_PIXELS = 1 << 15
_TOLERANCE = math.log(1.35)  # between two estimates of one diameter
_MIN_TREND_SAMPLES = 5
_MIN_TREND_CHANGE = math.log(1.6)
_MAX_TREND_RESIDUAL = math.log(1.2)


class _Vote(NamedTuple):
    """A sampled frame's own estimate, and its `_measure_range`."""

    time: int
    appearance: Appearance
    low: float
    extent: float


@dataclass(frozen=True)
class SeriesAppearance:
    """The appearance of the nuclei through a series.

    Attributes
    ----------
    typical : Appearance
        Its polarity and stain apply to every frame.
    times : ndarray
        The indices of the sampled frames that agree with `typical`.
    samples : ndarray, shape (4, len(times))
        In those frames: the diameter, the noise, the background above the low level of `_measure_range` as a fraction
        of the contrast, and the contrast as a fraction of that range.
    contrast_limits : (float, float)
        They keep an empty frame, or bright debris, from changing the contrast much.
    """

    typical: Appearance
    times: np.ndarray
    samples: np.ndarray
    contrast_limits: tuple[float, float]

    def adapt_to_frame(self, index: int, pixels: np.ndarray) -> Appearance:
        """Return the appearance of frame `index`, given its `pixels` with channels last."""
        diameter, noise, offset, gain = (float(np.interp(index, self.times, row)) for row in self.samples)
        low, extent = _measure_range(pixels, self.typical)
        minimum, maximum = (limit * diameter / self.typical.diameter for limit in self.typical.diameter_range)
        contrast = float(np.clip(gain * extent, *self.contrast_limits))
        return replace(
            self.typical,
            diameter=diameter,
            diameter_range=(minimum, maximum),
            background=low + offset * contrast,
            contrast=contrast,
            noise=noise,
        )


def estimate_series(
    read_frame: Callable[[int], np.ndarray],
    frame_count: int,
    settings: Settings,
    model: ModelData | None = None,
    pixel_size: float | None = None,
    spacing: tuple[float, ...] | None = None,
) -> SeriesAppearance | None:
    """Let evenly spaced frames vote for the diameter, polarity and channel. Return None if none of them has nuclei.

    `read_frame` returns a frame, or a part of it, with channels last. The other arguments are as for `segment_field`.
    """

    def estimate_frame(index: int) -> _Vote:
        pixels = to_kernel_pixels(read_frame(index), warn=False)
        appearance = prepare_method(pixels, settings, model, None, pixel_size, spacing)[2].appearance
        return _Vote(index, appearance, *_measure_range(pixels, appearance))

    def measure_confidence(series: SeriesAppearance, index: int) -> float:
        pixels, lenient = to_kernel_pixels(read_frame(index), warn=False), replace(settings, threshold=_TRIAL_THRESHOLD)
        result = segment_field(pixels, lenient, model, series.adapt_to_frame(index, pixels), pixel_size, spacing)
        return float((result.confidence**2).sum() / (result.confidence.sum() + 0.1))

    def score_rival(series: SeriesAppearance) -> float:
        """Texture that passes for nuclei may have more votes, but gives many doubtful candidates in every frame."""
        trials = [votes[index].time for index in _sample_indices(len(votes), _TRIAL_COUNT)]
        confidence = float(np.mean(map_parallel(partial(measure_confidence, series), trials)))
        return len(series.times) ** _VOTE_EXPONENT * (confidence / (1.1 - confidence)) ** 2

    sample = _sample_indices(frame_count, _SAMPLE_SIZE if spacing is None else _STACK_SAMPLE_SIZE)
    votes = [vote for vote in map_parallel(estimate_frame, sample) if vote.appearance.contrast and vote.extent]
    if not votes:
        return None
    rivals = list(itertools.islice(_cluster_votes(votes), _MAX_RIVAL_COUNT))
    return rivals[0] if len(rivals[0].times) > 0.9 * len(votes) else max(rivals, key=score_rival)


def _sample_indices(length: int, count: int) -> list[int]:
    return np.unique(np.linspace(0, length - 1, count).round().astype(int)).tolist()


def _cluster_votes(votes: list[_Vote]) -> Iterator[SeriesAppearance]:
    """Yield an appearance for each group of votes that agree in polarity, channel and size, the largest first."""
    times = np.array([vote.time for vote in votes])
    types = np.array([(vote.appearance.polarity == "dark", *map(bool, vote.appearance.stain)) for vote in votes])
    same_type, sizes = (types == types[:, None]).all(-1), np.log([vote.appearance.diameter for vote in votes])
    trend = times * (_fit_trend(times, sizes) if same_type.all() else 0)
    sizes -= trend
    agrees = same_type & (np.abs(sizes - sizes[:, None]) <= _TOLERANCE)
    while agrees.any():
        members = np.flatnonzero(agrees[agrees.sum(1).argmax()])
        agrees[members], agrees[:, members] = False, False
        yield _pool_votes([votes[index] for index in members], np.exp(np.median(sizes[members]) + trend[members]))


def _pool_votes(votes: list[_Vote], diameters: np.ndarray) -> SeriesAppearance:
    times, appearances, lows, extents = zip(*votes, strict=True)
    noises, backgrounds, contrasts = np.array([(item.noise, item.background, item.contrast) for item in appearances]).T
    levels = np.array([noises, (backgrounds - lows) / contrasts, contrasts / extents])
    # A running median of five, since a single frame's levels can be wrong.
    starts = (np.arange(len(votes)) - 2).clip(0, max(len(votes) - 5, 0))
    levels = np.column_stack([np.median(levels[:, start : start + 5], 1) for start in starts])
    limits = contrasts.min() / 4, contrasts.max() * 2
    return SeriesAppearance(appearances[len(votes) // 2], np.array(times), np.vstack([diameters, levels]), limits)


def _measure_range(pixels: np.ndarray, appearance: Appearance) -> tuple[float, float]:
    """Return a low level of the stain plane, and the height of its bright parts above that."""
    stride = math.ceil(math.sqrt(pixels[..., 0].size / _LEVEL_SAMPLE_PIXELS))
    sample = pixels[..., ::stride, ::stride, :]
    plane = compute_stain_plane(to_kernel_pixels(sample.reshape(-1, *sample.shape[-2:]), warn=False), appearance)
    low, high = np.quantile(plane, [0.2, 0.998]).tolist()
    return low, high - low


def _fit_trend(times: np.ndarray, sizes: np.ndarray) -> float:
    """Return the Theil-Sen slope of the logarithmic `sizes` if they change steadily, as in a cleaving embryo, or 0."""
    if len(times) < _MIN_TREND_SAMPLES:
        return 0.0
    first, second = np.triu_indices(len(times), 1)
    slope = float(np.median((sizes[second] - sizes[first]) / (times[second] - times[first])))
    residuals = sizes - slope * times
    is_steady = np.quantile(np.abs(residuals - np.median(residuals)), 0.8) <= _MAX_TREND_RESIDUAL
    return slope if is_steady and abs(slope) * np.ptp(times) >= _MIN_TREND_CHANGE else 0.0
