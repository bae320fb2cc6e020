"""The panel's dialogs. Each returns a false value if the user cancels."""

from pathlib import Path

from napari.utils import history
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget


def ask_open_paths(parent: QWidget, title: str, name_filter: str) -> list[Path]:
    names, _ = QFileDialog.getOpenFileNames(parent, title, _get_last_directory(), f"{name_filter};;All files (*)")
    return [_add_to_history(name) for name in names]


def ask_open_path(parent: QWidget, title: str, name_filter: str) -> Path | None:
    name, _ = QFileDialog.getOpenFileName(parent, title, _get_last_directory(), f"{name_filter};;All files (*)")
    return _add_to_history(name) if name else None


def ask_save_path(parent: QWidget, title: str, suggested: str) -> Path | None:
    suffix = Path(suggested).suffix
    dialog = QFileDialog(parent, title, _get_last_directory(), f"*{suffix}")
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(suffix)
    dialog.selectFile(suggested)
    return _add_to_history(dialog.selectedFiles()[0]) if dialog.exec() else None


def ask_directory(parent: QWidget, title: str) -> Path | None:
    name = QFileDialog.getExistingDirectory(parent, title, _get_last_directory())
    return _add_to_history(name) if name else None


def ask_confirmation(parent: QWidget, question: str) -> bool:
    buttons = QMessageBox.StandardButton
    box = QMessageBox(QMessageBox.Icon.Question, "nucseg", question, buttons.Yes | buttons.No, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(buttons.No)
    return bool(box.exec() == buttons.Yes)


def _get_last_directory() -> str:
    return str(history.get_open_history()[0])


def _add_to_history(name: str) -> Path:
    history.update_open_history(name)
    return Path(name)
