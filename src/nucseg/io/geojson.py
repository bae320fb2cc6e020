"""Write outlines as GeoJSON for QuPath."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nucseg.core.atomic import write_atomically
from nucseg.core.outlines import trace_outlines
from nucseg.io.classes import get_class_color, get_class_names
from nucseg.io.label_images import validate_labels
from nucseg.io.tables import format_number_rows
from nucseg_core import tracing

_FEATURE = (
    b'{"type":"Feature","geometry":{"type":"%b","coordinates":%b%b},'
    b'"properties":{"objectType":"detection","name":"%d"%b%b}}\n'
)


def write_geojson(
    path: str | os.PathLike[str],
    labels: ArrayLike,
    columns: Mapping[str, Any] | None = None,
    position: Mapping[str, int] | None = None,
) -> None:
    """Write each label as a QuPath detection named by its id; a volume gives one for each plane that it is in.

    Parameters
    ----------
    columns : mapping, optional
        A table with an "id" column. Its numeric columns become measurements, and "class" the classification.
    position : mapping, optional
        The "time" and "z" of the labels in their file, from 1, as in `Frame.position`.
    """
    write_geojson_pieces(path, [geojson_features(labels, columns=columns, position=position)])


def write_geojson_pieces(path: str | os.PathLike[str], pieces: Iterable[bytes]) -> None:
    """Concatenate results of `geojson_features` into one file, holding one at a time."""
    with write_atomically(path) as partial, partial.open("wb") as stream:
        stream.write(b'{"type":"FeatureCollection","features":[')
        separator = b"\n"
        for piece in filter(None, pieces):
            stream.write(separator)
            stream.write(piece.rstrip(b"\n").replace(b"\n", b",\n"))
            separator = b",\n"
        stream.write(b"\n]}\n")


def geojson_features(
    labels: ArrayLike,
    offset: tuple[int, int] = (0, 0),
    ids: ArrayLike | None = None,
    columns: Mapping[str, Any] | None = None,
    position: Mapping[str, int] | None = None,
) -> bytes:
    """Format one line of GeoJSON for each label.

    Parameters
    ----------
    offset : (y, x)
        The position of the labels' first pixel in the slide.
    ids : array of int, optional
        Label k is named ``ids[k - 1]``, and omitted if that is 0.
    columns, position : mapping, optional
        As for `write_geojson`. The "id" column holds the names.
    """
    array = validate_labels(labels)
    class_names = get_class_names(columns)
    measurements = _format_measurements(columns) if columns else {}
    classifications = {name: _format_classification(name, columns) for name in set(class_names.values())}
    first_z, time = ((position or {}).get(axis, 1) - 1 for axis in ("z", "time"))
    lines = []
    for z, plane in enumerate(array if array.ndim == 3 else [array], first_z):
        outlines = trace_outlines(plane)
        names = (outlines.ids if ids is None else np.asarray(ids)[outlines.ids - 1]).tolist()
        buffer = np.empty((len(outlines.corners) + len(outlines.starts)) * tracing.CORNER_BYTES, np.uint8)
        ends = np.zeros(len(outlines.starts) + 1, np.int64)
        tracing.format_rings(outlines.corners, outlines.starts, outlines.stops, offset[1], offset[0], buffer, ends)
        text, bounds = buffer[: ends[-1]].tobytes(), ends.tolist()
        shells, first_rings = outlines.shells.tolist(), outlines.first_rings.tolist()
        has_plane = array.ndim == 3 or {"z", "time"} & set(position or ())
        plane_field = b',"plane":{"c":-1,"z":%d,"t":%d}' % (z, time) if has_plane else b""
        for name, first, stop in zip(names, first_rings, first_rings[1:], strict=False):
            if not name:
                continue
            fragments = [b"[", text[bounds[first] : bounds[first + 1]]]
            for ring in range(first + 1, stop):
                fragments += (b"],[" if shells[ring] else b",", text[bounds[ring] : bounds[ring + 1]])
            polygons = b"".join(fragments) + b"]"
            geometry = (
                (b"MultiPolygon", b"[%b]" % polygons) if any(shells[first + 1 : stop]) else (b"Polygon", polygons)
            )
            classification = classifications.get(class_names.get(name, ""), b"")
            lines.append(_FEATURE % (*geometry, plane_field, name, classification, measurements.get(name, b"")))
    return b"".join(lines)


def _format_classification(class_name: str, columns: Mapping[str, Any] | None) -> bytes:
    """QuPath's built-in intensity classes are capitalized, and a derived class is a list of names."""
    names = [name.capitalize() if name in ("positive", "negative") else name for name in class_name.split(": ")]
    color = get_class_color(class_name, columns)
    value = {**({"name": names[0]} if len(names) == 1 else {"names": names}), "color": color}
    return b',"classification":' + json.dumps(value, separators=(",", ":")).encode()


def _format_measurements(columns: Mapping[str, Any]) -> dict[int, bytes]:
    arrays = {name: np.asarray(column) for name, column in columns.items() if name != "id"}
    numeric = {name: column for name, column in arrays.items() if column.dtype.kind in "buif"}
    if not numeric:
        return {}
    values = np.stack(list(numeric.values()), axis=1, dtype=np.float64)
    keys = [json.dumps(name).encode() + b":" for name in numeric]
    template = b',"measurements":{%b}' % b",".join(key.replace(b"%", b"%%") + b"%b" for key in keys)
    finite = np.isfinite(values)
    texts = {}
    lines = format_number_rows(np.where(finite, values, np.nan)).splitlines()
    for name, line, is_complete in zip(np.asarray(columns["id"]).tolist(), lines, np.all(finite, axis=1), strict=True):
        cells = line.split(b",")
        if is_complete:
            texts[name] = template % tuple(cells)
        else:  # JSON has no NaN
            pairs = (key + cell for key, cell in zip(keys, cells, strict=True) if cell)
            texts[name] = b',"measurements":{%b}' % b",".join(pairs)
    return texts
