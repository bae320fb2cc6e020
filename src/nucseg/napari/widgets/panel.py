"""The dock widget."""

from napari.layers import Labels
from napari.viewer import Viewer
from qtpy.QtCore import QEvent, Qt
from qtpy.QtWidgets import QApplication, QFrame, QScrollArea, QSizePolicy, QTabWidget, QVBoxLayout, QWidget

from nucseg.analysis.measurement import measure
from nucseg.api import segment
from nucseg.napari.session import Session
from nucseg.napari.widgets.batch_tab import BatchTab
from nucseg.napari.widgets.image_form import ImageForm
from nucseg.napari.widgets.measure_tab import MeasureTab
from nucseg.napari.widgets.result_view import ResultView
from nucseg.napari.widgets.segment_tab import SegmentTab
from nucseg.napari.widgets.status_view import StatusView
from nucseg.napari.widgets.training_tab import TrainingTab
from nucseg.simulation import simulate

_WIDTH = 360


class Panel(QWidget):
    """The image above, a tab for each step, and the result and the messages below."""

    _initialized = False

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        # napari's proxy would wrap each layer afresh, and layers are told apart by identity here.
        viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        if not Panel._initialized:
            _preload_dependencies(viewer)
            Panel._initialized = True
        self.session = session = Session(viewer, self)
        self.image_form, self.result_view, self.status_view = (
            ImageForm(session),
            ResultView(session),
            StatusView(session.tasks),
        )
        self.segment_tab, self.training_tab, self.batch_tab = (
            SegmentTab(session),
            TrainingTab(session),
            BatchTab(session),
        )
        self.measure_tab = MeasureTab(session)
        self.tabs = QTabWidget()
        for title, tab in (
            ("Segment", self.segment_tab),
            ("Training", self.training_tab),
            ("Measure", self.measure_tab),
            ("Batch", self.batch_tab),
        ):
            self.tabs.addTab(_create_scroll_area(tab), title)

        layout = QVBoxLayout(self)
        layout.addWidget(self.image_form)
        layout.addWidget(self.tabs, 1)
        layout.addWidget(self.result_view)
        layout.addWidget(self.status_view)
        self.setMinimumWidth(_WIDTH)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        if application := QApplication.instance():
            application.aboutToQuit.connect(session.tasks.cancel)
        session.sync_with_selection()

    def changeEvent(self, event: QEvent) -> None:
        # This is the only event that a widget receives when its dock is closed.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.session.close()
        super().changeEvent(event)


def _preload_dependencies(viewer: Viewer) -> None:
    """Load napari's lazy dependencies for a Labels layer now, so that the first click does not wait for them."""
    image, _ = simulate((64, 64))
    labels = segment(image)
    layer = Labels(labels, features=measure(labels, image))
    if not viewer.layers:
        viewer.layers.remove(viewer.add_layer(layer))


def _create_scroll_area(widget: QWidget) -> QScrollArea:
    area = QScrollArea(widgetResizable=True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    area.setWidget(widget)
    return area
