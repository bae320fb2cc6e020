"""Operate the panel with the mouse and the keyboard, and answer its dialogs."""

import csv

import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QApplication

from nucseg.napari.widgets import dialogs

LEFT = Qt.MouseButton.LeftButton


class PanelDriver:
    def __init__(self, viewer, qtbot, monkeypatch):
        self.viewer, self.qtbot, self.monkeypatch = viewer, qtbot, monkeypatch
        self.open_panel()

    def open_panel(self):
        self.dock, self.panel = self.viewer.window.add_plugin_dock_widget("nucseg")
        self.image, self.training, self.batch = self.panel.image_form, self.panel.training_tab, self.panel.batch_tab
        self.measurement = self.panel.measure_tab
        self.segmentation, self.result = self.panel.segment_tab, self.panel.result_view

    def close_panel(self):
        self.viewer.window.remove_dock_widget(self.dock)

    def tear_down(self):
        self.panel.session.tasks.cancel()
        self.close_panel()
        self.viewer.layers.clear()

    @property
    def labels(self):
        return self.panel.session.labels

    @property
    def message(self):
        return self.panel.status_view.message.text()

    def wait_until_idle(self, error=None):
        """Wait for the task, and assert that its message contains `error`, or is no error if that is None."""
        QApplication.processEvents()
        tasks, trainer = self.panel.session.tasks, self.training.trainer
        self.qtbot.waitUntil(lambda: not (tasks.busy or trainer.is_pending), timeout=180_000)
        assert (self.panel.status_view.level == "error") == (error is not None), self.message
        assert error is None or error in self.message

    def click(self, button, error=None, **answers):
        for dialog, answer in answers.items():
            self.monkeypatch.setattr(dialogs, dialog, lambda *_, answer=answer: answer)
        self.qtbot.mouseClick(button, LEFT)
        self.wait_until_idle(error)

    def open_files(self, *paths, error=None):
        self.click(self.image.open, error, ask_open_paths=list(paths))
        return self.panel.session.image

    def segment(self, error=None):
        self.click(self.segmentation.segment, error)
        return None if error else self.labels.data

    def select_item(self, choice, value):
        choice.setCurrentIndex(choice.values.index(value))

    def type_text(self, line_edit, text):
        line_edit.selectAll()
        self.qtbot.keyClicks(line_edit, text)

    def set_threshold(self, threshold):
        self.result.slider.setValue(round(100 * threshold))
        return self.labels.data

    def drag(self, widget, points):
        first, *rest = (QPoint(round(x), round(y)) for y, x in points)
        self.qtbot.mousePress(widget, LEFT, pos=first)
        for point in rest:
            self.qtbot.mouseMove(widget, point)
            self.qtbot.wait(20)  # napari throttles mouse moves
        self.qtbot.mouseRelease(widget, LEFT, pos=rest[-1])

    def drag_on_image(self, layer, start, end):
        self.trace_on_image(layer, np.linspace(start, end, 3))

    def click_on_image(self, layer, *points):
        for point in points:
            self.trace_on_image(layer, [point, point])

    def trace_on_image(self, layer, points):
        QApplication.processEvents()
        canvas, camera = self.viewer.window._qt_viewer.canvas.native, self.viewer.scene.camera
        world = np.array([layer.data_to_world(point)[-2:] for point in points])
        self.drag(canvas, (world - camera.center[-2:]) * camera.zoom + (canvas.height() / 2, canvas.width() / 2))

    def select_tool(self, name):
        self.click(self.training.tools[name])
        return self.viewer.layers.selection.active

    def get_examples(self):
        return [shape for _, item in self.training.editor.collect_examples() for shape in item.shapes]

    def add_boxes(self, boxes, leading=()):
        """Boxes of x, y, width and height, along the pixels' edges."""
        layer = self.select_tool("Draw")
        corners = [[(y, x), (y, x + w), (y + h, x + w), (y + h, x)] for x, y, w, h in boxes]
        layer.add_rectangles([np.array([(*leading, y - 0.5, x - 0.5) for y, x in box]) for box in corners])

    @staticmethod
    def read_rows(path):
        with path.open(encoding="utf-8-sig") as stream:
            return list(csv.DictReader(stream))
