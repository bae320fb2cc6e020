"""Offer the least certain objects, one at a time, to be confirmed or rejected."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Image
from qtpy.QtWidgets import QGridLayout, QWidget

from nucseg.core.errors import NucsegError
from nucseg.core.shapes import Shape
from nucseg.napari import layers
from nucseg.napari.example_editor import ExampleEditor
from nucseg.napari.examples import IGNORE, FrameExamples
from nucseg.napari.review import find_uncertain_object
from nucseg.napari.session import Session
from nucseg.napari.widgets.controls import create_button, create_text_label
from nucseg.napari.widgets.model_view import OutlinedImage


class ReviewView(QWidget):
    """The offered object stays until it is answered, even if a new result arrives."""

    def __init__(self, session: Session, editor: ExampleEditor) -> None:
        super().__init__()
        self.session, self.editor, tasks = session, editor, session.tasks
        self.offered: tuple[Image, FrameExamples] | None = None
        self._skipped: WeakKeyDictionary[Image, list[FrameExamples]] = WeakKeyDictionary()
        self._class_name = ""
        self.crop, self.description = OutlinedImage(), create_text_label()
        self.accept = create_button(
            "Nucleus", "Mark it, with the chosen Class", tasks, lambda: self._answer(self._class_name), False
        )
        self.reject = create_button("Not a nucleus", "Reject it", tasks, lambda: self._answer(IGNORE), False)
        self.skip = create_button("Skip", "Show the next object", tasks, lambda: self._answer(None), False)

        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.crop, 0, 0, 4, 1)
        for row, widget in enumerate((self.description, self.accept, self.reject, self.skip)):
            grid.addWidget(widget, row, 1)
        self.hide()
        session.images_changed.connect(self._stop_if_image_changed)

    def set_class_name(self, class_name: str) -> None:
        self._class_name = class_name
        self.accept.setText(f"Nucleus: {class_name[:20].replace('&', '&&')}" if class_name else "Nucleus")

    def offer_next(self) -> None:
        self.stop()
        image, result, viewer = self.session.require_image(), self.session.result, self.session.viewer
        if result is None or result.source_layer.selection != self.session.get_selection(image):
            raise NucsegError("there is nothing to review: press Segment first")
        reviewed = [
            (item.frame_index, shape)
            for item in self.editor.get_examples(image) + self._skipped.get(image, [])
            if item.source_layer.selection == result.source_layer.selection
            for shape in item.shapes
        ]
        if (found := find_uncertain_object(result, reviewed)) is None:
            self.session.tasks.message_posted.emit("Every object has been reviewed", "info")
            return
        self.offered = image, (item := FrameExamples(result.source_layer, found.frame_index, [found.point]))
        vertex, current_point = found.point.rings[0][:, ::-1] - 0.5, layers.get_current_point(viewer, image)
        (point,) = item.source_layer.to_data_coordinates(item.frame, vertex, current_point, found.point.plane)
        self.session.show_selected_channel(image)
        layers.move_view_to(viewer, image, point)
        low, high = image.contrast_limits
        rings = Shape.from_labels(found.mask.view(np.uint8))[0].rings
        self.crop.show_image((found.crop.astype(float) - low) / (high - low), [[*ring, ring[0]] for ring in rings])
        self.description.setText(found.description)
        self.show()

    def stop(self) -> None:
        self.offered = None
        self.hide()

    def _answer(self, class_name: str | None) -> None:
        assert self.offered is not None
        image, item = self.offered
        if class_name is None:
            self._skipped.setdefault(image, []).append(item)
        else:
            self.editor.add_examples(image, [replace(item, shapes=[replace(item.shapes[0], class_name=class_name)])])
            self.editor.corrected.emit()
        self.offer_next()

    def _stop_if_image_changed(self) -> None:
        if self.offered is not None and self.offered[0] is not self.session.image:
            self.stop()
