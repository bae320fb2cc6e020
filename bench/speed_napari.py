"""The napari panel, from the click to the redrawn canvas. It needs a display."""

import importlib.util
import itertools
import os
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from datasets import list_images, read_pixels
from timing import Row, time_call

import nucseg

TIME_LIMIT, CORRECTION_TIME_LIMIT = 0.1, 2.0
_IDLE_MS = 500  # between two actions of a user


class Window:
    """A viewer with the panel."""

    def __init__(self) -> None:
        os.environ.setdefault("NAPARI_CONFIG", "")
        import napari
        from qtpy.QtCore import QEventLoop

        from nucseg.napari.widgets.panel import Panel

        self.viewer = napari.Viewer()
        self.panel = Panel(self.viewer)
        self.viewer.window.add_dock_widget(self.panel)
        self._canvas = self.viewer.window._qt_viewer.canvas.native
        self._task_loop, self._draw_loop = QEventLoop(), QEventLoop()
        self.panel.session.tasks.busy_changed.connect(lambda busy: busy or self._task_loop.quit())
        self._canvas.frameSwapped.connect(self._draw_loop.quit)

    def close(self) -> None:
        self.viewer.close()

    def show_image(self, image: np.ndarray) -> None:
        self.viewer.layers.clear()
        self.viewer.add_image(image)

    def time_until_drawn(self, action: Callable[[], object], starts_task_later: bool = False) -> float:
        from qtpy.QtCore import QTimer

        def act_and_draw() -> None:
            action()
            if starts_task_later or self.panel.session.tasks.busy:
                self._task_loop.exec()
            self._canvas.update()
            self._draw_loop.exec()

        QTimer.singleShot(_IDLE_MS, self._task_loop.quit)
        self._task_loop.exec()
        seconds = time_call(act_and_draw)[1]
        if self.panel.status_view.level == "error":
            raise RuntimeError(self.panel.status_view.message.text())
        return seconds


def measure_rows(data_directory: Path) -> Iterator[Row]:
    if importlib.util.find_spec("napari") is None or (sys.platform == "linux" and not os.environ.get("DISPLAY")):
        print("No rows for napari: it is not installed, or there is no display", file=sys.stderr)
        return
    with closing(Window()) as window:
        yield from measure_segmentation(window, list_images(data_directory, "u2os")[:5])
        for name in ("u2os", "monuseg"):
            yield measure_corrections(window, name, list_images(data_directory, name)[0])


def measure_segmentation(window: Window, paths: list[Path]) -> Iterator[Row]:
    click, slider_values = window.panel.segment_tab.segment.click, itertools.cycle((20, 90))

    def move_slider() -> None:
        window.panel.result_view.slider.setValue(next(slider_values))

    samples = []
    for image in map(read_pixels, paths):
        window.show_image(image)
        samples.append([window.time_until_drawn(action) for action in (click, click, move_slider, lambda: None)])
        window.show_image(image)
        samples[-1].append(window.time_until_drawn(partial(window.viewer.add_labels, nucseg.segment(image))))

    new_layer, again, slider, redraw, add_labels = np.median(samples, axis=0).tolist()
    remark = f"`viewer.add_labels` alone takes {1e3 * add_labels:.0f} ms"
    yield Row("napari, click to labels on a new u2os layer", new_layer, "limit", TIME_LIMIT, 1, remark)
    yield Row("napari, the first click of a session", samples[0][0], "later clicks", new_layer, remark="one run")
    yield Row("napari, Segment again", again, "limit", TIME_LIMIT, 1)
    yield Row("napari, confidence slider", slider, "limit", TIME_LIMIT, 1, f"{1e3 * redraw:.0f} ms of it is a redraw")


def measure_corrections(window: Window, name: str, path: Path) -> Row:
    """With 20 proposed boxes in place, reject the five least confident objects, one at a time."""
    tab, session = window.panel.training_tab, window.panel.session
    window.show_image(read_pixels(path))
    tab.trainer.replace_model(None)
    for action in (lambda: None, tab.propose.click, tab.tools["Reject"].click):
        window.time_until_drawn(action)
    centres = session.labels.features.nsmallest(5, "confidence")[["y", "x"]].to_numpy()
    points = window.viewer.layers.selection.active
    times = [window.time_until_drawn(partial(points.add, centre), starts_task_later=True) for centre in centres]
    task, remark = f"napari, a correction to the retrained labels, {name}", f"the first takes {times[0]:.2f} s"
    return Row(task, statistics.median(times), "limit", CORRECTION_TIME_LIMIT, 1, remark)
