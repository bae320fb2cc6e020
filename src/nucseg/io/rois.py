"""Write outlines as a ROI set for ImageJ."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from roifile import ROI_TYPE, ImagejRoi

from nucseg.core.atomic import write_atomically
from nucseg.core.outlines import trace_outlines
from nucseg.io.classes import get_class_color, get_class_names
from nucseg.io.label_images import validate_labels

_MOVE_TO, _LINE_TO, _CLOSE = 0, 1, 4
_INT16_LIMIT = 2**15

type _Columns = Mapping[str, Any] | None
type _Position = Mapping[str, int] | None


def write_rois(
    path: str | os.PathLike[str], labels: ArrayLike, columns: _Columns = None, position: _Position = None
) -> None:
    """Write a zip for ImageJ's ROI Manager, with a ROI for each label, named by its id.

    A volume gives a ROI for each plane of a label, named like "12-z5" and positioned on that slice.

    Parameters
    ----------
    columns : mapping, optional
        A table with "id" and "class" columns, which set the colours.
    position : mapping, optional
        The "time" and "z" of the labels in their file, from 1, as in `Frame.position`.
    """
    write_roi_series(path, [(labels, columns, position)])


def write_roi_series(path: str | os.PathLike[str], frames: Iterable[tuple[ArrayLike, _Columns, _Position]]) -> None:
    """Write one zip for several frames, each given as the `labels`, `columns` and `position` of `write_rois`."""
    with write_atomically(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for labels, columns, position in frames:
            array, class_names = validate_labels(labels), get_class_names(columns)
            colors = {name: get_class_color(name, columns) for name in set(class_names.values())}
            time, first_z = (position or {}).get("time", 0), (position or {}).get("z", int(array.ndim == 3))
            for z, plane in enumerate(array if array.ndim == 3 else [array], first_z):
                outlines = trace_outlines(plane)
                for index, label in enumerate(outlines.ids.tolist()):
                    roi = _create_roi(outlines.get_rings(index))
                    roi.name = str(label) + f"-t{time}" * bool(time) + f"-z{z}" * bool(z)
                    # ImageJ ignores a hyperstack position in a plain stack, but applies a plain one to either.
                    if z and time:
                        roi.z_position, roi.t_position = z, time
                    else:
                        roi.position = z or time
                    if label in class_names:
                        roi.stroke_color = bytes([255, *colors[class_names[label]]])
                    entry = zipfile.ZipInfo(f"{roi.name}.roi")  # The default date of 1980 makes the file reproducible.
                    entry.create_system = 0
                    archive.writestr(entry, roi.tobytes())


def _create_roi(rings: list[np.ndarray]) -> Any:
    corners = rings[0] if len(rings) == 1 else np.concatenate(rings)
    (left, top), (right, bottom) = corners.min(0).tolist(), corners.max(0).tolist()
    roi = ImagejRoi(left=left, top=top, right=right, bottom=bottom)
    # A polygon has one ring and 16-bit numbers; a composite shape has neither limit.
    if len(rings) == 1 and max(right, bottom, len(corners)) < _INT16_LIMIT:
        roi.roitype = ROI_TYPE.TRACED
        roi.n_coordinates = len(corners)
        roi.integer_coordinates = corners - np.array([left, top], np.int32)
        return roi
    steps: list[ArrayLike] = []
    for ring in rings:
        segments = np.column_stack([np.full(len(ring), _LINE_TO), ring])
        segments[0, 0] = _MOVE_TO
        steps += [segments.ravel(), [_CLOSE]]
    roi.roitype = ROI_TYPE.RECT
    roi.multi_coordinates = np.concatenate(steps).astype(np.float32)
    roi.shape_roi_size = len(roi.multi_coordinates)
    return roi
