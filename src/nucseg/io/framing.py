"""Split an open file into the frames that are segmented one at a time."""

import itertools
import math
import os
from dataclasses import dataclass, field, replace

import numpy as np

from nucseg.core.errors import NucsegError, Parameter
from nucseg.io.axes import resolve_axes
from nucseg.io.calibration import Calibration
from nucseg.io.channels import select_channel
from nucseg.io.lazy import Box, LazyArray, get_box_shape
from nucseg.io.opening import ImageFile, open_image
from nucseg.io.scene import Multiscale, Scene, apply_palette
from nucseg.io.selection import AS_STORED, Selection

FRAME_LIMIT = 10**6
_Z_DESCRIPTIONS = {
    None: "",
    "3d": "z in 3D",
    "max": "maximum projection of z",
    "mean": "mean projection of z",
    "planes": "z plane by plane",
}
_POSITION_NAMES = {"T": "time", "Z": "z", "M": "tile", "P": "position"}


@dataclass(frozen=True)
class Frame:
    """One 2D image or volume to segment. It can be read while its file is open.

    Attributes
    ----------
    name : str
        Empty for a file's only frame, otherwise like "s2_t003".
    position : dict
        Its scene, time and z, counted from 1, where the file has more than one.
    channels : LazyArray, shape (Y, X, C) or (Z, Y, X, C)
        Every channel, for measuring.
    selected_channels : int or slice
        The part of the last axis of `channels` to segment: one channel, or red, green and blue.
    choice : str
        One line that describes how the file was interpreted.
    warnings : tuple of str
        Defects of the file, and the scenes that were skipped.
    well : str, optional
    site : int, optional
        The position on a plate, such as "A01" and 1.
    """

    name: str
    position: dict[str, int]
    channels: LazyArray
    channel_names: tuple[str, ...]
    selected_channels: int | slice
    calibration: Calibration
    choice: str
    warnings: tuple[str, ...] = ()
    well: str | None = None
    site: int | None = None
    multiscale: Multiscale | None = field(default=None, repr=False, compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """(Y, X) or (Z, Y, X)."""
        return self.channels.shape[:-1]

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_rgb(self) -> bool:
        return isinstance(self.selected_channels, slice)

    @property
    def pixels(self) -> LazyArray:
        """The pixels to segment: of `shape`, with a last axis of 3 if it is in colour."""

        def read_box(box: Box) -> np.ndarray:
            if self.is_rgb:
                return self.channels[(*box[:-1], self.selected_channels)][..., box[-1]]
            return self.channels[(*box, self.selected_channels)]

        return LazyArray(self.shape + (3,) * self.is_rgb, self.channels.dtype, read_box, self.channels.name)

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `pixels` and `channels` in memory, decoded once."""
        channels = self.channels[...]
        return channels[..., self.selected_channels], channels


def frames(file: ImageFile, selection: Selection = AS_STORED) -> list[Frame]:
    """Return every frame of an open file, by scene, then time, then z.

    Raises
    ------
    NucsegError
        If the axes or the channel are ambiguous, or no scene holds an XY image.
    """
    result: list[Frame] = []
    warnings = []
    name, has_several_scenes = file.scenes[0].pixels.name, len(file.scenes) > 1
    for number, scene in enumerate(file.scenes, 1):
        title = f"scene {number}" + (f" ({scene.name})" if scene.name else "")
        if selection.axes is None and not set("YX") <= set(scene.axes):
            warnings.append(f"{title} holds no XY image: its axes are {scene.axes}")
            continue
        prefix = f"{title}: " * has_several_scenes
        warnings += [prefix + text for text in scene.warnings]
        try:
            scene_frames = _split_scene(apply_palette(scene), selection)
        except NucsegError as error:
            if str(error).startswith(f"{name}: "):
                raise
            prefixed = type(error)(t"{name}: {prefix}{error}")
            prefixed.__dict__ = error.__dict__ | prefixed.__dict__
            raise prefixed from None
        for frame in scene_frames:
            if has_several_scenes:
                frame_name = "_".join(filter(None, (_format_index("s", number, len(file.scenes)), frame.name)))
                position = {"scene": number, **frame.position}
                frame = replace(frame, name=frame_name, position=position, choice=f"{title}, {frame.choice}")
            result.append(frame)
    if not result:
        raise NucsegError(f"{name}: {'; '.join(warnings)}")
    all_warnings = tuple(warnings)
    return [replace(frame, warnings=all_warnings) for frame in result] if warnings else result


def get_single_frame(file: ImageFile, selection: Selection = AS_STORED) -> Frame:
    """Return the frame of a file that must have exactly one."""
    found = frames(file, selection)
    if len(found) > 1:
        raise NucsegError(
            f"{file.path.name}: expected one image, but it holds {len(found)} ({found[0].name} to {found[-1].name})"
        )
    return found[0]


def read_image(path: str | os.PathLike[str], selection: Selection = AS_STORED) -> np.ndarray:
    """Read the pixels to segment from a file with one frame: (Y, X) or (Z, Y, X), with a last axis of 3 for RGB."""
    with open_image(path) as file:
        return get_single_frame(file, selection).pixels[...]


def _format_index(letter: str, number: int, count: int) -> str:
    return f"{letter}{number:0{len(str(count))}}"


def _split_scene(scene: Scene, selection: Selection) -> list[Frame]:
    if scene.dtype.kind not in "buif":
        raise NucsegError(f"its pixels are {scene.dtype}, not real numbers")
    axes = resolve_axes(scene, selection)
    sizes = {letter: length for letter, length in zip(axes, scene.shape, strict=True) if length > 1}
    names, samples, selected_channels, channel_description = select_channel(scene, axes, sizes, selection.channel)
    z_mode = selection.z if "Z" in sizes else None
    calibration = _resolve_calibration(scene.calibration, selection, z_mode == "3d")

    spatial_axes = "YX" if z_mode in (None, "planes") else "ZYX"
    frame_axes = sorted(set(sizes) - set(spatial_axes + "CS"), key=lambda axis: (axis == "Z", axis == "T", axis))
    if math.prod(sizes[letter] for letter in frame_axes) > FRAME_LIMIT:
        raise NucsegError(f"its shape {scene.shape} makes more frames than the limit of {FRAME_LIMIT:,}")
    displayed_axes = "".join(letter for letter in axes if letter in sizes or letter in "YX")
    descriptions = f"axes {displayed_axes}", channel_description, _Z_DESCRIPTIONS[z_mode], str(calibration)
    choice = ", ".join(filter(None, descriptions))

    # Singleton axes, which are Q in `axes`, keep their stored letters unless those were reassigned.
    letters = "".join(old if new == "Q" and old not in axes else new for old, new in zip(scene.axes, axes, strict=True))
    multiscale = scene.multiscale and scene.multiscale._replace(letters=letters)
    metadata = ((), scene.well, scene.site, multiscale)

    found = []
    for indices in itertools.product(*(range(sizes[letter]) for letter in frame_axes)):
        fixed = dict(zip(frame_axes, indices, strict=True))
        channels = _create_frame_view(scene.pixels, axes, fixed, spatial_axes, samples)
        name = "_".join(_format_index(letter.lower(), index + 1, sizes[letter]) for letter, index in fixed.items())
        position = {_POSITION_NAMES.get(letter, letter.lower()): index + 1 for letter, index in fixed.items()}
        channels = _project_z(channels, z_mode == "mean") if z_mode in ("max", "mean") else channels
        found.append(Frame(name, position, channels, names, selected_channels, calibration, choice, *metadata))
    return found


def _resolve_calibration(stored: Calibration, selection: Selection, is_volume: bool) -> Calibration:
    x, y = (selection.pixel_size,) * 2 if selection.pixel_size else (stored.x, stored.y)
    if not is_volume:
        return Calibration(x, y)
    z = selection.z_step or stored.z or (x * stored.z_ratio if x and stored.z_ratio else None)
    if selection.z_step and not x:
        raise NucsegError(
            t"{Parameter('z_step')} needs a pixel size, and the file has none: give {Parameter('pixel_size')}"
        )
    return Calibration(x, y, z, None if z else stored.z_ratio)


def _create_frame_view(pixels: LazyArray, axes: str, fixed: dict[str, int], spatial: str, samples: int) -> LazyArray:
    """View the `spatial` axes at the `fixed` indices, then all channels with `samples` samples each as one axis."""
    sizes = dict(zip(axes, pixels.shape, strict=True))
    order = [axes.index(letter) for letter in spatial + "CS" if letter in axes]
    order += [axis for axis in range(len(axes)) if axis not in order]

    def read_box(box: Box) -> np.ndarray:
        first, last = box[-1].start // samples, (box[-1].stop - 1) // samples
        spans = {letter: slice(index, index + 1) for letter, index in fixed.items()}
        spans |= dict(zip(spatial, box, strict=False), C=slice(first, last + 1), S=slice(0, samples))
        values = pixels[tuple(spans.get(letter, slice(0, 1)) for letter in axes)].transpose(order)
        offset = first * samples
        return values.reshape(*get_box_shape(box[:-1]), -1)[..., box[-1].start - offset : box[-1].stop - offset]

    shape = (*(sizes[letter] for letter in spatial), sizes.get("C", 1) * samples)
    return LazyArray(shape, pixels.dtype, read_box, pixels.name)


def _project_z(stack: LazyArray, mean: bool) -> LazyArray:
    """Project by maximum or mean along the first axis, holding one plane at a time."""
    combine = np.add if mean else np.fmax

    def read_box(box: Box) -> np.ndarray:
        total = stack[(0, *box)].astype(np.float64 if mean else stack.dtype)
        for z in range(1, len(stack)):
            combine(total, stack[(z, *box)], out=total)
        return total / len(stack) if mean else total

    return LazyArray(stack.shape[1:], np.float32 if mean else stack.dtype, read_box, stack.name)
