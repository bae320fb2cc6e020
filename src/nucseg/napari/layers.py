"""The layers that nucseg adds to a viewer, and the image that each belongs to."""

from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels, Layer, Tracks
from napari.utils.colormaps import CyclicLabelColormap
from vispy.gloo.context import get_current_canvas

from nucseg.analysis import Table
from nucseg.io.classes import get_class_color, get_class_names
from nucseg.napari.result import Result

# Module state, because the layers outlive the panel.
_parent_images: WeakKeyDictionary[Layer, ref[Image]] = WeakKeyDictionary()
_results: WeakKeyDictionary[Labels, Result] = WeakKeyDictionary()
_original_colormaps: WeakKeyDictionary[Labels, Any] = WeakKeyDictionary()

_EDITING_OVERLAYS = ("polygon", "brush_stroke")
_MAX_COLOURS = 2**15


def get_parent_image(layer: Layer | None) -> Image | None:
    return _parent_images[layer]() if layer is not None and layer in _parent_images else None


def get_result(layer: Layer | None) -> Result | None:
    return None if layer is None else _results.get(layer)


def get_image_layers(viewer: Viewer) -> list[Image]:
    return [layer for layer in viewer.layers if isinstance(layer, Image)]


def get_child_layers(viewer: Viewer, image: Image | None, layer_type: type[Layer]) -> list[Any]:
    return [
        layer
        for layer in viewer.layers
        if isinstance(layer, layer_type) and image is not None and get_parent_image(layer) is image
    ]


def set_parent_image(layer: Layer, image: Image) -> None:
    _parent_images[layer] = ref(image)


def get_current_point(viewer: Viewer, layer: Layer) -> np.ndarray:
    """The position of the sliders, in the layer's data coordinates."""
    point = layer.world_to_data(viewer.dims.point[-layer.ndim :])
    return np.clip(point, 0, layer.extent.data[1])


def move_view_to(viewer: Viewer, layer: Layer, point: np.ndarray) -> None:
    """Move the sliders and the camera's centre to a point in the layer's data coordinates."""
    world, dims = layer.data_to_world(point), viewer.dims
    dims.set_point(range(dims.ndim - layer.ndim, dims.ndim), world)
    viewer.scene.camera.center = tuple(world[axis - dims.ndim] for axis in dims.displayed[-layer.ndim :])


def show_channel(viewer: Viewer, image: Image, axes: str, channel: int | None) -> None:
    """Put the image's z, y and x axes last, where napari displays them, and its slider on `channel`."""
    dims, offset = viewer.dims, viewer.dims.ndim - image.ndim
    spatial = [offset + axes.index(letter) for letter in "ZYX" if letter in axes]
    if set(dims.order[-len(spatial) :]) != set(spatial):
        dims.order = (*(axis for axis in range(dims.ndim) if axis not in spatial), *spatial)
    if channel is None:
        return
    axis, point = axes.index("C"), get_current_point(viewer, image)
    if round(point[axis]) != channel:
        point[axis] = channel
        dims.set_point(offset + axis, image.data_to_world(point)[axis])
        image.reset_contrast_limits()


def bring_to_front(viewer: Viewer, image: Image) -> None:
    """Show `image`, and hide what covers it or belongs to another."""
    above = False
    for layer in viewer.layers:
        covers = above and isinstance(layer, Image) and layer.blending not in ("additive", "minimum", "multiplicative")
        above |= layer is image
        if layer.visible and (covers or get_parent_image(layer) not in (None, image)):
            layer.visible = False
    for layer in (image, *get_child_layers(viewer, image, Labels)[-1:]):
        if not layer.visible:
            layer.visible = True


