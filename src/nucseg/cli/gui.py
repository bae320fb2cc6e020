"""``nucseg gui``."""

import importlib
import importlib.util
from pathlib import Path
from typing import Annotated

from typer import Argument

from nucseg.core.errors import NucsegError


def launch_gui(image: Annotated[Path | None, Argument(metavar="IMAGE", help="An image to open.")] = None) -> None:
    """Open napari with the nucseg panel."""
    if image is not None and not image.exists():
        raise NucsegError(f"{image}: no such file")
    if importlib.util.find_spec("napari") is None:
        raise NucsegError('the viewer needs napari: in the nucseg directory, run python -m pip install ".[napari]"')
    importlib.import_module("nucseg.napari").launch(image)
