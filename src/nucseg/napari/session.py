"""The state that the panel's widgets share: the image, the options, the model and the displayed result."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels, Points, Shapes
from napari.utils.events import EventEmitter
from qtpy.QtCore import QObject, QSignalBlocker, Signal

from nucseg import io
from nucseg.batch import Options
from nucseg.core.errors import NucsegError
from nucseg.core.settings import Polarity
from nucseg.napari import layers
from nucseg.napari.read_options import ReadOptions
from nucseg.napari.result import Result
from nucseg.napari.source_layer import SourceLayer
from nucseg.napari.tasks import TaskRunner

if TYPE_CHECKING:
    from nucseg import Model


class Session(QObject):
    """Follows the selected layer. Selecting an image's examples or labels selects that image.

    Attributes
    ----------
    method : {"auto", "convex", "model"}
    diameter : str
        As typed; empty to estimate it.
    analysis_options : dict
        The keywords of `Options` that the Measure tab sets.
    pattern : str or None
        How file names group into images, in a batch and when files are opened.
    model_path : Path or None
        Where the model was last loaded from or saved to.
    """

    images_changed = Signal()
    result_changed = Signal()
    segmented = Signal(object)  # with the image
    model_changed = Signal()
    options_changed = Signal()

    def __init__(self, viewer: Viewer, parent: QObject) -> None:
        super().__init__(parent)
        self.viewer, self.tasks = viewer, TaskRunner(self)
        self.image: Image | None = None
        self.labels: Labels | None = None
        self.method, self.diameter = "auto", ""
        self.polarity: Polarity | None = None
        self.analysis_options: dict[str, Any] = {}
        self.pattern: str | None = None
        self.model: Model | None = None
        self.model_path: Path | None = None
        self._read_options: WeakKeyDictionary[Image, ReadOptions] = WeakKeyDictionary()
        self._thresholds: dict[str, float | None] = {}
        self._connections: WeakKeyDictionary[EventEmitter, set[Callable[..., None]]] = WeakKeyDictionary()
        for event in (
            viewer.layers.events.inserted,
            viewer.layers.events.removed,
            viewer.layers.selection.events.active,
        ):
            self.connect_event(event, self.sync_with_selection)
        viewer.layers.events.removing.connect(layers.activate_gl_context)  # the layers outlive the session

    def connect_event(self, event: EventEmitter, callback: Callable[..., None]) -> None:
        """Connect a method to one of napari's events, once, until the session is closed."""
        event.connect(callback)
        self._connections.setdefault(event, set()).add(callback)

    def close(self) -> None:
        """Disconnect from the viewer, which outlives the panel."""
        for event, callbacks in list(self._connections.items()):
            for callback in callbacks:
                event.disconnect(callback)
        self._connections.clear()
        self.image = self.labels = None
        self.tasks.cancel()

    def sync_with_selection(self) -> None:
        active, images = self.viewer.layers.selection.active, layers.get_image_layers(self.viewer)
        candidates = (active, layers.get_parent_image(active), self.image, *images[-1:])
        self.image = next((layer for layer in candidates if layer in images), None)
        label_layers = layers.get_child_layers(self.viewer, self.image, Labels)
        self.labels = active if layers.get_result(active) else self.labels if self.labels in label_layers else None
        if self.labels is None and label_layers:
            self.labels = label_layers[-1]
        self.images_changed.emit()
        self.result_changed.emit()

    def require_image(self) -> Image:
        if self.image is None:
            raise NucsegError("open an image first")
        return self.image

    def get_read_options(self, image: Image) -> ReadOptions:
        if image not in self._read_options or not self._read_options[image].matches_shape(image):
            self._read_options[image] = ReadOptions.from_layer(image)
        return self._read_options[image]

    def get_selection(self, image: Image) -> io.Selection:
        return self.get_read_options(image).get_selection()

    def create_source_layer(self, image: Image) -> SourceLayer:
        return SourceLayer(image, self.get_selection(image))

    def show_selected_channel(self, image: Image) -> None:
        """Show the channel that will be segmented."""
        read_options = self.get_read_options(image)
        if read_options.axes:
            channel = read_options.get_channel_index(image) if read_options.get_axis_length("C") > 1 else None
            layers.show_channel(self.viewer, image, read_options.axes, channel)

    @property
    def outdated(self) -> bool:
        """Whether the displayed labels were computed with other options than the current ones."""
        result = self.result
        if result is None or self.image is None or layers.get_parent_image(self.labels) is not self.image:
            return False
        try:
            options = self.get_options(threshold=result.options.threshold)
            current = (
                options,
                self.get_selection(self.image),
                _get_threshold_key(options.method, self.get_active_model()),
            )
        except NucsegError:
            return True
        return current != (
            result.options,
            result.source_layer.selection,
            _get_threshold_key(result.options.method, result.model),
        )

    @property
    def result(self) -> Result | None:
        return layers.get_result(self.labels)

    def set_options(self, **values: Any) -> None:
        """Set `method`, `diameter`, `polarity`, `pattern` or `analysis_options`."""
        for name, value in values.items():
            setattr(self, name, value)
        self.options_changed.emit()

    def set_model(self, model: Model | None, path: Path | None = None) -> None:
        self.model, self.model_path = model, path
        self._thresholds.pop(_get_threshold_key("model", model), None)
        self.model_changed.emit()
        self.set_options(method="auto" if model is None else "model")

    def get_active_model(self) -> Model | None:
        if self.method == "model" and self.model is None:
            raise NucsegError("there is no model yet: train or load one in the Training tab")
        return self.model if self.method == "model" else None

    def get_threshold(self, method: str) -> float | None:
        """The slider value for `method`; None for its default. Each method and model has its own scale."""
        key, result = _get_threshold_key(method, self.model if method == "model" else None), self.result
        if result is not None and _get_threshold_key(result.options.method, result.model) == key:
            return result.threshold if result.model else result.user_threshold
        return self._thresholds.get(key)

    def get_options(self, **overrides: Any) -> Options:
        """The method's options. A model is passed beside them."""
        keywords: dict[str, Any] = {
            "method": "auto" if self.method == "model" else self.method,
            "diameter": self.diameter.strip() or None,
            "polarity": self.polarity,
            "threshold": self.get_threshold(self.method),
        }
        return Options(**keywords | self.analysis_options | overrides)

    def segment(self, **overrides: Any) -> None:
        image, model = self.require_image(), self.get_active_model()
        source_layer, options = self.create_source_layer(image), self.get_options(**overrides)
        self.tasks.start(
            f"Segmenting {image.name}",
            lambda progress: Result(source_layer, options, model, progress),
            lambda result: self._show_result(image, result),
        )

    def measure(self) -> None:
        """Measure the displayed labels, edits included, with the current options. Segment first if there are none."""
        layer, result = self.labels, self.result
        if layer is None or result is None:
            self.segment()
            return
        result.copy_labels_from(layer.data)
        snapshot = result.labels.copy()
        updated = result.copy_with_options(replace(result.options, **self.analysis_options))

        def show_measurements(_: None) -> None:
            if result.threshold != updated.threshold or not np.array_equal(layer.data, snapshot):
                raise NucsegError("the labels changed during the measurement: press Measure again")
            layers.replace_result(layer, updated)
            self.result_changed.emit()

        self.tasks.start("Measuring", lambda _: updated.apply_threshold(updated.user_threshold), show_measurements)

    def set_threshold(self, threshold: float | None) -> None:
        if self.labels is None or (result := self.result) is None:
            return
        result.copy_labels_from(self.labels.data)
        result.apply_threshold(threshold)
        self._thresholds[_get_threshold_key(result.options.method, result.model)] = threshold
        if self.labels.data is not result.labels:
            self.labels.data = result.labels
        elif self.labels.visible:
            self.labels.refresh(extent=False)
        if not self.labels.visible:
            self.labels.visible = True
        self.result_changed.emit()

    def _show_result(self, image: Image, result: Result) -> str:
        if image not in self.viewer.layers:
            return f"{image.name} was closed"
        with QSignalBlocker(self):  # each layer event would refresh every widget
            active = self.viewer.layers.selection.active
            self.labels, edited_layer = layers.show_result(self.viewer, image, result)
            layers.bring_to_front(self.viewer, image)
            is_tool = isinstance(active, Shapes | Points) and layers.get_parent_image(active) is image
            self.viewer.layers.selection.active = active if is_tool else self.labels
        self.sync_with_selection()
        self.show_selected_channel(image)
        self.segmented.emit(image)
        messages = [] if edited_layer is None else [f"Your edits are kept in the hidden layer “{edited_layer.name}”."]
        if self.get_read_options(image).channel_is_fallback:
            messages.append("No channel is named like a nuclear stain, so the first was used: check Channel.")
        return "\n".join(messages)


def _get_threshold_key(method: str, model: Model | None) -> str:
    return method if model is None else model.with_threshold(0).digest
