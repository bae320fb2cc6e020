"""Select the channel to segment."""

import re
from collections.abc import Sequence

import numpy as np

from nucseg.core.channels import RGB_NAMES, find_nuclear_channel
from nucseg.core.errors import NucsegError, Parameter
from nucseg.io.lazy import LazyArray
from nucseg.io.scene import Scene

_MAX_INSPECTED_SIZE = 2**26
_CENTER_WINDOW_SIZE = 256


class ChannelRequiredError(NucsegError):
    """No channel was selected, and none of `channel_names` is the name of a nuclear stain."""

    channel_names: tuple[str, ...] = ()


def select_channel(
    scene: Scene, axes: str, sizes: dict[str, int], requested: str | int | None
) -> tuple[tuple[str, ...], int, int | slice, str]:
    """Select the `requested` channel or, if that is None, the colour image or the nuclear stain.

    Return the channel names, the samples retained per stored channel, the key to segment, and a description of it.
    """
    sample_count = sizes.get("S", 1)
    if sample_count > 4:
        raise NucsegError(t"an S axis holds RGB or RGBA, not {sample_count} samples: call it C in {Parameter('axes')}")
    content = _classify_rgb_content(scene.pixels, axes) if sample_count >= 3 else "gray"
    names = _make_unique_names(scene.channels, sizes.get("C", 1))
    alpha = ", alpha ignored" * (sample_count in (2, 4))

    if len(names) == 1 and content != "gray":
        if requested is None and content == "color":
            return RGB_NAMES, 3, slice(0, 3), f"RGB colour{alpha}"
        initials = {name[0]: name for name in RGB_NAMES}
        if requested is not None:
            requested = initials.get(str(requested).lower(), requested)
        index = find_channel(RGB_NAMES, content if requested is None else requested)
        reason = " (the others are black)" * (requested is None)
        return RGB_NAMES, 3, index, f"channel {RGB_NAMES[index]}{reason}{alpha}"
    if len(names) == 1:
        # Every RGB component of a grayscale image is that image.
        if requested is not None and not ("S" in sizes and str(requested).lower() in (*RGB_NAMES, "2", "3")):
            find_channel(names, requested)
        description = f"one channel ({names[0]})" if any(scene.channels) else "one channel"
        return names, 1, 0, ("grey stored as RGB" if sample_count >= 3 else description) + alpha

    found = find_nuclear_channel(names) if requested is None else find_channel(names, requested)
    if found is None:
        error = ChannelRequiredError(
            t"no channel is named like a nuclear stain: choose with {Parameter('channel')} from {_format_names(names)}"
        )
        error.channel_names = names
        raise error
    description = f"channel {found + 1} of {len(names)}" + f" ({names[found]})" * (names[found] != f"c{found + 1}")
    description += " by its name" * (requested is None)
    if content == "gray":
        return names, 1, found, description
    names = tuple(f"{name} {component}" for name in names for component in RGB_NAMES)
    return names, 3, slice(3 * found, 3 * found + 3), f"{description} in RGB colour"


def find_channel(names: Sequence[str], requested: str | int) -> int:
    """Return the index of the channel with the `requested` name, number (from 1), or unique part of a name."""
    text = " ".join(str(requested).split()).casefold()
    folded = [name.casefold() for name in names]
    if isinstance(requested, str) and text in folded:
        return names.index(requested) if requested in names else folded.index(text)
    if text.isdecimal() and 1 <= int(text) <= len(names):
        return int(text) - 1
    matches = [index for index, name in enumerate(folded) if text in name]
    if len(matches) == 1 and not re.fullmatch(r"\d{0,2}", text):
        return matches[0]
    problem = "names several channels" if len(matches) > 1 and not text.isdecimal() else "is not a channel of the file"
    hint = " (channels count from 1)" * (text == "0")
    available = "one unnamed channel" if tuple(names) == ("c1",) else _format_names(names)
    raise NucsegError(t"{Parameter('channel', requested)} {problem}; it has {available}{hint}")


def _make_unique_names(stored: Sequence[str], count: int) -> tuple[str, ...]:
    """Return `count` distinct names: the `stored` ones, and "c1", "c2", ... for unnamed channels."""
    names = [" ".join(name.split()) for name in stored] if len(stored) == count else [""] * count
    return tuple(
        f"c{number}" if not name else f"{name} c{number}" if names.count(name) > 1 else name
        for number, name in enumerate(names, 1)
    )


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(
        str(number) if name == f"c{number}" else f"{number} ({name})" for number, name in enumerate(names, 1)
    )


def _classify_rgb_content(pixels: LazyArray, axes: str) -> str:
    """Return "color", "gray" if the first three samples are equal, or the name of the only nonzero sample."""
    # A window of a slide may be all background, so an image too large to inspect in full is assumed to be in colour.
    if pixels.size > _MAX_INSPECTED_SIZE:
        return "color"
    half = _CENTER_WINDOW_SIZE // 2
    center = tuple(
        slice(max(0, length // 2 - half), length // 2 + half) if letter in "YX" else slice(None)
        for letter, length in zip(axes, pixels.shape, strict=True)
    )
    for window in (center, ...):  # The centre suffices for most colour images.
        red, green, blue = np.moveaxis(pixels[window], axes.index("S"), 0)[:3]
        is_gray = all(np.array_equal(red, other, red.dtype.kind == "f") for other in (green, blue))
        nonzero = [name for name, values in zip(RGB_NAMES, (red, green, blue), strict=True) if values.any()]
        if not is_gray and len(nonzero) > 1:
            return "color"
    return "gray" if is_gray else nonzero[0]
