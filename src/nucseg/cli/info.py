"""``nucseg info``."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import nucseg
from nucseg.batch.messages import format_count, format_message, format_names
from nucseg.batch.options import Options
from nucseg.cli import options as common
from nucseg.cli.console import print_error, print_line
from nucseg.core.errors import NucsegError

if TYPE_CHECKING:
    from nucseg.batch.inputs import Input

_MAX_LISTED_SCENES = 12


def print_info(
    files: Annotated[list[Path], Argument(metavar="FILE", help="Images, directories of images, or models.")],
    channel: common.Channel = None,
    pattern: common.Pattern = None,
    axes: common.Axes = None,
    pixel_size: common.PixelSize = None,
    z_step: common.ZStep = None,
    z: common.ZModeOption = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each file.")] = False,
) -> None:
    """Show a file's axes, channels and pixel size."""
    options = Options(channel=channel, pattern=pattern, axes=axes, pixel_size=pixel_size, z_step=z_step, z=z or "3d")
    failed = False
    for image in _expand_inputs(files, options):
        path = image.path
        try:
            metadata = (
                _read_model_metadata(path) if path.suffix.lower() == ".npz" else _read_image_metadata(image, options)
            )
        except NucsegError as error:
            print_error(f"error: {format_message(error)}")
            failed = True
            continue
        if as_json:
            print(json.dumps({"file": str(path)} | metadata))
        else:
            print_line(f"{path}: {metadata['format']}")
            for line in _format_image_metadata(metadata) if "scenes" in metadata else _format_model_metadata(metadata):
                print_line(f"  {line}")
    if failed:
        raise Exit(1)


def _expand_inputs(paths: list[Path], options: Options) -> list[Input]:
    """Return each model and image, with a path that starts as typed. Files are grouped as `segment` does."""
    from nucseg.batch.grouping import group_inputs
    from nucseg.batch.inputs import Input, collect_inputs
    from nucseg.batch.scoring import is_label_directory
    from nucseg.io import get_image_stem

    files: dict[Path, Input] = {}
    for path in paths:
        if is_label_directory(path):
            images = collect_inputs([path])[0]
            files |= {
                image.path: replace(image, path=path / os.path.relpath(image.path, path.resolve())) for image in images
            }
        else:
            files[path] = Input(path, get_image_stem(path))
    return group_inputs(list(files.values()), options)[0]


def _read_image_metadata(image: Input, options: Options) -> dict[str, Any]:
    from nucseg.io import ChannelRequiredError, frames, open_image

    if image.error:
        raise NucsegError(f"{image.name}: {image.error}")
    with open_image(image.source) as file:
        scenes = [
            {
                "name": scene.name,
                "axes": scene.axes,
                "shape": list(scene.shape),
                "dtype": scene.dtype.name,
                "channels": list(scene.channels),
                "pixel_size_um": scene.calibration.pixel_size,
                "z_step_um": scene.calibration.z,
                "calibration": str(scene.calibration),
            }
            for scene in file.scenes
        ]
        metadata: dict[str, Any] = {"format": file.format, "scenes": scenes}
        if image.group:
            metadata["files"] = [path.name for path in image.paths]
        try:
            image_frames = frames(file, options.make_selection())
        except NucsegError as error:
            problem = format_message(error).removeprefix(f"{image.source.name}: ")
            problem += ", or `segment` selects one by its content" * isinstance(error, ChannelRequiredError)
            return metadata | {"frames": 0, "choices": [], "problems": [problem]}
    choices = list(dict.fromkeys(frame.choice for frame in image_frames))
    return metadata | {"frames": len(image_frames), "choices": choices, "problems": list(image_frames[0].warnings)}


def _format_image_metadata(metadata: dict[str, Any]) -> list[str]:
    lines = [f"{'files':<12}{format_names(metadata['files'])}"] if "files" in metadata else []
    scenes = metadata["scenes"]
    for number, scene in enumerate(scenes[:_MAX_LISTED_SCENES], 1):
        if len(scenes) > 1:
            lines.append(f"scene {number}" + f": {scene['name']}" * bool(scene["name"]))
        untagged = " (Q: the file does not say)" * ("Q" in scene["axes"])
        details = {
            "axes": scene["axes"] + untagged,
            "shape": f"{' x '.join(map(str, scene['shape']))}, {scene['dtype']}",
            "channels": ", ".join(f"{index} {name}".strip() for index, name in enumerate(scene["channels"], 1)),
            "pixel size": scene["calibration"].replace("no pixel size", "none"),
        }
        lines += [f"{'  ' * (len(scenes) > 1)}{title:<12}{text}" for title, text in details.items() if text]
    if len(scenes) > _MAX_LISTED_SCENES:
        lines.append(f"and {format_count(len(scenes) - _MAX_LISTED_SCENES, 'more scene')}, which --json lists")
    if metadata["frames"]:
        lines.append(f"{'read as':<12}{format_count(metadata['frames'], 'frame')}")
        lines += [f"{'':<12}{choice}" for choice in metadata["choices"][:_MAX_LISTED_SCENES]]
    return lines + [f"{'note':<12}{problem}" for problem in metadata["problems"]]


def _read_model_metadata(path: Path) -> dict[str, Any]:
    model = nucseg.Model.load(path)
    return {
        "format": "nucseg model",
        "examples": int(model.example_count),
        "channels": int(model.channels),
        "diameter_px": round(float(model.diameter), 2),
        "pixel_size_um": model.pixel_size,
        "threshold": round(float(model.threshold), 4),
        "preset": model.preset,
        "classes": list(model.class_names),
        "adapted": bool(model.networks),
        "validation": model.validation and str(model.validation),
        "digest": model.digest,
    }


def _format_model_metadata(metadata: dict[str, Any]) -> list[str]:
    values = metadata | {"classes": ", ".join(metadata["classes"]) or None}
    return [f"{name:<15}{'none' if value is None else value}" for name, value in values.items() if name != "format"]
