"""Combine files that each hold one channel, plane or time point into one image."""

import math
import re
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path

import numpy as np

from nucseg.core.errors import NucsegError
from nucseg.io.lazy import Box, LazyArray, get_box_shape, read_planes
from nucseg.io.scene import Scene, apply_palette

_MAX_OPEN_FILES = 32
_GENERIC_CHANNEL_NAME = re.compile(r"(w|ch?|d)?\d*", re.IGNORECASE)

type SceneOpener = Callable[[Path, ExitStack], tuple[Scene, ...]]


@dataclass(frozen=True)
class FileGroup:
    """The files of one image, which `open_image` accepts in place of a path.

    Attributes
    ----------
    name : str
        The image's name in messages.
    paths : tuple of Path
        Ordered by time point, then z, then channel.
    shape : (int, int, int)
        The numbers of time points, planes and channels that are separate files. The files may have the other axes.
    channel_names : tuple of str
        A name such as "w1" or "ch2" is replaced by the channel name in the file's metadata, if there is one.
    """

    name: str
    paths: tuple[Path, ...]
    shape: tuple[int, int, int]
    channel_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.paths or len(self.paths) != math.prod(self.shape):
            raise NucsegError(f"{self.name}: {len(self.paths)} files do not fill the (T, Z, C) shape {self.shape}")
        if len(self.channel_names) not in (0, self.shape[2]):
            raise NucsegError(f"{self.name}: {len(self.channel_names)} names were given for {self.shape[2]} channels")


def open_group_scene(group: FileGroup, open_scenes: SceneOpener, resources: ExitStack) -> Scene:
    """Return the group as one scene. The first file of each channel is opened now, and the others when read."""
    sizes = {letter: length for letter, length in zip("TZC", group.shape, strict=True) if length > 1}

    def open_member(index: int, stack: ExitStack) -> Scene:
        scenes = open_scenes(group.paths[index], stack)
        if len(scenes) > 1:
            raise NucsegError(f"{group.paths[index].name}: it holds {len(scenes)} images, so it cannot be grouped")
        return _squeeze_scene(apply_palette(scenes[0]), merge_samples="C" in sizes)

    cache = {index: open_member(index, resources) for index in range(group.shape[2])}
    channels, first, lock = list(cache.values()), cache[0], threading.Lock()
    dtype = np.result_type(*(member.dtype for member in channels))
    if repeated := set(first.axes) & set(sizes):
        raise NucsegError(f"{group.name}: its files differ in {min(repeated)}, but {first.pixels.name} has that axis")

    def check_member(member: Scene) -> Scene:
        if (member.axes, member.shape) != (first.axes, first.shape) or not np.can_cast(member.dtype, dtype):
            found, expected = (f"{scene.dtype} {scene.axes} {scene.shape}" for scene in (member, first))
            raise NucsegError(f"{group.name}: {member.pixels.name} is {found}, but {first.pixels.name} is {expected}")
        return member

    def read_member(indices: tuple[int, ...], box: Box) -> np.ndarray:
        index = int(np.ravel_multi_index(indices, list(sizes.values()))) if sizes else 0
        with ExitStack() as stack:
            with lock:
                # A small group stays open, so that reading it tile by tile parses each header once.
                if index not in cache and len(group.paths) <= _MAX_OPEN_FILES:
                    cache[index] = open_member(index, resources)
            member = cache.get(index) or open_member(index, stack)
            return check_member(member).pixels[box].astype(dtype, copy=False)

    names = []
    for member, name in zip(map(check_member, channels), group.channel_names or [""] * len(channels), strict=True):
        use_stored = len(member.channels) == 1 and _GENERIC_CHANNEL_NAME.fullmatch(name)
        names.append((member.channels[0] or name) if use_stored else name)
    read = partial(read_planes, leading=len(sizes), read_plane=read_member)
    return Scene(
        "",
        "".join(sizes) + first.axes,
        LazyArray((*sizes.values(), *first.shape), dtype, read, group.name),
        first.channels if "C" in first.axes else tuple(names),
        next((member.calibration for member in channels if member.calibration.pixel_size), first.calibration),
        companions=(*group.paths[1:], *(path for member in channels for path in member.companions)),
        warnings=tuple(text for member in channels for text in member.warnings),
    )


def _squeeze_scene(scene: Scene, merge_samples: bool) -> Scene:
    """Drop singleton axes. With `merge_samples`, reduce a channel saved as gray or tinted RGB to its maximum sample."""
    merged = merge_samples and scene.sizes.get("S", 1) > 1
    kept = [axis for axis in scene.long_axes if not (merged and scene.axes[axis] == "S")]
    if len(kept) == len(scene.axes):
        return scene
    samples = slice(0, 3 if scene.sizes.get("S", 1) >= 3 else 1)  # without alpha

    def read_box(box: Box) -> np.ndarray:
        spans = dict(zip(kept, box, strict=True))
        values = scene.pixels[tuple(spans.get(axis, samples) for axis in range(len(scene.axes)))]
        if merged:  # An element-wise maximum is much faster than a reduction along the last axis.
            values = reduce(np.maximum, np.moveaxis(values, scene.axes.index("S"), 0))
        return values.reshape(get_box_shape(box))

    pixels = LazyArray([scene.shape[axis] for axis in kept], scene.dtype, read_box, scene.pixels.name)
    return replace(scene, axes="".join(scene.axes[axis] for axis in kept), pixels=pixels)
