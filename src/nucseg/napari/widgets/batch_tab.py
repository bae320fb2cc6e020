"""Run a batch with the current options, or copy its command line."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QApplication, QCheckBox, QFormLayout, QLineEdit, QPlainTextEdit, QWidget

from nucseg import batch
from nucseg.batch.framewise import load_model
from nucseg.core.errors import NucsegError
from nucseg.napari.messages import format_count, format_error
from nucseg.napari.session import Session
from nucseg.napari.tasks import Task
from nucseg.napari.widgets import dialogs
from nucseg.napari.widgets.controls import create_button, create_line_edit, create_row

_MAX_LISTED_MESSAGES = 3


class BatchTab(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, tasks = session, session.tasks
        self.images = create_line_edit("a directory", "A directory of images, or one file")
        self.out = create_line_edit("a new or empty directory", "Where the labels, the tables and summary.csv go")
        self.recursive, self.overwrite = QCheckBox("Include subdirectories"), QCheckBox("Overwrite")
        self.pattern = create_line_edit(
            "automatic", "How file names group into images, such as {well}_s{site}_w{channel}, or none"
        )
        self.channel = create_line_edit("as above", "The nuclear channel of the files, by name or number")
        self.plate_map = create_line_edit("none", "A table of the wells' treatments, to join to wells.csv")
        self.rois, self.geojson = QCheckBox("ImageJ ROIs"), QCheckBox("QuPath GeoJSON")
        self.ctc = QCheckBox("Cell Tracking Challenge")
        self.command = QPlainTextEdit(readOnly=True)
        self.command.setMinimumHeight(70)
        self.run = create_button("Run", "Segment every image. A second run resumes the first", tasks, self._start_batch)
        self.run.setStyleSheet("font-weight: bold")
        self.copy = create_button("Copy command", "Copy the command line that does the same", tasks, self._copy_command)
        self.open_report = create_button("Open report", "Counts and overlays of the last run", tasks, self._open_report)
        self.open_report.hide()
        self._report: Path | None = None

        form = QFormLayout(self)
        form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        form.addRow("Input", self._add_browse_button(self.images, "The input directory"))
        form.addRow("Output", self._add_browse_button(self.out, "The output directory"))
        form.addRow("Pattern", self.pattern)
        form.addRow("Channel", self.channel)
        browse = create_button("Browse…", "The plate map", tasks, self._ask_plate_map)
        form.addRow("Plate map", create_row(self.plate_map, browse, stretch=0))
        form.addRow(create_row(self.recursive, self.overwrite))
        form.addRow(create_row(self.rois, self.geojson))
        form.addRow(self.ctc)
        for box in (self.recursive, self.overwrite, self.rois, self.geojson, self.ctc):
            box.toggled.connect(self.refresh)
        self.pattern.textChanged.connect(lambda text: session.set_options(pattern=text.strip() or None))
        for line in (self.channel, self.plate_map):
            line.textChanged.connect(self.refresh)
        form.addRow(create_row(self.run, self.copy, self.open_report))
        form.addRow(self.command)
        session.options_changed.connect(self.refresh)
        session.result_changed.connect(self.refresh)

    def refresh(self) -> None:
        if not self.isVisible():
            return
        try:
            self.command.setPlainText(batch.command_line(**self._get_run_arguments()))
        except NucsegError as error:
            self.command.clear()
            self.command.setPlaceholderText(f"For the command line, {format_error(error)}")

    def showEvent(self, event: object) -> None:
        self.refresh()

    def _add_browse_button(self, line: QLineEdit, title: str) -> QWidget:
        def browse() -> None:
            if directory := dialogs.ask_directory(self, title):
                line.setText(str(directory))
                if line is self.images and not self.out.text():
                    self.out.setText(str(directory.parent / f"{directory.name}_nuclei"))

        line.textChanged.connect(self.refresh)
        return create_row(line, create_button("Browse…", title, self.session.tasks, browse), stretch=0)

    def _ask_plate_map(self) -> None:
        if path := dialogs.ask_open_path(self, "Choose the plate map", "Tables (*.csv *.tsv *.txt)"):
            self.plate_map.setText(str(path))

    def _get_run_arguments(self, save_model: bool = False) -> dict[str, Any]:
        """The arguments of `batch.run`."""
        texts = [line.text().strip().strip('"') for line in (self.images, self.out)]
        if not all(texts):
            raise NucsegError("choose the input and output directories")
        images, out = (Path(text).expanduser() for text in texts)
        image = self.session.image
        read_options = {} if image is None else self.session.get_read_options(image).get_batch_keywords(image)
        if save_model and not images.exists():
            raise NucsegError(f"{images}: no such directory")
        options = self.session.get_options(
            **read_options | ({"channel": channel} if (channel := self.channel.text().strip()) else {}),
            model=self._get_model_path(out, save_model),
            pattern=self.session.pattern,
            plate_map=self.plate_map.text().strip().strip('"') or None,
            rois=self.rois.isChecked(),
            geojson=self.geojson.isChecked(),
            ctc=self.ctc.isChecked(),
            report=True,
        )
        return {
            "inputs": [images],
            "out": out,
            "options": options,
            "recursive": self.recursive.isChecked(),
            "overwrite": self.overwrite.isChecked(),
        }

    def _get_model_path(self, out: Path, save: bool) -> Path | None:
        """The model's own file if it is unchanged, or else a copy in `out`."""
        model, path = self.session.get_active_model(), self.session.model_path
        if model is None:
            return None
        with suppress(NucsegError):
            if path is not None and load_model(path).digest == model.digest:
                return path
        path = out / f"model-{model.digest[:8]}.npz"
        if save:
            out.mkdir(parents=True, exist_ok=True)
            model.save(path)
        return path

    def _copy_command(self) -> None:
        arguments = self._get_run_arguments(save_model=True)
        QApplication.clipboard().setText(batch.command_line(**arguments))
        model = arguments["options"].model
        self.session.tasks.message_posted.emit(
            "Copied the command" + f". It needs the model in {model}" * bool(model), "info"
        )

    def _start_batch(self) -> None:
        arguments = self._get_run_arguments(save_model=True)

        def run_batch(task: Task) -> batch.RunResult:
            return batch.run(
                **arguments, progress=lambda progress: task(progress.done / progress.total), cancel=task.stop.is_set
            )

        self.session.tasks.start("Running the batch", run_batch, self._show_summary, cancel="request")

    def _show_summary(self, result: batch.RunResult) -> None:
        self._report = result.report
        self.open_report.setVisible(result.report is not None)
        lines = [f"{format_count(result.nuclei, 'nucleus', 'nuclei')} in {format_count(result.counts['ok'], 'image')}"]
        if result.summary:
            lines[0] += f": see {result.summary}"
        if result.cancelled:
            lines.append(f"Stopped with {result.counts['pending']} left: press Run to resume")
        failures = [item for item in result.outcomes if item.status not in ("ok", "part", "pending")]
        if failures:
            lines.append(f"{format_count(len(failures), 'image')} failed:")
        lines += [
            f"{item.name}: {format_error(item.error) if item.error else item.message}"
            for item in failures[:_MAX_LISTED_MESSAGES]
        ]
        warning_count = sum(item.status == "ok" and bool(item.message) for item in result.outcomes)
        if warning_count:
            lines.append(f"The summary has warnings for {format_count(warning_count, 'image')}")
        lines += result.notes[:_MAX_LISTED_MESSAGES]
        self.session.tasks.message_posted.emit("\n".join(lines), "warning" if failures or warning_count else "info")

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._report)))
