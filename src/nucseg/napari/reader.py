"""Open files as image layers with their axes, channels and pixel size."""

import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nucseg import io
from nucseg.batch import Options
from nucseg.batch.grouping import group_inputs
from nucseg.batch.inputs import collect_inputs
from nucseg.core.errors import NucsegError
from nucseg.napari.layer_metadata import METADATA_KEY, LayerMetadata

LayerData = tuple[Any, dict[str, Any], str]

MAX_PLANE_PIXELS = 16384**2
_MAX_EAGER_BYTES = 2**30


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    return read_layers if isinstance(path, str) and io.is_image(path) else None


def read_grouped_layers(paths: list[Path], options: Options) -> tuple[list[LayerData], list[str]]:
    """Group files into images as a batch does, and return their layers and the notes on the grouping."""
    images, notes = group_inputs(collect_inputs(paths)[0], options)
    for image in images:
        if image.error:
            raise NucsegError(f"{image.name}: {image.error}")
    return [layer for image in images for layer in read_layers(image.source)], notes


def read_layers(source: str | os.PathLike[str] | io.FileGroup) -> list[LayerData]:
    """A layer for each scene. Those of a large file are read plane by plane as they are shown."""
    with ExitStack() as resources:
        file = resources.enter_context(
            io.open_image(source if isinstance(source, io.FileGroup) else Path(source).absolute())
        )
        scenes = [scene for scene in file.scenes if set("YX") <= set(scene.axes)]
        if not scenes:
            raise NucsegError(f"{file.path.name}: it contains no XY image")
        lazy = sum(scene.pixels.size * scene.dtype.itemsize for scene in scenes) > _MAX_EAGER_BYTES
        layers = [_create_layer_data(file, scene, lazy) for scene in scenes]
        if lazy:
            weakref.finalize(file, resources.pop_all().close)
    if isinstance(source, io.FileGroup):
        options = layers[0][1]
        options["name"] = source.name
        options["metadata"][METADATA_KEY] = replace(options["metadata"][METADATA_KEY], path=None)
    for number, (_, options, _) in enumerate(layers if len(layers) > 1 else (), 1):
        options.update(name=f"{options['name']}_s{number}", visible=number == len(layers))
    return layers


def _create_layer_data(file: io.ImageFile, scene: io.Scene, lazy: bool) -> LayerData:
    height, width = (scene.shape[scene.axes.index(letter)] for letter in "YX")
    if height * width > MAX_PLANE_PIXELS:
        raise NucsegError(
            f"{file.path.name}: {width} x {height} pixels is too large to show: segment it from the Batch tab, "
            "and try settings on a crop"
        )
    axis_indices = scene.long_axes
    if "S" in scene.axes and "Q" not in scene.axes:
        axis_indices.sort(key=lambda axis: scene.axes[axis] == "S")
    pixels: Any = _transpose_lazily(file, scene, axis_indices)
    axes = "".join(scene.axes[axis] for axis in axis_indices)
    if scene.palette is not None:
        pixels, axes = scene.palette.take(pixels[...], axis=0, mode="clip"), axes + "S"
    elif not lazy:
        pixels = pixels[...]

    rgb = axes.endswith("S") and pixels.shape[-1] in (3, 4)
    displayed_axes = axes[:-1] if rgb else axes
    calibration = scene.calibration
    steps = {
        "Z": calibration.z or (calibration.z_ratio or 1) * (calibration.x or 1),
        "Y": calibration.y,
        "X": calibration.x,
    }
    options = {
        "name": io.get_image_stem(file.path),
        "rgb": rgb,
        "scale": [steps.get(letter) or 1.0 for letter in displayed_axes],
        "units": ["um" if calibration.pixel_size and letter in steps else "pixel" for letter in displayed_axes],
        "axis_labels": [
            str(index - len(displayed_axes)) if letter == "Q" else letter.lower()
            for index, letter in enumerate(displayed_axes)
        ],
        "metadata": {METADATA_KEY: LayerMetadata(file.path, axes, scene.channels, calibration)},
    }
    return pixels, options, "image"


def _transpose_lazily(file: io.ImageFile, scene: io.Scene, axis_indices: list[int]) -> io.LazyArray:
    """The `axis_indices` axes of a scene, in that order. The result references `file` to keep it open."""
    order = axis_indices + [axis for axis in range(len(scene.shape)) if axis not in axis_indices]

    def read_region(box: tuple[slice, ...]) -> np.ndarray:
        spans = dict(zip(axis_indices, box, strict=True))
        values = scene.pixels[tuple(spans.get(axis, slice(0, 1)) for axis in range(len(order)))].transpose(order)
        return values.reshape(values.shape[: len(axis_indices)])

    read_region.file = file  # type: ignore[attr-defined]
    return io.LazyArray([scene.shape[axis] for axis in axis_indices], scene.dtype, read_region, file.path.name)
