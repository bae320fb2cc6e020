import os
import subprocess
import sys
from pathlib import Path

import pytest

import nucseg.napari
from nucseg import NucsegError

_BASE_INSTALL_SCRIPT = """
import sys, nucseg, nucseg.batch.runner, nucseg.cli, nucseg.io, nucseg.napari
for name in nucseg.__all__:
    getattr(nucseg, name)
nucseg.segment(nucseg.simulate((64, 64))[0])
loaded = {name.partition(".")[0] for name in sys.modules}
print(sorted(loaded & {"napari", "qtpy", "vispy", "PySide2", "PySide6", "PyQt5", "PyQt6"}))
"""


def test_the_base_install_never_imports_qt():
    assert subprocess.check_output([sys.executable, "-c", _BASE_INSTALL_SCRIPT], text=True).strip() == "[]"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_no_display_is_a_nucseg_error(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(NucsegError, match="needs a display"):
        nucseg.napari.launch()


def test_the_manifest_names_importable_objects(window):
    from npe2 import PluginManifest

    PluginManifest.from_file(Path(nucseg.napari.__file__).with_name("napari.yaml")).validate_imports()


def test_launch_opens_the_panel_and_the_image(driver, monkeypatch, tmp_path):
    from viewer.images import simulate_image, write_calibrated_tiff

    monkeypatch.setattr("napari.Viewer", lambda **_: driver.viewer)
    monkeypatch.setattr("napari.run", driver.wait_until_idle)
    nucseg.napari.launch(write_calibrated_tiff(tmp_path / "cells.tif", simulate_image()[0]))
    assert tuple(driver.viewer.layers["cells"].scale) == (0.5, 0.5)
