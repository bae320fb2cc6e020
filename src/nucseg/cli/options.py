"""Options and checks that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nucseg.core.errors import NucsegError
from nucseg.core.settings import Polarity, Preset
from nucseg.io.selection import ZMode

Channel = Annotated[
    str | None,
    Option(
        metavar="NAME|N", help="The nuclear channel, counting from 1. Default: by its name, or else by its content."
    ),
]
Pattern = Annotated[
    str | None,
    Option(
        metavar="TEXT",
        help="How file names group into images, such as '{well}_s{site}_w{channel}', or none. Default: recognised.",
    ),
]
Axes = Annotated[
    str | None, Option(metavar="LETTERS", help="The stored axes, such as ZYX or CYX, from T Z C Y X and S (colour).")
]
PixelSize = Annotated[str | None, Option(metavar="SIZE", help="In micrometres, or such as 325nm. Default: the file's.")]
ZStep = Annotated[str | None, Option(metavar="SIZE", help="The distance between planes, likewise.")]
ZModeOption = Annotated[
    ZMode | None, Option("--z", help="Segment a z-stack in 3D (default), as a projection, or plane by plane.")
]
PolarityOption = Annotated[
    Polarity | None, Option(help="Whether nuclei are brighter or darker than the background. Default: estimated.")
]
PresetOption = Annotated[
    Preset | None, Option(help="The papers' own formulations, at full or half resolution, instead of the defaults.")
]
Threshold = Annotated[
    float | None, Option(metavar="0..1", help="The lowest confidence to keep. Default: the method's or the model's.")
]
Recursive = Annotated[bool | None, Option("--recursive/--no-recursive", "-r", help="Search subdirectories too.")]
Threads = Annotated[int | None, Option(metavar="N", min=1, help="Default: all cores.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing files.")]


def check_replaceable(paths: list[Path], overwrite: bool) -> None:
    """Raise, before any work, if one of `paths` exists and must not be replaced."""
    for path in paths:
        if path.is_dir():
            raise NucsegError(f"{path} is a directory: name a file")
        if path.exists() and not overwrite:
            raise NucsegError(f"{path} exists: give --overwrite, or another name")
