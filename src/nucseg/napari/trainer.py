"""Train on the viewer's examples and segment again, on request or after each correction."""

from pathlib import Path
from typing import TYPE_CHECKING

from napari.layers import Image
from qtpy.QtCore import QObject, QTimer

from nucseg.core.errors import NucsegError
from nucseg.core.shapes import Shape
from nucseg.napari.example_editor import ExampleEditor
from nucseg.napari.examples import FrameExamples, train_model
from nucseg.napari.messages import format_count
from nucseg.napari.session import Session

if TYPE_CHECKING:
    from nucseg import Model

_POLL_MS = 50


class Trainer(QObject):
    """Corrections that arrive while a task runs are trained on together, once it has finished.

    Attributes
    ----------
    is_automatic : bool
        Whether a correction of a segmented image starts training.
    crop_examples : list
        The example behind each of the model's crops; None for one whose image was not open. Empty for a loaded model.
    """

    def __init__(self, session: Session, editor: ExampleEditor) -> None:
        super().__init__(session)
        self.session, self.editor, self.is_automatic = session, editor, True
        self.crop_examples: list[tuple[Image, FrameExamples, Shape] | None] = []
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._train_if_idle)
        editor.corrected.connect(self.schedule_training)

    @property
    def is_pending(self) -> bool:
        return self._timer.isActive()

    def schedule_training(self) -> None:
        if self.is_automatic and self.session.result is not None:
            self._timer.start()

    def train(self, quick: bool = False) -> None:
        self._timer.stop()
        self.editor.add_painted_examples()
        collected, polarity, previous = self.editor.collect_examples(), self.session.polarity, self.session.model
        examples = [(image, item, shape) for image, item in collected for shape in item.shapes]
        if previous is not None and previous.adaptation is None:  # it stores no examples
            previous = None
        if not examples and (previous is None or not collected):
            raise NucsegError("there are no examples yet: mark nuclei or false objects, or press Propose")

        def on_finished(model: Model | None) -> None:
            indices = () if model is None else model.example_indices
            self.crop_examples = [examples[index] if index >= 0 else None for index in indices]
            self.use_model(model)

        self.session.tasks.start(
            f"Training on {format_count(len(examples), 'example')}",
            lambda _: train_model([item for _, item in collected], previous, polarity=polarity, quick=quick),
            on_finished,
        )

    def use_model(self, model: Model | None, path: Path | None = None) -> None:
        self.session.set_model(model, path)
        if self.session.image is not None:
            self.session.segment(threshold=None)

    def replace_model(self, model: Model | None, path: Path | None = None) -> None:
        """Use a model that does not derive from the current one."""
        self.crop_examples = []
        self.editor.forget_stored_examples()
        self.use_model(model, path)

    def _train_if_idle(self) -> None:
        if self.session.result is None:
            self._timer.stop()
        elif not (self.session.tasks.busy or self.editor.is_drawing):
            with self.session.tasks.report_errors():
                self.train(quick=True)
