"""Determine the meaning of each axis of a scene."""

from nucseg.core.errors import NucsegError, Parameter
from nucseg.io.scene import Scene
from nucseg.io.selection import Selection

_AXIS_DESCRIPTIONS = {"Z": "a z-stack", "C": "channels", "T": "time points", "S": "RGB"}


def resolve_axes(scene: Scene, selection: Selection) -> str:
    """Return a letter for each axis of `scene`, from its metadata and `selection`. Only singleton axes stay Q."""
    long_axes = scene.long_axes
    shape = tuple(scene.shape[axis] for axis in long_axes)
    if selection.axes is not None and len(selection.axes) == len(scene.shape):
        return selection.axes.upper()
    letters = "".join(scene.axes[axis] for axis in long_axes)
    if selection.axes is not None:
        if len(selection.axes) != len(shape):
            raise NucsegError(
                t"{Parameter('axes', selection.axes)} does not fit the shape {shape}, whose stored axes are {letters}"
            )
        letters = selection.axes.upper()
    elif "Q" in letters or len(set(letters)) < len(letters):
        letters = _infer_untagged_axis(letters, shape, selection)
    resolved = dict(zip(long_axes, letters, strict=True))
    return "".join(resolved.get(axis, "Q") for axis in range(len(scene.shape)))


def _infer_untagged_axis(letters: str, shape: tuple[int, ...], selection: Selection) -> str:
    """Name the only untagged axis after the axis that `selection` requires and the file lacks."""
    if letters == "QYX" and shape[2] <= 16 < min(shape[:2]):
        letters = "YXQ"
    implied = []
    if selection.channel is not None and not set("CS") & set(letters):
        implied.append("C")
    if (selection.z != "3d" or selection.z_step is not None) and "Z" not in letters:
        implied.append("Z")
    if letters.count("Q") != 1:
        options = "with a letter for each, from T, Z, C, Y, X and S"
    elif len(implied) == 1:
        return letters.replace("Q", implied[0])
    else:
        candidates = [letter for letter in "ZCT" + "S" * (shape[letters.index("Q")] in (3, 4)) if letter not in letters]
        options = ", ".join(f"{letters.replace('Q', letter)} for {_AXIS_DESCRIPTIONS[letter]}" for letter in candidates)
    raise NucsegError(t"the file does not specify the axes of its shape {shape}: give {Parameter('axes')} {options}")
