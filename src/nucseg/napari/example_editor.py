"""Draw, propose, collect, load and restore the training examples on a viewer's images."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Image, Layer, Points, Shapes
from napari.utils.events import Event
from qtpy.QtCore import QObject, QTimer, Signal

from nucseg.api import detect
from nucseg.batch.framewise import get_detect_keywords
from nucseg.core.boxes import propose_boxes
from nucseg.core.errors import NucsegError
from nucseg.core.settings import DIAMETER_LIMITS
from nucseg.core.shapes import Shape
from nucseg.io import Selection
from nucseg.napari import example_layers, layers
from nucseg.napari.example_layers import ExampleLayer
from nucseg.napari.examples import ExampleFile, FrameExamples, get_stored_examples, group_by_frame
from nucseg.napari.layer_metadata import get_layer_metadata
from nucseg.napari.messages import format_count
from nucseg.napari.reader import LayerData, read_layers
from nucseg.napari.session import Session


class ExampleEditor(QObject):
    """`corrected` is emitted when the user has added, moved or deleted an example.

    Attributes
    ----------
    is_drawing : bool
        Whether a shape is being drawn or moved, and so is not yet complete.
    """

    corrected = Signal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.session, self.viewer = session, session.viewer
        self.is_drawing = self._is_updating = False
        # By image and selection: the frames for which the model may hold examples, each with an empty list.
        self._stored_frames: WeakKeyDictionary[Image, dict[Selection, dict[int, FrameExamples]]] = WeakKeyDictionary()
        session.images_changed.connect(self._connect_layers)
        session.segmented.connect(self._show_model_examples)

    def activate_tool(self, layer_type: type[ExampleLayer], mode: str, class_name: str | None = None) -> ExampleLayer:
        """Show and select the image's Shapes or Points layer, and set its `mode`."""
        image = self.session.require_image()
        self.restore_examples(image)
        layer = example_layers.get_or_add_layer(self.viewer, image, layer_type)
        layers.bring_to_front(self.viewer, image)
        self.session.show_selected_channel(image)
        self.viewer.dims.ndisplay = 2
        self.viewer.layers.selection.active = layer
        layer.visible, layer.mode = True, mode
        if class_name is not None:
            example_layers.set_current_class(layer, class_name)
        return layer

    def get_examples(self, image: Image) -> list[FrameExamples]:
        source_layer = self.session.create_source_layer(image)
        located = (
            example
            for layer in example_layers.get_example_layers(self.viewer, image)
            for example in example_layers.read_examples(self.viewer, layer, source_layer)
        )
        return group_by_frame(source_layer, located)

    def collect_examples(self) -> list[tuple[Image, FrameExamples]]:
        """The examples on every image, and an empty list for each frame whose examples have all been deleted.

        A user's Shapes layer is included if it is selected, or if there are no other examples.
        """
        image, active = self.session.require_image(), self.viewer.layers.selection.active
        drawn = [layer for layer in self.viewer.layers if isinstance(layer, Shapes | Points) and len(layer.data)]
        foreign = [layer for layer in drawn if isinstance(layer, Shapes) and layers.get_parent_image(layer) is None]
        if foreign and (active in foreign or not any(map(layers.get_parent_image, drawn))):
            layers.set_parent_image(active if active in foreign else foreign[-1], image)
            self._connect_layers()
        collected = []
        for parent in layers.get_image_layers(self.viewer):
            current = []
            if parent in map(layers.get_parent_image, drawn):
                self.restore_examples(parent)
                current = self.get_examples(parent)
                self._record_frames(parent, current)
            keys = {(item.source_layer.selection, item.frame_index) for item in current}
            emptied = [
                item
                for selection, frames in self._stored_frames.get(parent, {}).items()
                for item in frames.values()
                if (selection, item.frame_index) not in keys
            ]
            collected += [(parent, item) for item in current + emptied]
        return collected

    def add_examples(self, image: Image, examples: list[FrameExamples]) -> int:
        """Add the examples that are not there yet, and return their count."""
        existing = {item.frame_index: item.shapes for item in self.get_examples(image)}
        added = [_drop_duplicates(item, existing.get(item.frame_index, [])) for item in examples]
        with self._update_layers():
            example_layers.add_examples(self.viewer, image, added)
        return sum(len(item.shapes) for item in added)

    def add_painted_examples(self) -> None:
        """Turn the edits of the displayed Labels layer into examples."""
        layer, result = self.session.labels, self.session.result
        image = layers.get_parent_image(layer)
        if layer is None or result is None or image is None or layer.data.shape != result.labels.shape:
            return
        result.apply_edits(layer.data)
        if result.edited and result.source_layer.selection == self.session.get_selection(image):
            edits = ((index, shape) for index, frame in enumerate(result.frames) for shape in frame.trace_edits())
            self.add_examples(image, group_by_frame(result.source_layer, edits))

    def restore_examples(self, image: Image) -> None:
        """Put the examples that the model holds for `image` into its layers, once. Training reads them from there."""
        if self.session.get_selection(image) in self._stored_frames.get(image, {}):
            return
        model = self.session.model
        stored = [] if model is None else get_stored_examples(model, self.session.create_source_layer(image))
        self._record_frames(image, stored)
        if stored:
            self.add_examples(image, stored)

    def forget_stored_examples(self) -> None:
        """Call this when the model is replaced by an unrelated one."""
        self._stored_frames.clear()

    def propose_boxes(self, class_name: str) -> None:
        image = self.session.require_image()
        source_layer = self.session.create_source_layer(image)
        options = self.session.get_options(method="auto", threshold=None)
        position = source_layer.get_position_at(layers.get_current_point(self.viewer, image))
        frame_index = source_layer.find_frame(position)
        frame = source_layer.frames[frame_index]
        plane = position["Z"] if frame.is_volume else None

        def find_boxes(_: object) -> np.ndarray:
            pixels = frame.pixels[...] if plane is None else frame.pixels[plane]
            return propose_boxes(detect(pixels, **get_detect_keywords(frame, options) | {"spacing": None}))

        def add_boxes(boxes: np.ndarray) -> str:
            if not len(boxes):
                raise NucsegError("no whole nucleus was found to propose: draw boxes around a few")
            shapes = [replace(Shape.from_box(*box), class_name=class_name, plane=plane) for box in boxes]
            count = self.add_examples(image, [FrameExamples(source_layer, frame_index, shapes)])
            self.activate_tool(Shapes, "select")
            return f"Added {format_count(count, 'box', 'boxes')}. Click a wrong one and press Delete; then press Train"

        self.session.tasks.start("Proposing examples", find_boxes, add_boxes)

    def select_example(self, image: Image, item: FrameExamples, shape: Shape) -> None:
        """Select an example that was collected earlier, and move the view to it."""
        for layer in example_layers.get_example_layers(self.viewer, image):
            located = example_layers.read_examples(self.viewer, layer, item.source_layer)
            for index, (frame_index, other) in enumerate(located):
                if (frame_index, other.plane) == (item.frame_index, shape.plane) and np.allclose(other.box, shape.box):
                    self.viewer.layers.selection.active = layer
                    layers.bring_to_front(self.viewer, image)
                    layer.visible, layer.mode = True, "select"
                    layers.move_view_to(self.viewer, layer, np.atleast_2d(layer.data[index]).mean(0))
                    layer.selected_data = {index}
                    return
        raise NucsegError("that example has been moved or deleted: press Train again")

    def load_examples(self, path: Path) -> None:
        """Add a file's examples to the images that it names, and open those that are not open."""
        file = ExampleFile(path)
        image_layers = {name: self._find_image_layer(file, name) for name in file.sources}

        def add_results(opened: dict[str, LayerData]) -> str:
            for name, data in opened.items():
                image_layers[name] = self.viewer.add_layer(Layer.create(*data))
            count = 0
            for name, image in image_layers.items():
                source_layer = self.session.create_source_layer(image)
                displayed = source_layer.get_position_at(layers.get_current_point(self.viewer, image))
                count += self.add_examples(image, file.get_examples(name, source_layer, displayed))
            self.activate_tool(Shapes, "select")
            return f"Added {format_count(count, 'example')} on {format_count(len(image_layers), 'image')}"

        unopened = [name for name, image in image_layers.items() if image is None]
        self.session.tasks.start(
            "Loading", lambda _: {name: read_layers(file.resolve_path(name))[0] for name in unopened}, add_results
        )

    def _find_image_layer(self, file: ExampleFile, name: str) -> Image | None:
        """The open image that `name` refers to; None for a file that has to be opened."""
        if not name:
            return self.session.require_image()
        image_path = file.resolve_path(name)
        paths = {
            image: get_layer_metadata(image).path
            for image in [*filter(None, [self.session.image]), *layers.get_image_layers(self.viewer)]
        }
        matches = [image for image, path in paths.items() if path and path.resolve() == image_path]
        if matches or image_path.exists():
            return matches[0] if matches else None
        for image, path in paths.items():
            if image_path.name in (image.name, path and path.name):
                return image
        raise NucsegError(f"{file.path.name}: its examples are on {name}, which does not exist: open that image first")

    def _show_model_examples(self, image: Image) -> None:
        """Restore the examples, and give them the colours that their classes have in the result."""
        if self.session.model is not None and self.session.result is not None:
            self.restore_examples(image)
            for layer in example_layers.get_example_layers(self.viewer, image):
                example_layers.apply_class_colours(layer, self.session.result.frames[0].table)

    def _record_frames(self, image: Image, examples: list[FrameExamples]) -> None:
        frames = self._stored_frames.setdefault(image, {}).setdefault(self.session.get_selection(image), {})
        frames.update({item.frame_index: replace(item, shapes=[]) for item in examples})

    @contextmanager
    def _update_layers(self) -> Iterator[None]:
        """Changes in the block are not corrections, and layers that it adds do not take the selection."""
        selection, self._is_updating = set(self.viewer.layers.selection), True
        try:
            yield
        finally:
            self._is_updating, self.viewer.layers.selection = False, selection

    def _connect_layers(self) -> None:
        for layer in self.viewer.layers:
            if isinstance(layer, Shapes | Points) and layers.get_parent_image(layer) is not None:
                self.session.connect_event(layer.events.data, self._on_data)

    def _on_data(self, event: Event) -> None:
        if self._is_updating:
            return
        self.is_drawing = str(event.action).endswith("ing")  # "adding", "changing" or "removing"
        if str(event.action) == "added":  # napari still uses the item's index after this event
            QTimer.singleShot(0, self, partial(self._check_last_example, event.source))
        elif not self.is_drawing:
            self.corrected.emit()

    def _check_last_example(self, layer: ExampleLayer) -> None:
        """Delete it if it is a stray click. A point replaces the earlier ones on the same detected object."""
        image, result = layers.get_parent_image(layer), self.session.result
        if image is None or self.is_drawing or not len(layer.data):
            return
        with self.session.tasks.report_errors(), self._update_layers():
            source_layer = self.session.create_source_layer(image)
            *earlier, (frame_index, shape) = example_layers.read_examples(self.viewer, layer, source_layer)
            corner, size = np.split(shape.box, 2)
            overlap = np.minimum(corner + size, source_layer.frames[0].shape[:-3:-1]) - np.maximum(corner, 0)
            if overlap.min() < DIAMETER_LIMITS[0] * shape.is_area:
                layer.remove([len(earlier)])
                return
            if not shape.is_area and result is not None and result.source_layer.selection == source_layer.selection:
                find_candidate = result.frames[frame_index].find_candidate
                replaced = [
                    index
                    for index, (other_frame, other) in enumerate(earlier)
                    if (other_frame, other.plane) == (frame_index, shape.plane)
                    and find_candidate(other) == find_candidate(shape) != 0
                ]
                layer.remove(replaced)
            self.corrected.emit()


def _drop_duplicates(item: FrameExamples, existing: list[Shape]) -> FrameExamples:
    """Drop the shapes that exist, and each box that has about the same centre as an existing box or outline."""
    boxes = np.array([shape.box for shape in existing]).reshape(-1, 4)
    planes, centres = np.array([shape.plane for shape in existing]), boxes[:, :2] + boxes[:, 2:] / 2

    def is_duplicate(shape: Shape) -> bool:
        box = shape.box
        is_near = np.abs(boxes - box).max(1) < 0.5
        if shape.kind == "box":
            is_near |= (np.abs(box[:2] + box[2:] / 2 - centres) < boxes[:, 2:] / 4).all(1)
        return bool((is_near & (planes == shape.plane)).any())

    return replace(item, shapes=[shape for shape in item.shapes if not is_duplicate(shape)])
