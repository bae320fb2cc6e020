"""Read GeoJSON, with QuPath's object types, classes and planes, as shapes."""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nucseg.core.errors import NucsegWarning
from nucseg.core.shapes import Shape
from nucseg.io.scene import translate_read_errors
from nucseg.io.shapes import check_shape_count, classify_polygon
from nucseg.io.table_reader import read_text

# QuPath 0.2 has the Java class in "id", and 0.3 has snake case in "object_type".
_DETECTION_TYPES = ("detection", "cell", "PathDetectionObject", "PathCellObject")
_SKIPPED_TYPES = ("tile", "tmaCore", "tma_core", "root", "PathTileObject", "TMACoreObject", "PathRootObject")


def read_geojson_shapes(path: Path, for_training: bool) -> list[Shape]:
    """Read the objects of a GeoJSON file, except tiles and TMA cores.

    QuPath exports detections together with their parent annotations. Of such a file, training takes the detections,
    by their nucleus if they have one, and the annotations that mark no nucleus. Otherwise the annotations are taken.
    """
    text = read_text(path)
    check_shape_count(text.count('"geometry"') * for_training, path)
    detections: list[Shape] = []
    annotations: list[Shape] = []
    with translate_read_errors(path):
        document = json.loads(text)
        features = document if isinstance(document, list) else document.get("features", [document])
        for feature in features:
            properties = feature.get("properties") or {}
            features.extend(properties.get("childObjects") or [])
            object_type = properties.get("objectType") or properties.get("object_type") or feature.get("id")
            if object_type not in _SKIPPED_TYPES:
                shapes = _parse_feature(feature, properties, for_training)
                (detections if object_type in _DETECTION_TYPES else annotations).extend(shapes)
    if not for_training:
        return annotations or detections
    # QuPath's convention is that a class ending in "*", such as "Region*", does not mark objects.
    annotations = [shape for shape in annotations if not (shape.is_nucleus and shape.class_name.endswith("*"))]
    if detections and (count := sum(shape.is_nucleus for shape in annotations)):
        warnings.warn(f"{path.name}: its detections are used, not its {count} annotations", NucsegWarning, 2)
    return detections + [shape for shape in annotations if not (detections and shape.is_nucleus)]


def _parse_feature(feature: dict[str, Any], properties: dict[str, Any], prefer_nucleus: bool) -> Iterator[Shape]:
    geometry = feature.get("geometry", feature) or {"type": ""}
    plane = geometry.get("plane") or {}  # QuPath omits the default plane.
    classification = properties.get("classification") or properties.get("class") or ""
    if isinstance(classification, dict):
        classification = classification.get("name") or ": ".join(classification.get("names", ()))
    attributes = str(properties.get("name") or ""), str(classification), int(plane.get("z", 0)), int(plane.get("t", 0))
    parts = list(_flatten_geometry((prefer_nucleus and feature.get("nucleusGeometry")) or geometry))
    rings = [np.array(ring, float)[:, [0, 1]] for kind, polygon in parts if kind == "Polygon" for ring in polygon]
    points = [np.array([point], float)[:, [0, 1]] for kind, point in parts if kind == "Point"]
    if rings:
        yield Shape(classify_polygon(rings), rings, *attributes)
    else:
        yield from [Shape("point", [point], *attributes) for point in points] or [Shape("line", [])]


def _flatten_geometry(geometry: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the type and coordinates of each simple geometry."""
    if geometry["type"] == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _flatten_geometry(member)
    elif geometry["type"].startswith("Multi"):
        yield from ((geometry["type"].removeprefix("Multi"), part) for part in geometry["coordinates"])
    else:
        yield geometry["type"], geometry.get("coordinates")
