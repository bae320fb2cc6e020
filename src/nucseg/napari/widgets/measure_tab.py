"""Choose the optional analyses: ring, spots, micronuclei, classes and tracking."""

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QCheckBox, QComboBox, QCompleter, QFormLayout, QWidget

from nucseg.core.errors import NucsegError
from nucseg.napari.session import Session
from nucseg.napari.widgets.controls import create_button, create_line_edit, create_text_label

_SEPARATOR = ";"


class MeasureTab(QWidget):
    """The channel fields are editable, because a batch may have channels that the open image lacks."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.measure = create_button("Measure", "Measure the labels, with your edits", session.tasks, session.measure)
        self.measure.setStyleSheet("font-weight: bold; padding: 8px")
        self.ring = create_line_edit("none", "The width of a cytoplasmic ring: 4 for pixels, or 2um")
        self.spots = _create_channel_field("The channel in which to count foci. Separate several with semicolons")
        self.positive = _create_channel_field(
            "CHANNEL for an automatic threshold, CHANNEL:THRESHOLD, or dab. Separate several with semicolons"
        )
        self.micronuclei, self.track = QCheckBox("Micronuclei"), QCheckBox("Track")
        self.micronuclei.setToolTip("Count micronuclei with their nucleus, and not as nuclei")
        self.track.setToolTip("Link the nuclei of a time series, with gaps and divisions")

        form = QFormLayout(self)
        form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        form.addRow(self.measure)
        form.addRow("Ring", self.ring)
        form.addRow("Spots", self.spots)
        form.addRow("Positive", self.positive)
        form.addRow(self.micronuclei)
        form.addRow(self.track)
        form.addRow(create_text_label("Segment and Batch use these options too."))
        for signal in (
            self.ring.textChanged,
            self.spots.currentTextChanged,
            self.positive.currentTextChanged,
            self.micronuclei.toggled,
            self.track.toggled,
        ):
            signal.connect(self._store_options)
        session.images_changed.connect(self._list_channels)

    def _store_options(self) -> None:
        self.session.set_options(
            analysis_options={
                "ring": self.ring.text().strip() or None,
                "spots": _split_items(self.spots.currentText()),
                "positive": _split_items(self.positive.currentText()),
                "micronuclei": self.micronuclei.isChecked(),
                "track": self.track.isChecked(),
            }
        )

    def _list_channels(self) -> None:
        image = self.session.image
        try:
            labels = {} if image is None else self.session.get_read_options(image).get_channel_labels(image)
        except NucsegError:  # the image form shows it
            labels = {}
        channels = [channel for channel in labels if channel] or ["1"]
        for field, items in ((self.spots, channels), (self.positive, ["dab"] * (None in labels) + channels)):
            with QSignalBlocker(field):
                text = field.currentText()
                field.clear()
                field.addItems(["", *items])
                field.setEditText(text)


def _create_channel_field(tooltip: str) -> QComboBox:
    field = QComboBox(editable=True, insertPolicy=QComboBox.InsertPolicy.NoInsert)
    field.setLineEdit(create_line_edit("none", tooltip))
    field.setCompleter(QCompleter(field))  # an empty one: the default would complete "1" to "10"
    return field


def _split_items(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(_SEPARATOR))))
