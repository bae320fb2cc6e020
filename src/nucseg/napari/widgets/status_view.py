"""Progress, Cancel and the last message."""

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QProgressBar, QPushButton, QVBoxLayout, QWidget

from nucseg.napari.tasks import TaskRunner
from nucseg.napari.widgets.controls import COLOURS, create_row, create_text_label

_STEPS = 1000
_PROGRESS_DELAY_MS = 2000  # shorter tasks show no progress bar, whose animation takes time from them


class StatusView(QWidget):
    def __init__(self, tasks: TaskRunner) -> None:
        super().__init__()
        self.tasks, self.level = tasks, "info"
        self.message, self.progress, self.cancel = create_text_label(), QProgressBar(), QPushButton("Cancel")
        self.cancel.clicked.connect(tasks.cancel)
        self._bar = create_row(self.progress, self.cancel, stretch=0)
        self._bar.hide()
        self._progress_timer = QTimer(self, singleShot=True, interval=_PROGRESS_DELAY_MS)
        self._progress_timer.timeout.connect(self._bar.show)

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.message)
        layout.addWidget(self._bar)
        tasks.message_posted.connect(self._show_message)
        tasks.busy_changed.connect(self._set_busy)
        tasks.progress_changed.connect(self._update_progress)

    def _show_message(self, text: str, level: str) -> None:
        self.message.setText(f"Error: {text}" if level == "error" else text)
        if level != self.level:
            self.level = level
            self.message.setStyleSheet(COLOURS[level])

    def _set_busy(self, busy: bool) -> None:
        if self.tasks.current is None:
            self._progress_timer.stop()
            self._bar.hide()
            return
        self.progress.setRange(0, 0)
        self.cancel.setEnabled(self.tasks.current.cancel != "never")
        self._progress_timer.start()

    def _update_progress(self, fraction: float) -> None:
        if fraction > 0:
            self.progress.setRange(0, _STEPS)
            self.progress.setValue(round(fraction * _STEPS))
