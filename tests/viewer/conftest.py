"""These tests drive a real napari window. On Linux without a screen, run them under ``xvfb-run``."""

import gc
import importlib.util
import os
import sys

import pytest


def _get_skip_reason():
    for module in ("napari", "pytestqt"):
        if importlib.util.find_spec(module) is None:
            return f"{module} is not installed"
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "there is no display"
    return None


@pytest.fixture(scope="session")
def window(request):
    """One viewer for all tests, since opening it takes seconds."""
    if reason := _get_skip_reason():
        (pytest.fail if os.environ.get("NUCSEG_REQUIRE_VIEWER") else pytest.skip)(reason)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CONFIG", "")  # leaves the user's own settings alone
        request.getfixturevalue("qapp")
        import napari

        import nucseg.napari  # noqa: F401

        viewer = napari.Viewer()
        viewer.window.resize(1300, 850)
        gc.freeze()  # napari collects garbage for each layer that it removes
        yield viewer
        gc.unfreeze()
        viewer.close()


@pytest.fixture
def driver(window, request, monkeypatch):
    from viewer.driver import PanelDriver

    driver = PanelDriver(window, request.getfixturevalue("qtbot"), monkeypatch)
    yield driver
    driver.tear_down()
