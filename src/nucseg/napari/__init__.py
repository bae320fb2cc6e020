"""The napari plugin. Importing this package loads neither napari nor Qt."""

import os
import sys
from pathlib import Path

from nucseg.core.errors import NucsegError

# napari looks for napari.yaml along this path, which in an editable install names no real directory.
if str(Path(__file__).parent) not in __path__:
    __path__.append(str(Path(__file__).parent))


def launch(image: str | os.PathLike[str] | None = None) -> None:
    """Open napari with the nucseg panel, and return when its window is closed.

    Parameters
    ----------
    image : path, optional
        A file to open, with its axes, channels and pixel size.
    """
    # Qt aborts the process without a display.
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise NucsegError("the viewer needs a display, and there is none: use `nucseg segment` here")

    import napari

    viewer = napari.Viewer(title="nucseg")
    _, panel = viewer.window.add_plugin_dock_widget("nucseg")
    if image is not None:
        panel.image_form.open_files([Path(image)])
    napari.run()
