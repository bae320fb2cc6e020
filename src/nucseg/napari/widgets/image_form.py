"""Choose the image, and how to read it."""

from functools import partial
from pathlib import Path

from napari.layers import Image, Layer
from qtpy.QtWidgets import QFormLayout, QWidget

from nucseg import io
from nucseg.batch import Options
from nucseg.napari import layers
from nucseg.napari.layer_metadata import get_calibration
from nucseg.napari.messages import Z_MODE_LABELS
from nucseg.napari.reader import LayerData, read_grouped_layers
from nucseg.napari.session import Session
from nucseg.napari.widgets import dialogs
from nucseg.napari.widgets.controls import ValueComboBox, create_button, create_line_edit, create_row

_AXIS_NAMES = {"T": "time", "Z": "z", "C": "channel", "S": "colour", "Y": "y", "X": "x", "Q": "1"}


class ImageForm(QWidget):
    """Shows only the rows that the image needs."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.image = ValueComboBox("The image layer to work on", self._select_image)
        self.open = create_button(
            "Open…", "Open files with their axes, channels and pixel size", session.tasks, self._ask_and_open
        )
        self.axes = ValueComboBox("What the image's axes are, from the first to the last", self._select_axes)
        self.channel = ValueComboBox(
            "The channel that shows the nuclei. All channels are measured", self._select_channel
        )
        self.z = ValueComboBox("How to segment a z-stack", partial(self._set_read_option, "z"))
        self.pixel_size = create_line_edit("", "Such as 0.5 or 500 nm. Empty: from the layer or its file")
        self.z_step = create_line_edit("", "The distance between planes, such as 2 or 300 nm")
        self.pixel_size.textEdited.connect(partial(self._set_read_option, "pixel_size"))
        self.z_step.textEdited.connect(partial(self._set_read_option, "z_step"))

        self._form = QFormLayout(self)
        self._form.setContentsMargins(0, 0, 0, 0)
        self._form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self._form.addRow("Image", create_row(self.image, self.open, stretch=0))
        rows = {"Axes": self.axes, "Channel": self.channel, "Z": self.z, "Pixel size": self.pixel_size}
        for title, widget in (rows | {"Z step": self.z_step}).items():
            self._form.addRow(title, widget)
        session.images_changed.connect(self.refresh)

    def open_files(self, paths: list[Path]) -> None:
        def add_layers(result: tuple[list[LayerData], list[str]]) -> str:
            opened, notes = result
            for data in opened:
                self.session.viewer.add_layer(Layer.create(*data))
            self._select_image(self.session.require_image())
            self.session.viewer.reset_view()
            return "\n".join(notes)

        options = Options(pattern=self.session.pattern, track=self.session.analysis_options.get("track", False))
        self.session.tasks.start("Opening", lambda _: read_grouped_layers(paths, options), add_layers)

    def refresh(self) -> None:
        image, images = self.session.image, layers.get_image_layers(self.session.viewer)
        self.image.set_items({layer: layer.name for layer in images}, image)
        for layer in images:
            for event in (layer.events.name, layer.events.scale, layer.events.units):
                self.session.connect_event(event, self.refresh)
        visibility: dict[QWidget, bool] = {}
        if image is not None:
            with self.session.tasks.report_errors():
                visibility = self._populate_rows(image)
        for widget in (self.axes, self.channel, self.z, self.pixel_size, self.z_step):
            widget.setVisible(visibility.get(widget, False))
            self._form.labelForField(widget).setVisible(visibility.get(widget, False))
        self.session.options_changed.emit()

    def _populate_rows(self, image: Image) -> dict[QWidget, bool]:
        read_options = self.session.get_read_options(image)
        channels, calibration = (
            read_options.get_channel_labels(image),
            get_calibration(image, read_options.axes or "Q" * (image.ndim - 2) + "YX"),
        )
        descriptions = {
            axes: ", ".join(_AXIS_NAMES.get(letter, letter) for letter in axes) for axes in read_options.axes_choices
        }
        self.axes.set_items({axes: text or "Choose…" for axes, text in descriptions.items()}, read_options.axes)
        self.channel.set_items(channels, read_options.channel)
        self.z.set_items(Z_MODE_LABELS, read_options.z)
        for widget, text, stored in (
            (self.pixel_size, read_options.pixel_size, calibration.pixel_size),
            (self.z_step, read_options.z_step, calibration.z),
        ):
            widget.setPlaceholderText(f"{stored:.4g} µm" if stored else "unknown")
            if widget.text() != text:
                widget.setText(text)
        is_stack = read_options.get_axis_length("Z") > 1
        return {
            self.axes: image.ndim > 2,
            self.channel: bool(channels),
            self.z: is_stack,
            self.pixel_size: True,
            self.z_step: is_stack and read_options.z == "3d",
        }

    def _ask_and_open(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in sorted(io.IMAGE_SUFFIXES))
        if paths := dialogs.ask_open_paths(self, "Open images", f"Images ({patterns})"):
            self.open_files(paths)

    def _set_read_option(self, name: str, value: object) -> None:
        setattr(self.session.get_read_options(self.session.require_image()), name, value)
        self.refresh()

    def _select_image(self, image: Image) -> None:
        self.session.viewer.layers.selection.active = image
        layers.bring_to_front(self.session.viewer, image)
        with self.session.tasks.report_errors():
            self.session.show_selected_channel(image)

    def _select_axes(self, axes: str) -> None:
        image = self.session.require_image()
        self.session.get_read_options(image).set_axes(image, axes)
        self.session.tasks.message_posted.emit("", "info")
        self.refresh()
        self.session.show_selected_channel(image)

    def _select_channel(self, channel: str | None) -> None:
        self._set_read_option("channel", channel)
        self._set_read_option("channel_guessed", False)
        self.session.show_selected_channel(self.session.require_image())
