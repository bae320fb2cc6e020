"""Factories for the panel's controls."""

from collections.abc import Callable, Mapping
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QLabel, QLineEdit, QPushButton, QSizePolicy, QWidget

from nucseg.napari.tasks import TaskRunner

COLOURS = {"info": "", "warning": "color: #d99000", "error": "color: #f0605a"}


def create_button(
    text: str, tooltip: str, tasks: TaskRunner, action: Callable[[], object], needs_idle: bool = True
) -> QPushButton:
    """A button that shows its action's errors as messages. With `needs_idle`, it is disabled while a task runs."""

    def run_action() -> None:
        tasks.message_posted.emit("", "info")
        with tasks.report_errors():
            action()

    widget = QPushButton(text)
    widget.setToolTip(tooltip)
    # A button that has the focus when it is disabled passes it on, and napari's keys would be typed into a field.
    widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    widget.clicked.connect(run_action)
    if needs_idle:
        tasks.busy_changed.connect(widget.setDisabled)
    return widget


def create_text_label(text: str = "") -> QLabel:
    """A wrapping, selectable label that never interprets its text as markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    policy = label.sizePolicy()
    policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
    label.setSizePolicy(policy)
    return label


def create_line_edit(placeholder: str, tooltip: str) -> QLineEdit:
    widget = QLineEdit()
    widget.setPlaceholderText(placeholder)
    widget.setToolTip(tooltip)
    return widget


def create_row(*widgets: QWidget, stretch: int | None = None) -> QWidget:
    """A horizontal layout in which the widget at index `stretch` expands."""
    container = QWidget()
    container.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
    layout = QHBoxLayout(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, int(stretch in (None, index)))
    return container


class ValueComboBox(QComboBox):
    """Values with a text each. `on_selected` is called with the user's choice, and not when `set_items` changes it."""

    def __init__(self, tooltip: str, on_selected: Callable[[Any], object]) -> None:
        super().__init__()
        self.values: list[Any] = []
        self.setToolTip(tooltip)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.currentIndexChanged.connect(lambda index: on_selected(self.values[index]))

    def set_items(self, texts: Mapping[Any, str], value: Any) -> None:
        self.blockSignals(True)
        self.clear()
        self.values = list(texts)
        self.addItems(list(texts.values()))
        self.setCurrentIndex(self.values.index(value) if value in texts else -1)
        self.blockSignals(False)
