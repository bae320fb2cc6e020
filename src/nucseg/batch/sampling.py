"""Read a sample of a run's inputs, for the estimates that are made once."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from nucseg import io
from nucseg.batch.inputs import Input
from nucseg.batch.options import Options
from nucseg.core.errors import NucsegError
from nucseg.tiling import is_large

_WINDOW_SHAPE = (1024, 1024)
_STACK_WINDOW_SHAPE = (64, 512, 512)


def sample_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` items, evenly spaced from the first to the last; a sample of one is the middle item."""
    if count == 1 or not items:
        return list(items[len(items) // 2 :][:1])
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, count).round().astype(int))]


def list_frames(file: io.ImageFile, options: Options, nuclear_channel: str | None) -> tuple[list[io.Frame], Options]:
    """Return the frames of `file`, and the options that select them.

    `nuclear_channel` applies if no channel is selected or named like a nuclear stain.
    """
    try:
        return io.frames(file, options.make_selection()), options
    except io.ChannelRequiredError:
        if nuclear_channel is None:
            raise
        options = replace(options, channel=nuclear_channel)
        return io.frames(file, options.make_selection()), options


def sample_frames(
    inputs: Sequence[Input], options: Options, nuclear_channel: str | None, count: int
) -> Iterator[io.Frame]:
    """Yield about `count` frames spread over `inputs`. Each can be read until the next is requested.

    An input that cannot be opened is skipped: its own job reports the error.
    """
    sample = sample_evenly([image for image in inputs if not image.error], count)
    for image in sample:
        with suppress(NucsegError), io.open_image(image.source) as file:
            yield from sample_evenly(list_frames(file, options, nuclear_channel)[0], count // len(sample))


def select_windows(frame: io.Frame, count: int) -> Sequence[tuple[slice, ...]]:
    """Return the whole frame, or up to `count` windows with the most texture if it is large."""
    if not is_large(frame.shape):
        return [(slice(None),) * len(frame.shape)]
    sizes, count_per_axis = (_STACK_WINDOW_SHAPE, 3) if frame.is_volume else (_WINDOW_SHAPE, 5)
    fractions = np.linspace(0, 1, count_per_axis + 2)[1:-1]
    spans = (
        [slice(start, start + size) for start in sorted({int(max(0, length - size) * part) for part in fractions})]
        for length, size in zip(frame.shape, sizes, strict=True)
    )

    def measure_texture(window: tuple[slice, ...]) -> float:
        middle = [(window[0].start + min(window[0].stop, frame.shape[0])) // 2] * frame.is_volume
        return float(np.abs(np.diff(frame.pixels[*middle, *window[-2:]][::4, ::4].astype(np.float32), axis=0)).mean())

    return sorted(itertools.product(*spans), key=measure_texture, reverse=True)[:count]
