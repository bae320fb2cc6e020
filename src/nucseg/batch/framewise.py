"""Pass a frame of a file to the array functions, with the arguments that the options and its metadata imply."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

import nucseg
from nucseg import analysis, io
from nucseg.analysis.tables import Table
from nucseg.batch.options import Options, PathLike, convert_length
from nucseg.core.errors import NucsegError, Parameter
from nucseg.io import Frame


def load_model(path: PathLike) -> nucseg.Model:
    return nucseg.Model.load(path)


def get_detect_keywords(frame: Frame, options: Options) -> dict[str, Any]:
    """Return the arguments of `nucseg.detect` that describe `frame` and the method."""
    calibration = frame.calibration
    return asdict(options.make_settings(calibration.pixel_size)) | {
        "channel_axis": -1 if frame.is_rgb else None,
        "pixel_size": calibration.pixel_size,
        "spacing": (calibration.relative_spacing or (1.0, 1.0, 1.0)) if frame.is_volume else None,
    }


def get_channel_index(frame: Frame) -> int:
    """Return the index of the segmented channel; for a colour image, that of red."""
    return frame.selected_channels.start if isinstance(frame.selected_channels, slice) else frame.selected_channels


def make_measurement_options(frame: Frame, options: Options) -> analysis.MeasurementOptions:
    return analysis.MeasurementOptions(
        ring=convert_length(options.ring, frame.calibration.pixel_size),
        spots=tuple(_find_channel(frame, "spots", channel) for channel in options.spots),
        micronuclei=options.micronuclei,
        nuclear_channel=None if frame.is_rgb else get_channel_index(frame),
        brightfield=None if frame.is_rgb else False,
    )


def parse_positive_rules(frame: Frame, texts: Sequence[str]) -> list[analysis.PositiveRule]:
    """Parse `Options.positive`, replacing each channel number with the name that the channel has in `frame`."""
    rules = map(analysis.PositiveRule.parse, texts)
    return [
        replace(rule, channel=frame.channel_names[_find_channel(frame, "positive", rule.channel)])
        if rule.channel.isdecimal()
        else rule
        for rule in rules
    ]


def measure_frame(
    frame: Frame,
    labels: np.ndarray,
    channels: np.ndarray,
    confidence: np.ndarray | None,
    options: Options,
    *,
    brightfield: bool | None = None,
    class_names: Sequence[str] = (),
    class_probabilities: np.ndarray | None = None,
) -> Table:
    """Return the table of `labels` that a batch writes, with the frame's channel names and calibration.

    With `options.micronuclei`, labelled micronuclei have no row. A rule in `options.positive` that has no threshold
    gets one from this frame. The keywords are as for `nucseg.measure`.
    """
    calibration = frame.calibration
    keywords = asdict(make_measurement_options(frame, options))
    if frame.is_rgb:
        keywords["brightfield"] = brightfield
    return analysis.measure(
        labels,
        channels,
        channel_axis=-1,
        channel_names=frame.channel_names,
        pixel_size=(calibration.y, calibration.x) if calibration.y and calibration.x and not frame.is_volume else None,
        spacing=calibration.spacing,
        confidence=confidence,
        class_names=class_names,
        class_probabilities=class_probabilities,
        positive=parse_positive_rules(frame, options.positive),
        **keywords,
    )


def _find_channel(frame: Frame, parameter: str, channel: str) -> int:
    try:
        return io.find_channel(frame.channel_names, channel)
    except NucsegError:
        names = ", ".join(f"{number} ({name})" for number, name in enumerate(frame.channel_names, 1))
        raise NucsegError(t"{Parameter(parameter, channel)} does not name one of the channels {names}") from None
