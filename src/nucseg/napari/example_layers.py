"""The Shapes layer (boxes and outlines) and the Points layer that hold an image's training examples."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image, Layer, Points, Shapes

from nucseg.core.shapes import NEGATIVE_CLASS, Shape
from nucseg.io.classes import get_class_color
from nucseg.io.shapes import classify_polygon
from nucseg.napari import layers
from nucseg.napari.examples import FrameExamples
from nucseg.napari.source_layer import SourceLayer, get_transform

type ExampleLayer = Shapes | Points

_COLUMNS_KEY = "nucseg_columns"
_HALF_PIXEL = 0.5  # napari has the first pixel's centre at 0, and a Shape has it at 0.5
_GREY_IMAGE_COLOUR, _RGB_IMAGE_COLOUR, _IGNORE_COLOUR = "#ffe100", "#00b818", "#ff3030"
_EDGE_SCREEN_WIDTH, _POINT_SCREEN_WIDTH = 1.6, 8  # pixels; thinner edges are not rendered


def get_example_layers(viewer: Viewer, image: Image) -> list[ExampleLayer]:
    return layers.get_child_layers(viewer, image, Shapes) + layers.get_child_layers(viewer, image, Points)


def get_or_add_layer(viewer: Viewer, image: Image, layer_type: type[ExampleLayer]) -> Any:
    if existing := layers.get_child_layers(viewer, image, layer_type):
        return existing[-1]
    keywords = {"ndim": image.ndim, "opacity": 1.0, **get_transform(image, image.ndim)}
    if layer_type is Shapes:
        edge_width = max(1.0, _EDGE_SCREEN_WIDTH / (viewer.scene.camera.zoom * abs(image.scale[-1])))
        layer = Shapes(name=f"{image.name} boxes", face_color="transparent", edge_width=edge_width, **keywords)
    else:
        size_limits = (_POINT_SCREEN_WIDTH, _POINT_SCREEN_WIDTH)
        layer = Points(name=f"{image.name} points", border_width=0, canvas_size_limits=size_limits, **keywords)
    layers.set_parent_image(layer, image)
    set_current_class(layer, "")
    return viewer.add_layer(layer)


def set_current_class(layer: ExampleLayer, class_name: str) -> None:
    """Set the class and the style of the examples that are added next."""
    layer.selected_data = set()  # these would be restyled
    if "class" not in layer.features:
        layer.features = layer.features.assign(**{"class": np.full(len(layer.data), "", object)})
    layer.feature_defaults = layer.feature_defaults.assign(**{"class": class_name})
    if isinstance(layer, Shapes):
        layer.current_edge_color = _get_colour(layer, class_name)
    else:
        # napari draws a point that is clamped to a screen size mostly in its border's colour.
        layer.current_face_color = layer.current_border_color = _get_colour(layer, class_name)
        layer.current_symbol = "x" if NEGATIVE_CLASS.fullmatch(class_name) else "disc"


def apply_class_colours(layer: ExampleLayer, columns: Iterable[str]) -> None:
    """Use the colours of a result whose table has `columns`, which determine the hue of each class."""
    layer.metadata[_COLUMNS_KEY] = list(columns)
    names = list(map(_to_class_name, layer.features.get("class", ())))
    if any(names):
        palette = {name: _get_colour(layer, name) for name in set(names)}
        for attribute in ("edge_color",) if isinstance(layer, Shapes) else ("face_color", "border_color"):
            setattr(layer, attribute, list(map(palette.get, names)))


def get_current_class(layer: ExampleLayer) -> str:
    return _to_class_name(layer.feature_defaults.get("class", [""])[0])


def read_examples(viewer: Viewer, layer: ExampleLayer, source_layer: SourceLayer) -> list[tuple[int, Shape]]:
    """The frame index and the Shape of each item of `layer`. The sliders supply the axes that it lacks."""
    image = layers.get_parent_image(layer)
    assert image is not None
    to_image = _get_mapping(viewer, layer, image)
    types = layer.shape_type if isinstance(layer, Shapes) else ["point"] * len(layer.data)
    examples = []
    for data, shape_type, value in zip(layer.data, types, layer.features.get("class", [""] * len(types)), strict=True):
        points = to_image(np.atleast_2d(data))
        # napari keeps vertices in single precision.
        ring = np.round(source_layer.to_plane_coordinates(points)[:, ::-1] + _HALF_PIXEL, 3)
        shape = Shape("point" if shape_type == "point" else "outline", [ring])
        if shape.is_area and (shape_type != "polygon" or classify_polygon([ring]) == "box"):
            shape = Shape.from_box(*np.round(shape.box, 3))
        position = source_layer.get_position_at(points[0])
        plane = position["Z"] if source_layer.frames[0].is_volume else None
        shape = replace(shape, class_name=_to_class_name(value), plane=plane)
        examples.append((source_layer.find_frame(position), shape))
    return examples


def add_examples(viewer: Viewer, image: Image, examples: list[FrameExamples]) -> None:
    groups: dict[tuple[str, str], list[np.ndarray]] = {}
    current_point = layers.get_current_point(viewer, image)
    for item in examples:
        for shape in item.shapes:
            ring = max(shape.rings, key=lambda ring: np.ptp(ring, axis=0).prod())[:, ::-1] - _HALF_PIXEL
            vertices = item.source_layer.to_data_coordinates(item.frame, ring, current_point, shape.plane)
            groups.setdefault((shape.kind, shape.class_name), []).append(vertices)
    for (kind, class_name), group in groups.items():
        layer = get_or_add_layer(viewer, image, Points if kind == "point" else Shapes)
        data = list(map(_get_mapping(viewer, image, layer), group))
        previous_class = get_current_class(layer)
        set_current_class(layer, class_name)
        if kind == "point":
            layer.add(np.concatenate(data))
        else:
            layer.add(data, shape_type="rectangle" if kind == "box" else "polygon")
        set_current_class(layer, previous_class)


def _get_colour(layer: ExampleLayer, class_name: str) -> str:
    if NEGATIVE_CLASS.fullmatch(class_name):
        return _IGNORE_COLOUR
    if class_name:
        return "#" + bytes(get_class_color(class_name, layer.metadata.get(_COLUMNS_KEY))).hex()
    return _RGB_IMAGE_COLOUR if getattr(layers.get_parent_image(layer), "rgb", False) else _GREY_IMAGE_COLOUR


def _get_mapping(viewer: Viewer, source: Layer, target: Layer) -> Callable[[np.ndarray], np.ndarray]:
    """The affine map of (n, ndim) points between the data coordinates of two layers."""
    basis = np.vstack([np.zeros(source.ndim), np.eye(source.ndim)])
    world, common_ndim = np.tile(viewer.dims.point[-target.ndim :], (len(basis), 1)), min(source.ndim, target.ndim)
    world[:, -common_ndim:] = np.array([source.data_to_world(point) for point in basis])[:, -common_ndim:]
    origin, *axes = (np.asarray(target.world_to_data(point)) for point in world)
    matrix = np.array(axes) - origin
    return lambda points: points @ matrix + origin


def _to_class_name(value: object) -> str:
    return value.strip() if isinstance(value, str) else ""
