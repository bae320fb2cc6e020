"""The count, the estimates, the confidence slider and the export of the displayed labels."""

import html
from collections import Counter
from pathlib import Path

import numpy as np
from napari.layers import Labels
from napari.utils.events import Event
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QLabel, QSlider, QVBoxLayout, QWidget

from nucseg.analysis import Table
from nucseg.core.errors import NucsegError
from nucseg.io.classes import get_class_color, get_class_names
from nucseg.napari import layers
from nucseg.napari.export import export_labels, list_export_names
from nucseg.napari.measurements import ANALYSIS_OPTIONS
from nucseg.napari.messages import format_count
from nucseg.napari.result import ProgressCallback, Result
from nucseg.napari.session import Session
from nucseg.napari.widgets import dialogs
from nucseg.napari.widgets.controls import COLOURS, create_button, create_row, create_text_label
from nucseg.napari.widgets.segment_tab import METHODS

_STEPS = 100
_DEBOUNCE_MS = 200
_MAX_TRACKING_PIXELS = 2**24  # larger labels follow the slider when it is released


class ResultView(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.count, self.estimates, self._value = create_text_label(), create_text_label(), QLabel()
        self.count.setStyleSheet("font-size: 15pt; font-weight: bold")
        self.legend, self.statistics = create_text_label(), create_text_label()
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.statistics.setStyleSheet("font-weight: bold")
        self.outdated = create_text_label("The settings have changed: press Segment or Measure.")
        self.outdated.setStyleSheet(COLOURS["warning"])
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.slider.setRange(0, _STEPS)
        self.slider.setToolTip("The lowest confidence to keep. Nuclei that you have edited stay as they are")
        self.slider.valueChanged.connect(lambda value: self._set_threshold(value / _STEPS))
        self.reset = create_button(
            "Reset", "Back to the default confidence", session.tasks, lambda: session.set_threshold(None)
        )
        self.export = create_button(
            "Export…",
            "Write the labels, the table, ImageJ ROIs and QuPath GeoJSON",
            session.tasks,
            self._ask_and_export,
        )

        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(create_row(self.count, self.export, stretch=0))
        layout.addWidget(create_row(QLabel("Confidence"), self.slider, self._value, self.reset, stretch=1))
        layout.addWidget(self.legend)
        layout.addWidget(self.statistics)
        layout.addWidget(self.estimates)
        layout.addWidget(self.outdated)

        self._edit_timer = QTimer(self, singleShot=True, interval=_DEBOUNCE_MS)
        self._edit_timer.timeout.connect(self._apply_edits)
        self._displayed_state: tuple[object, int] | None = None
        session.result_changed.connect(self.refresh)
        session.options_changed.connect(self.refresh)
        session.connect_event(session.viewer.dims.events.point, self.refresh)

    def refresh(self) -> None:
        layer, result = self.session.labels, self.session.result
        self.setVisible(result is not None)
        if layer is None or result is None:
            self._displayed_state = None
            return
        self.session.connect_event(layer.events.paint, self._on_paint)
        self.session.connect_event(layer.events.data, self._on_edit)
        frame_index = 0
        if layer.ndim == result.labels.ndim <= self.session.viewer.dims.ndim:
            point = layers.get_current_point(self.session.viewer, layer)
            frame_index = result.source_layer.find_frame(result.source_layer.get_position_at(point))
        measurements = result.measurements
        if self._displayed_state != (measurements, frame_index):
            is_new = self._displayed_state is None or self._displayed_state[0] is not measurements
            self._displayed_state = measurements, frame_index
            layer.features = measurements.get_features(frame_index)
            layers.colour_labels(layer, measurements.tables[frame_index])
            self.legend.setText(_format_legend(measurements.tables[frame_index]))
            self.legend.setVisible(bool(self.legend.text()))
            lines = measurements.describe_frame(frame_index)
            self.statistics.setText("\n".join(lines))
            self.statistics.setVisible(bool(lines))
            if is_new and (image := layers.get_parent_image(layer)) is not None:
                layers.show_tracks(self.session.viewer, image, result)
        count = len(measurements.tables[frame_index]["id"])
        self.count.setText(format_count(count, "nucleus", "nuclei") + ", edited" * result.edited)
        self.estimates.setText(_describe_result(result, frame_index))
        self.outdated.setVisible(self.session.outdated)
        self._value.setText(f"{result.threshold:.2f}")
        self.slider.blockSignals(True)
        has_analyses = any(getattr(result.options, name) for name in ANALYSIS_OPTIONS)
        self.slider.setTracking(result.labels.size <= _MAX_TRACKING_PIXELS and not has_analyses)
        self.slider.setValue(round(result.threshold * _STEPS))
        self.slider.blockSignals(False)

    def export_to(self, output_directory: Path) -> None:
        layer, result = self._get_exported_layer()
        source_layer, labels = result.source_layer, np.array(layer.data)
        measurements = result.measurements if layer is self.session.labels else None
        paths = [output_directory / name for name in list_export_names(source_layer)]
        existing = [path.name for path in paths if path.exists()]
        others = f" and {format_count(len(existing) - 1, 'other file')}" * (len(existing) > 1)

        def write_files(progress: ProgressCallback) -> None:
            tables = measurements or result.measure_other_labels(labels)
            export_labels(source_layer, labels, tables, output_directory, progress)

        def on_finished(_: None) -> str:
            if np.array_equal(layer.data, labels):
                layer.locked = False
            return f"Wrote {paths[0].name} and {len(paths) - 1} more files to {output_directory}"

        if not existing or dialogs.ask_confirmation(self, f"Replace {existing[0]}{others} in {output_directory}?"):
            self.session.tasks.start("Exporting", write_files, on_finished, cancel="never")

    def _get_exported_layer(self) -> tuple[Labels, Result]:
        """The result's own layer, or another selected Labels layer, such as a duplicate."""
        layer, result, active = self.session.labels, self.session.result, self.session.viewer.layers.selection.active
        if layer is None or result is None:
            raise NucsegError("there is nothing to export: press Segment first")
        if isinstance(active, Labels) and active is not layer:
            if active.data.shape != result.labels.shape:
                raise NucsegError(
                    f"{active.name} does not have the shape of {result.source_layer.name}: select {layer.name}"
                )
            return active, result
        result.apply_edits(layer.data)
        self.refresh()
        return layer, result

    def _ask_and_export(self) -> None:
        if output_directory := dialogs.ask_directory(self, "Export to a directory"):
            self.export_to(output_directory)

    def _set_threshold(self, threshold: float) -> None:
        with self.session.tasks.report_errors():
            self.session.set_threshold(threshold)

    def _on_paint(self, event: Event) -> None:
        # Delete in the layer list would lose the edits, and napari cannot undo that.
        event.source.locked = True
        self._on_edit()

    def _on_edit(self) -> None:
        self._edit_timer.start()

    def _apply_edits(self) -> None:
        layer, result = self.session.labels, self.session.result
        if layer is not None and result is not None:
            with self.session.tasks.report_errors():
                result.apply_edits(layer.data)
                self.refresh()
            if result.edited:  # undo and redo only redraw the layer
                self.session.connect_event(layer.events.set_data, self._on_edit)


def _format_legend(table: Table) -> str:
    """The colour, the name and the count of each class, as HTML."""
    return " &nbsp; ".join(
        f'<span style="color: rgb{get_class_color(name, table)}">■</span>&nbsp;{html.escape(name)}&nbsp;{count:,}'
        for name, count in sorted(Counter(get_class_names(table).values()).items())
    )


def _describe_result(result: Result, frame_index: int) -> str:
    frame, appearance = result.frames[frame_index].frame, result.frames[frame_index].segmentation.appearance
    method = "model" if result.model else result.options.method
    pixel_size = frame.calibration.pixel_size
    width = f"{appearance.diameter:.0f} px" + (f" ({appearance.diameter * pixel_size:.3g} µm)" if pixel_size else "")
    description = f"{appearance.polarity} nuclei, {'' if result.options.diameter else 'about '}{width} wide"
    lines = [
        f"{METHODS[method]}: {description if appearance.contrast > 0 else 'no contrast against the background'}.",
        f"{result.source_layer.name}: {frame.choice.replace(' um', ' µm')}.",
    ]
    if result.override_count:
        lines.append(f"{format_count(result.override_count, 'mark overrides', 'marks override')} the model here.")
    if frame.is_volume and frame.calibration.relative_spacing is None:
        lines.append("With no z step, the voxels are assumed isotropic.")
    if len(result.frames) > 1:
        position = ", ".join(f"{name} {number}" for name, number in frame.position.items())
        lines.insert(0, f"At {position}; {result.measurements.count:,} in all {len(result.frames)} frames.")
    return "\n".join(lines)
