"""Format errors and counts for the panel."""

from nucseg.core.errors import NucsegError, Parameter

_CONTROL_LABELS = {
    "out": "Output",
    "recursive": "Include subdirectories",
    "threshold": "Confidence",
    "spacing": "Pixel size and Z step",
    "channel_axis": "Axes",
    "ctc": "Cell Tracking Challenge",
}
Z_MODE_LABELS = {"3d": "In 3D", "max": "Maximum projection", "planes": "Plane by plane"}


def format_parameter(parameter: Parameter) -> str:
    """Spell a parameter as the label of its control."""
    label = _CONTROL_LABELS.get(parameter.name) or parameter.name.replace("_", " ").capitalize()
    if parameter.value is None or parameter.value is True:
        return label
    value = Z_MODE_LABELS.get(str(parameter.value), parameter.value) if parameter.name == "z" else parameter.value
    return f"{label} “{value}”"


def format_error(error: BaseException) -> str:
    if isinstance(error, NucsegError):
        return error.format_message(format_parameter)
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot read or write {error.filename or 'the file'}: {error.strerror}"
    return f"unexpected {type(error).__name__}: {error}"


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
