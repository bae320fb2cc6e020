"""Select the nuclear channel of an array by index or by name."""

import re
from collections.abc import Sequence
from numbers import Integral

from nucseg.core.errors import NucsegError, Parameter

RGB_NAMES = ("red", "green", "blue")

# In order of priority: a channel named "nuclear marker" beside one named DAPI is not the counterstain.
_NUCLEAR_PATTERNS = (
    r"dapi|hoechst|hoescht|^hoe$|h33342|h33258|draq ?[57]|nucblue|nucred|nucspot|sir.?dna|spy.?\d+.?dna",
    r"h2b|to.?pro|sytox|propidium|ha?ematoxylin",
    r"nuclei|nucleus|nuclear|histone|(?<![a-z])(dna|nuc)(?![a-z])",
)


def find_nuclear_channel(names: Sequence[str]) -> int | None:
    """Return the index of the channel named like a nuclear stain; of several, the first with the shortest name."""
    for pattern in _NUCLEAR_PATTERNS:
        if matches := [index for index, name in enumerate(names) if re.search(pattern, name, re.IGNORECASE)]:
            return min(matches, key=lambda index: len(re.sub(r"\d", "", names[index])))
    return None


def resolve_channel(channel: int | str | None, names: Sequence[str] | None, count: int) -> int | None:
    """Return the index of `channel` among `count` channels. For None, return that of a nuclear stain, if any."""
    if names is not None and (isinstance(names, str) or len(names) != count):
        raise NucsegError(t"{Parameter('channel_names')} must list {count} names, one per channel, not {names!r}")
    names = [str(name) for name in names] if names is not None else []
    if channel is None:
        return find_nuclear_channel(names)
    parameter = Parameter("channel", channel)
    if not isinstance(channel, str):
        if isinstance(channel, bool) or not (isinstance(channel, Integral) and -count <= channel < count):
            raise NucsegError(t"{parameter} must be a name, or an index from 0 to {count - 1}")
        return int(channel) % count
    if not names:
        raise NucsegError(t"{parameter} is a name, but the channels have none: set {Parameter('channel_names')}")
    matches = [index for index, name in enumerate(names) if name.casefold() == channel.casefold()]
    if len(matches) != 1:
        raise NucsegError(t"{parameter} must match exactly one of the channels {', '.join(names)}")
    return matches[0]