def show_result(viewer: Viewer, image: Image, result: Result) -> tuple[Labels, Labels | None]:
    """Show `result` in the image's Labels layer. An edited layer is preserved, and returned after the new one."""
    existing = get_child_layers(viewer, image, Labels)
    layer, edited_layer = (existing[-1] if existing else None), None
    if layer is not None and _is_edited(layer):
        layer.name, layer.visible = f"{image.name} nuclei, edited", False
        layer, edited_layer = None, layer
    elif layer is not None and layer.ndim != result.labels.ndim:
        viewer.layers.remove(layer)
        layer = None

    if layer is None:
        layer = Labels(result.labels, name=f"{image.name} nuclei", opacity=0.45, **result.source_layer.transform)
        set_parent_image(layer, image)
        _results[layer] = result
        _defer_editing_overlays(layer)
        viewer.add_layer(layer)
        return layer, edited_layer
    replace_result(layer, result)
    for name, value in result.source_layer.transform.items():
        if not np.array_equal(layer.affine.affine_matrix if name == "affine" else getattr(layer, name), value):
            setattr(layer, name, value)
    return layer, edited_layer


def replace_result(layer: Labels, result: Result) -> None:
    _results[layer] = result
    layer.data = result.labels


def colour_labels(layer: Labels, table: Table) -> None:
    """Colour the labels by their classes in `table`, or else by track. Otherwise restore the colormap."""
    class_names = get_class_names(table)
    max_id = int(table["id"].max(initial=0))
    if not (class_names or "track_id" in table) or not 0 < max_id < _MAX_COLOURS:
        if layer in _original_colormaps:
            layer.colormap = _original_colormaps.pop(layer)
        return
    original = _original_colormaps.setdefault(layer, layer.colormap)
    colours = np.ones((max_id + 2, 4))  # the next id, which the user may draw, is white
    colours[0] = 0
    if class_names:
        palette = {name: get_class_color(name, table) for name in set(class_names.values())}
        colours[list(class_names), :3] = np.divide([palette[name] for name in class_names.values()], 255)
    else:
        colours[table["id"]] = original.map(table["track_id"])
    layer.colormap = CyclicLabelColormap(colors=colours)


def show_tracks(viewer: Viewer, image: Image, result: Result) -> None:
    """Add, update or remove the image's Tracks layer. napari requires time to be the first axis."""
    lineage, axes = result.measurements.lineage, result.source_layer.label_axes
    existing = get_child_layers(viewer, image, Tracks)
    is_shown = lineage is not None and result.measurements.count > 0 and axes[0] == "T"
    if existing and not (is_shown and existing[-1].ndim == len(axes)):
        viewer.layers.remove(existing.pop())
    if lineage is None or not is_shown:
        return
    track_ids, *coordinates = lineage.get_points().T
    by_axis = dict(zip("TZYX" if len(coordinates) == 4 else "TYX", coordinates, strict=True))
    points = np.column_stack([track_ids, *(by_axis.get(axis, np.zeros_like(track_ids)) for axis in axes)])
    graph = {child: [parent] for child, parent in lineage.parents.items()}
    if existing:
        existing[-1].data, existing[-1].graph = points, graph
        return
    selected = viewer.layers.selection.active
    layer = Tracks(points, graph=graph, name=f"{image.name} tracks", **result.source_layer.transform)
    set_parent_image(layer, image)
    viewer.add_layer(layer)
    viewer.layers.selection.active = selected


def activate_gl_context() -> None:
    """Call before a layer is removed. napari deletes its buffers in whichever OpenGL context is current, and for a
    Points layer in the wrong one, Mesa can crash at the next draw.
    """
    if (canvas := get_current_canvas()) is not None:
        canvas.set_current()


def _defer_editing_overlays(layer: Labels) -> None:
    """Hide the polygon and brush overlays until a tool is chosen: their visuals are a third of a new layer's cost."""
    overlays = [overlay for name, overlay in getattr(layer, "_overlays", {}).items() if name in _EDITING_OVERLAYS]

    def show_overlays() -> None:
        for overlay in overlays:
            overlay.visible = True

    for overlay in overlays:
        overlay.visible = False
    layer.events.mode.connect(show_overlays)


def _is_edited(layer: Labels) -> bool:
    result = _results[layer]
    if layer.data.shape != result.labels.shape:
        return True
    result.apply_edits(layer.data)
    return result.edited
