"""Give the frames of each time series in a file one diameter, polarity and channel."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from nucseg.batch.framewise import get_detect_keywords
from nucseg.batch.options import Options
from nucseg.batch.sampling import select_windows
from nucseg.core.appearance import Appearance
from nucseg.io import Frame
from nucseg.methods.series import SeriesAppearance, estimate_series
from nucseg.tiling import is_large


class TimeSeriesAppearances:
    """The appearance of each series among `frames`, which is estimated from a sample of its time points."""

    def __init__(self, frames: Sequence[Frame], options: Options, model: Any) -> None:
        groups: dict[object, list[Frame]] = defaultdict(list)
        for frame in frames:
            if "time" in frame.position:
                groups[_get_series_key(frame)].append(frame)
        self._series = {key: _estimate_group(group, options, model) for key, group in groups.items()}

    def get_appearance(self, frame: Frame, pixels: np.ndarray | None = None) -> Appearance | None:
        """Return `appearance` for `nucseg.detect`; None for a frame of no series. `pixels` saves reading it again."""
        series = self._series.get(_get_series_key(frame))
        return series.adapt_to_frame(frame.position["time"] - 1, _read_sample(frame, pixels)) if series else None


def _get_series_key(frame: Frame) -> object:
    return tuple(item for item in frame.position.items() if item[0] != "time")


def _estimate_group(frames: Sequence[Frame], options: Options, model: Any) -> SeriesAppearance | None:
    pixel_size, spacing = frames[0].calibration.pixel_size, get_detect_keywords(frames[0], options)["spacing"]
    settings = options.make_settings(pixel_size)
    return estimate_series(lambda index: _read_sample(frames[index]), len(frames), settings, model, pixel_size, spacing)


def _read_sample(frame: Frame, pixels: np.ndarray | None = None) -> np.ndarray:
    if pixels is None or is_large(frame.shape):
        pixels = frame.pixels[select_windows(frame, 1)[0]]
    return pixels if frame.is_rgb else pixels[..., None]
