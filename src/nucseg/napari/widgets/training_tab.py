"""Mark examples and corrections, train a model and inspect it."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Points, Shapes
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QGridLayout, QLabel, QPushButton, QVBoxLayout, QWidget

from nucseg.batch.framewise import load_model
from nucseg.core.errors import NucsegError
from nucseg.napari import example_layers, layers
from nucseg.napari.example_editor import ExampleEditor
from nucseg.napari.examples import IGNORE, save_examples
from nucseg.napari.messages import format_count
from nucseg.napari.session import Session
from nucseg.napari.trainer import Trainer
from nucseg.napari.widgets import dialogs
from nucseg.napari.widgets.controls import create_button, create_line_edit, create_text_label
from nucseg.napari.widgets.model_view import ModelView
from nucseg.napari.widgets.review_view import ReviewView

if TYPE_CHECKING:
    from nucseg import Model

# By button: the layer's type and mode, and the instruction.
_TOOLS = {
    "Reject": (Points, "add", "Click each object that is no nucleus"),
    "Click": (Points, "add", "Click each nucleus that was missed"),
    "Draw": (Shapes, "add_rectangle", "Drag a box around each whole nucleus"),
    "Outline": (Shapes, "add_polygon_lasso", "Drag along the edge of each nucleus"),
}
_HINT = (
    "Segment, then mark the mistakes: the result follows each correction. "
    "Or put boxes around about 20 nuclei, on one image or several, and press Train."
)


class TrainingTab(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.editor, tasks = session, ExampleEditor(session), session.tasks
        self.trainer = Trainer(session, self.editor)
        self.tools: dict[str, QPushButton] = {}
        for name, (*_, instruction) in _TOOLS.items():
            self.tools[name] = create_button(name, instruction, tasks, partial(self._activate_tool, name), False)
            self.tools[name].setCheckable(True)
        self.class_name = QComboBox(editable=True)
        self.class_name.setLineEdit(create_line_edit("none", "The class of the nuclei that you mark next"))
        self.class_name.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.class_name.addItem("")
        self.automatic = QCheckBox("Retrain at once")
        self.automatic.setChecked(True)
        self.review_view = ReviewView(session, self.editor)
        self.review = create_button("Review", "Show the least certain objects", tasks, self._toggle_review, False)
        self.propose = create_button(
            "Propose",
            "Put boxes around high-confidence nuclei",
            tasks,
            lambda: self.editor.propose_boxes(self._get_class_name()),
        )
        self.load_examples = create_button(
            "Load…", "From a table, ImageJ ROIs, GeoJSON or labels", tasks, self._load_examples
        )
        self.save_examples = create_button("Save…", "As a table that nucseg train reads", tasks, self._save_examples)
        self.train = create_button(
            "Train", "Learn from the examples on all images, and segment this one", tasks, self.trainer.train
        )
        self.train.setStyleSheet("font-weight: bold")
        self.discard_model = create_button("Discard", "Go back to the default", tasks, self._discard_model)
        self.load_model = create_button("Load…", "Use a saved model, and its examples", tasks, self._load_model)
        self.save_model = create_button(
            "Save…", "Save the model, with its examples and the confidence you chose", tasks, self._save_model
        )
        self.view, self.summary = ModelView(), create_text_label(_HINT)
        self.view.hide()

        grid = QGridLayout()
        grid.setSpacing(4)
        grid.addWidget(self.class_name, 1, 1, 1, 2)
        grid.addWidget(self.automatic, 1, 3, 1, 2)
        rows = {
            "Mark": self.tools.values(),
            "Class": (),
            "Examples": (self.review, self.propose, self.load_examples, self.save_examples),
            "Model": (self.train, self.discard_model, self.load_model, self.save_model),
        }
        for row, (title, buttons) in enumerate(rows.items()):
            for column, widget in enumerate((QLabel(title), *buttons)):
                grid.addWidget(widget, row, column)
        layout = QVBoxLayout(self)
        layout.addLayout(grid)
        for widget in (self.review_view, self.summary, self.view):
            layout.addWidget(widget)
        layout.addStretch()

        session.model_changed.connect(self._show_model)
        session.images_changed.connect(self._check_active_tool)
        self.class_name.editTextChanged.connect(self._apply_class_name)
        self.automatic.toggled.connect(partial(setattr, self.trainer, "is_automatic"))
        self.view.outline.drawn.connect(self._refine_outline)
        self.view.crops.clicked.connect(lambda index: self._select_example(index.row()))

    def _get_class_name(self) -> str:
        return self.class_name.currentText().strip()

    def _activate_tool(self, name: str) -> None:
        layer_type, mode, instruction = _TOOLS[name]
        try:
            self.editor.activate_tool(layer_type, mode, IGNORE if name == "Reject" else self._get_class_name())
        finally:
            self._check_active_tool()
        is_live = self.trainer.is_automatic and self.session.result is not None
        self.session.tasks.message_posted.emit(instruction + ", then press Train" * (not is_live), "info")

    def _check_active_tool(self) -> None:
        """Check the button that corresponds to the selected layer and its mode."""
        layer, state = self.session.viewer.layers.selection.active, None
        if isinstance(layer, Shapes | Points) and layers.get_parent_image(layer) is not None:
            self.session.connect_event(layer.events.mode, self._check_active_tool)
            state = (type(layer), layer.mode, example_layers.get_current_class(layer) == IGNORE)
        for name, button in self.tools.items():
            button.setChecked(state == (*_TOOLS[name][:2], name == "Reject"))

    def _apply_class_name(self) -> None:
        self.review_view.set_class_name(self._get_class_name())
        if any(button.isChecked() for name, button in self.tools.items() if name != "Reject"):
            layer = self.session.viewer.layers.selection.active
            example_layers.set_current_class(layer, self._get_class_name())

    def _toggle_review(self) -> None:
        self.review_view.stop() if self.review_view.offered else self.review_view.offer_next()

    def _refine_outline(self, contour: np.ndarray) -> None:
        with self.session.tasks.report_errors():
            model = self._get_thresholded_model()

            def on_finished(refined: Model) -> str | None:
                if refined.digest == model.digest:
                    return "The outline converged to its previous position"
                self.trainer.use_model(refined)
                return None

            self.session.tasks.start("Refining the outline", lambda _: model.with_contour(contour), on_finished)

    def _show_model(self) -> None:
        model = self.session.model
        self.view.setVisible(model is not None)
        self.summary.setText(_HINT if model is None else str(model.validation or ""))
        if model is None:
            return
        self.view.show_model(model)
        self.class_name.addItems([name for name in model.class_names if self.class_name.findText(name) < 0])

    def _select_example(self, crop_index: int) -> None:
        with self.session.tasks.report_errors():
            examples = self.trainer.crop_examples
            if not examples or (example := examples[crop_index]) is None:
                raise NucsegError("to find that example, open its image, segment it and press Train")
            self.editor.select_example(*example)

    def _get_thresholded_model(self) -> Model:
        """The model, with the slider's threshold as its own."""
        model, threshold = self.session.model, self.session.get_threshold("model")
        if model is None:
            raise NucsegError("there is no model yet: press Train")
        return model if threshold is None else model.with_threshold(threshold)

    def _save_model(self) -> None:
        model = self._get_thresholded_model()
        if path := dialogs.ask_save_path(self, "Save the model", "model.npz"):
            model.save(path)
            self.session.set_model(model, path)
            self.session.tasks.message_posted.emit(
                f"Saved {path.name}, with a confidence of {model.threshold:.2f}", "info"
            )

    def _confirm_model_loss(self) -> bool:
        is_unsaved = self.session.model is not None and self.session.model_path is None
        return not is_unsaved or dialogs.ask_confirmation(self, "The model has not been saved. Discard it?")

    def _load_model(self) -> None:
        if path := dialogs.ask_open_path(self, "Load a model", "Models (*.npz)"):
            model = load_model(path)
            if self._confirm_model_loss():
                self.trainer.replace_model(model, path)

    def _discard_model(self) -> None:
        if self._confirm_model_loss():
            self.trainer.replace_model(None)

    def _save_examples(self) -> None:
        examples = [item for _, item in self.editor.collect_examples() if item.shapes]
        if not examples:
            raise NucsegError("there are no examples to save")
        if path := dialogs.ask_save_path(self, "Save the examples", "boxes.csv"):
            save_examples(path, examples)
            shapes = [shape for item in examples for shape in item.shapes]
            note = ". Outlines are saved as boxes: the model keeps them whole"
            message = f"Saved {format_count(len(shapes), 'example')} in {path.name}"
            self.session.tasks.message_posted.emit(
                message + note * any(shape.kind == "outline" for shape in shapes), "info"
            )

    def _load_examples(self) -> None:
        if path := dialogs.ask_open_path(
            self, "Load examples", "Examples (*.csv *.txt *.roi *.zip *.geojson *.tif *.png)"
        ):
            self.editor.load_examples(path)
