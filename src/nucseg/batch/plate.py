"""Estimate the appearance once, from a sample of the inputs, so that all of them are segmented alike."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from nucseg import io
from nucseg.api import estimate
from nucseg.batch.framewise import get_detect_keywords
from nucseg.batch.inputs import Input
from nucseg.batch.options import Options
from nucseg.batch.sampling import list_frames, sample_evenly
from nucseg.core.appearance import Appearance
from nucseg.core.errors import NucsegError
from nucseg.io import Frame
from nucseg.tiling import is_large

_SAMPLE_SIZE = 12


@dataclass(frozen=True)
class Plate:
    """An appearance, with the image type (`kind`) and pixel size for which its levels and sizes are valid."""

    appearance: Appearance
    kind: str
    pixel_size: float | None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Plate:
        return cls(Appearance.from_dict(stored["appearance"]), stored["kind"], stored["pixel_size"])

    def check_frame(self, frame: Frame) -> None:
        expected, actual = self.pixel_size or 0, frame.calibration.pixel_size or 0
        if _get_image_type(frame) != self.kind or not math.isclose(expected, actual, rel_tol=0.02):
            raise NucsegError(
                f"it is {_describe_image(_get_image_type(frame), actual)}, but the plate's estimates are for "
                f"{_describe_image(self.kind, expected)}: segment it in a separate run"
            )


def estimate_plate(inputs: Sequence[Input], options: Options, model: Any, nuclear_channel: str | None) -> Plate:
    """Pool the middle frames of evenly spaced inputs, of the most common image type.

    Z-stacks are not pooled: the middle one is used.
    """
    sample: list[tuple[Frame, Any]] = []
    errors = []
    with ExitStack() as files:
        for image in sample_evenly(inputs, _SAMPLE_SIZE):
            try:
                frames, _ = list_frames(files.enter_context(io.open_image(image.source)), options, nuclear_channel)
                frame = frames[len(frames) // 2]
                sample.append((frame, frame.pixels if frame.is_volume or is_large(frame.shape) else frame.pixels[...]))
            except NucsegError as error:  # The file gets its own row in the summary.
                errors.append(error)
        if not sample:
            raise errors[0]
        types = [(_get_image_type(frame), f"{frame.calibration.pixel_size or 0:.2g}") for frame, _ in sample]
        most_common = Counter(types).most_common(1)[0][0]
        sample = [item for item, image_type in zip(sample, types, strict=True) if image_type == most_common]
        first = sample[0][0]
        arrays = [pixels for _, pixels in (sample_evenly(sample, 1) if first.is_volume else sample)]
        appearance = estimate(arrays, model=model, **get_detect_keywords(first, options))
    return Plate(appearance, _get_image_type(first), first.calibration.pixel_size)


def _get_image_type(frame: Frame) -> str:
    return f"{len(frame.shape)}D {frame.channels.dtype.name} {'colour' if frame.is_rgb else 'grey'}"


def _describe_image(image_type: str, pixel_size: float) -> str:
    return f"{image_type} at {pixel_size:.4g} um/px" if pixel_size else f"{image_type} with no pixel size"
