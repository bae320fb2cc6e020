"""Choose the method, and segment."""

from qtpy.QtWidgets import QFormLayout, QWidget

from nucseg.napari.session import Session
from nucseg.napari.widgets.controls import ValueComboBox, create_button, create_line_edit, create_text_label

METHODS = {"auto": "Automatic", "convex": "Convex contours", "model": "Trained model"}
_POLARITIES = {None: "Estimate", "bright": "Bright nuclei", "dark": "Dark nuclei"}


class SegmentTab(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self.segment = create_button("Segment", "Find the nuclei of the image", session.tasks, session.segment)
        self.segment.setStyleSheet("font-weight: bold; padding: 8px")
        self.method = ValueComboBox("The segmentation method", lambda method: session.set_options(method=method))
        self.diameter = create_line_edit("estimate", "The typical nucleus diameter: 24 for pixels, or 12um")
        self.diameter.textChanged.connect(lambda text: session.set_options(diameter=text))
        self.polarity = ValueComboBox(
            "Whether nuclei are brighter or darker than the background",
            lambda polarity: session.set_options(polarity=polarity),
        )
        self._hint = create_text_label("Open an image, or try File > Open Sample > nucseg.")

        form = QFormLayout(self)
        form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        form.addRow(self.segment)
        form.addRow("Method", self.method)
        form.addRow("Diameter", self.diameter)
        form.addRow("Polarity", self.polarity)
        form.addRow(self._hint)
        session.options_changed.connect(self.refresh)

    def refresh(self) -> None:
        self.method.set_items(METHODS, self.session.method)
        self.polarity.set_items(_POLARITIES, self.session.polarity)
        self._hint.setVisible(self.session.image is None)
