"""Previews of a model's template, shape modes and examples, with an outline that can be redrawn."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QPointF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QPixmap, QPolygonF
from qtpy.QtWidgets import QGridLayout, QLabel, QListView, QListWidget, QListWidgetItem, QWidget

from nucseg.napari.widgets.controls import create_text_label

if TYPE_CHECKING:
    from nucseg import Model

_MEAN_SIDE, _CROP_SIDE, _MAX_MODES = 136, 36, 4


def _to_pixmap(pixels: np.ndarray, width: int) -> QPixmap:
    """From grey or RGB values of 0 to 1."""
    levels = np.atleast_3d((np.nan_to_num(pixels).clip(0, 1) * 255 + 0.5).astype(np.uint8))
    rgb = np.broadcast_to(levels, (*levels.shape[:2], 3)).tobytes()
    image = QImage(rgb, levels.shape[1], levels.shape[0], 3 * levels.shape[1], QImage.Format.Format_RGB888)
    return QPixmap.fromImage(image.copy()).scaledToWidth(width, Qt.TransformationMode.SmoothTransformation)


class OutlinedImage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setFixedSize(_MEAN_SIDE, _MEAN_SIDE)
        self._pixmap, self._zoom = QPixmap(), 1.0
        self._outlines: list[QPolygonF] = []
        self._stroke: list[QPointF] = []

    def show_image(self, pixels: np.ndarray, rings: Iterable[Iterable[np.ndarray]]) -> None:
        """`pixels` are from 0 to 1. The vertices of `rings` are (x, y), with the image's corner at 0."""
        self._zoom = _MEAN_SIDE / max(pixels.shape[:2])
        self._pixmap = _to_pixmap(pixels, round(self._zoom * pixels.shape[1]))
        self._outlines = [QPolygonF([QPointF(x, y) * self._zoom for x, y in ring]) for ring in rings]
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        painter = QPainter(self)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.drawPixmap(0, 0, self._pixmap)
        painter.setPen(QPen(QColor("#00e0ff" if self._stroke else "#ffe100"), 1.5))
        for line in [QPolygonF(self._stroke)] if self._stroke else self._outlines:
            painter.drawPolyline(line)
        painter.end()


class OutlineCanvas(OutlinedImage):
    """The mean template. Dragging around it emits `drawn` with (row, column) points on the template's grid."""

    drawn = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setToolTip("Drag roughly around the nucleus to redraw its outline")

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._stroke = [event.position()]

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._stroke:
            self._stroke.append(event.position())
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        stroke, self._stroke = self._stroke, []
        self.update()
        if len(stroke) > 2:
            self.drawn.emit(np.array([(point.y(), point.x()) for point in stroke]) / self._zoom - 0.5)


class ModelView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.outline, self.modes, self.crops = OutlineCanvas(), QLabel(), QListWidget()
        self.modes.setToolTip("One shape mode in each row, from -2 to +2 standard deviations")
        self.crops.setViewMode(QListView.ViewMode.IconMode)
        self.crops.setMovement(QListView.Movement.Static)
        self.crops.setResizeMode(QListView.ResizeMode.Adjust)
        self.crops.setIconSize(QSize(_CROP_SIDE, _CROP_SIDE))
        self.crops.setGridSize(QSize(_CROP_SIDE + 3, _CROP_SIDE + 3))
        self.crops.setFixedHeight(3 * (_CROP_SIDE + 3) + 6)
        self.crops.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # so that Delete goes to the box, not to the layer list
        self.crops.setStyleSheet("QListWidget::item { margin: 0; padding: 0; border: 0 }")

        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(QLabel("Mean: drag to redraw"), 0, 0)
        grid.addWidget(QLabel("Shape modes"), 0, 1)
        grid.addWidget(self.outline, 1, 0)
        grid.addWidget(self.modes, 1, 1, Qt.AlignmentFlag.AlignTop)
        grid.addWidget(create_text_label("Examples: click one to find it in the image"), 2, 0, 1, 2)
        grid.addWidget(self.crops, 3, 0, 1, 2)
        grid.setColumnStretch(1, 1)

    def show_model(self, model: Model) -> None:
        from skimage.measure import find_contours

        previews = model.pictures()
        self.outline.show_image(
            previews.mean, (ring[:, ::-1] + 0.5 for ring in find_contours(np.array(model.depth), 0))
        )
        self.modes.setText("None: the examples\nare all of one shape")
        if len(previews.modes):
            montage = np.concatenate([np.concatenate(mode, axis=1) for mode in previews.modes[:_MAX_MODES]])
            self.modes.setPixmap(_to_pixmap(montage, _MEAN_SIDE * previews.modes.shape[1] // _MAX_MODES))
        self.crops.clear()
        for crop in previews.crops:
            item = QListWidgetItem(QIcon(_to_pixmap(crop, _CROP_SIDE)), "", self.crops)
            item.setSizeHint(QSize(_CROP_SIDE + 2, _CROP_SIDE + 2))
