"""Format parameter names as command-line options, and lists of names for messages."""

from collections.abc import Sequence

from nucseg.core.errors import NucsegError, NucsegWarning, Parameter

# Parameters of the array functions that the command line names differently.
_OPTION_NAMES = {
    "spacing": "--pixel-size and --z-step",
    "drop_border": "--exclude-border",
    "client": "--scheduler",
    "channel_axis": "--axes",
    "nuclear_channel": "--channel",
    "appearance": "--estimate plate",
    "boxes": "ANNOTATIONS",
}


def format_flag(name: str) -> str:
    """Return the command line's name for a parameter."""
    return _OPTION_NAMES.get(name, "--" + name.replace("_", "-"))


def format_option(parameter: Parameter) -> str:
    """Return a parameter, with its value if it has one, as it is typed on the command line."""
    flag, value = format_flag(parameter.name), parameter.value
    if value is None or value is True:
        return flag
    items = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{flag} {item:g}" if isinstance(item, float) else f"{flag} {item}" for item in items)


def format_message(error: object) -> str:
    """Return an error or a warning with the command line's option names."""
    return error.format_message(format_option) if isinstance(error, NucsegError | NucsegWarning) else str(error)


def format_names(names: Sequence[str], limit: int = 3) -> str:
    """Return the first `limit` names, and the number of the others."""
    return ", ".join(names[:limit]) + f" and {len(names) - limit:,} more" * (len(names) > limit)


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
