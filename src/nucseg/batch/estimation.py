"""Select the nuclear channel and the thresholds for positive nuclei once per run."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nucseg import analysis, io
from nucseg.analysis.tables import Table
from nucseg.api import detect, estimate
from nucseg.batch.config import RunConfig
from nucseg.batch.framewise import get_detect_keywords, measure_frame, parse_positive_rules
from nucseg.batch.inputs import Input
from nucseg.batch.messages import format_option
from nucseg.batch.options import Options
from nucseg.batch.sampling import sample_evenly, sample_frames, select_windows
from nucseg.batch.warnings import collect_warnings
from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError, Parameter

_CHANNEL_SAMPLE_SIZE = 7
_THRESHOLD_SAMPLE_SIZE = 24
_THRESHOLD_WINDOW_COUNT = 8


def select_nuclear_channel(inputs: Sequence[Input], options: Options) -> str | None:
    """Return the name of the channel that most sampled inputs would select, or None if they need no selection."""
    if options.channel is not None:
        return None
    unnamed = [image for image in sample_evenly(inputs, _CHANNEL_SAMPLE_SIZE) if _needs_channel(image, options)]
    votes: list[tuple[bool, str]] = []
    for frame in sample_frames(unnamed, options, "1", len(unnamed)):
        with suppress(NucsegError):
            appearance = _estimate_from_all_channels(frame, options)
            votes.append((appearance.contrast > 0, frame.channel_names[int(np.abs(appearance.stain).argmax())]))
    names = [name for has_nuclei, name in votes if has_nuclei] or [name for _, name in votes]
    return statistics.mode(names) if names else None


def _needs_channel(image: Input, options: Options) -> bool:
    try:
        with io.open_image(image.source) as file:
            if "C" in (options.axes or file.scenes[0].axes):
                io.frames(file, options.make_selection())
    except NucsegError as error:
        return isinstance(error, io.ChannelRequiredError)
    return False


def _estimate_from_all_channels(frame: io.Frame, options: Options) -> Appearance:
    channels = frame.channels[select_windows(frame, 1)[0]]
    settings = options.make_settings(frame.calibration.pixel_size)
    planes = channels.max(0) if frame.is_volume else channels
    return estimate(planes, channel_axis=-1, diameter=settings.diameter, polarity=settings.polarity)


def resolve_positive_rules(inputs: Sequence[Input], config: RunConfig, notes: list[str]) -> tuple[str, ...]:
    """Return `Options.positive` with channel names for numbers, and with each automatic threshold estimated.

    Warnings about the estimate are appended to `notes`.
    """
    texts = config.options.positive
    rules = list(map(analysis.PositiveRule.parse, texts))
    if all(rule.thresholds and not rule.channel.isdecimal() for rule in rules):
        return tuple(map(str, rules))
    tables: list[Table] = []
    errors: list[NucsegError] = []
    for frame in sample_frames(inputs, config.options, config.estimates.nuclear_channel, _THRESHOLD_SAMPLE_SIZE):
        try:
            rules = rules if tables else parse_positive_rules(frame, texts)
            if all(rule.thresholds for rule in rules):
                return tuple(map(str, rules))
            for table in _measure_sample(frame, config):
                for rule in rules:
                    rule.get_column(table)
                tables.append(table)
        except NucsegError as error:
            errors.append(error)
    if not tables:
        cause = errors[0] if errors else "no sampled input can be read"
        raise NucsegError(t"cannot resolve {Parameter('positive')}: {cause}")
    with collect_warnings(format_option) as messages:
        rules = analysis.resolve_thresholds(rules, tables)
    notes += messages
    return tuple(map(str, rules))


def _measure_sample(frame: io.Frame, config: RunConfig) -> Iterator[Table]:
    options = replace(config.options, positive=())
    keywords = get_detect_keywords(frame, options) | {"model": config.model, "appearance": config.appearance}
    for window in select_windows(frame, _THRESHOLD_WINDOW_COUNT):
        channels = frame.channels[window]
        result = detect(channels[..., frame.selected_channels], **keywords)
        brightfield = result.appearance.polarity == "dark"
        yield measure_frame(frame, result.labels, channels, result.confidence, options, brightfield=brightfield)
