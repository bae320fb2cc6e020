"""Write a Labels layer as the files that a batch would."""

import itertools
import re
import tempfile
from pathlib import Path

import numpy as np

from nucseg import io
from nucseg.analysis import Table
from nucseg.batch.outputs import LABELS_SUFFIX, TABLE_SUFFIX, format_frame_suffix
from nucseg.batch.series import get_series_name, join_labels, join_tables
from nucseg.core.atomic import PARTIAL_PREFIX
from nucseg.napari.measurements import Measurements
from nucseg.napari.result import ProgressCallback
from nucseg.napari.source_layer import SourceLayer

_ROIS, _GEOJSON = "_rois.zip", "_nuclei.geojson"


def list_export_names(source_layer: SourceLayer) -> list[str]:
    """Labels and a table for each series; ROIs and (in 2D) GeoJSON for each frame."""
    names = [
        _format_file_name(source_layer, get_series_name(frame), suffix)
        for frame in source_layer.frames
        for suffix in (LABELS_SUFFIX, TABLE_SUFFIX)
    ]
    outlines = (_ROIS,) if source_layer.frames[0].is_volume else (_ROIS, _GEOJSON)
    names += [
        _format_file_name(source_layer, frame.name, suffix) for frame in source_layer.frames for suffix in outlines
    ]
    return list(dict.fromkeys(names))


def export_labels(
    source_layer: SourceLayer,
    labels: np.ndarray,
    measurements: Measurements,
    output_directory: Path,
    progress: ProgressCallback,
) -> None:
    """Write all files, then move them to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=output_directory) as staging_directory:

        def get_staging_path(name: str, suffix: str) -> Path:
            return Path(staging_directory, _format_file_name(source_layer, name, suffix))

        max_label = 0
        for index, frame in enumerate(source_layer.frames):
            progress(index / len(source_layer.frames))
            frame_labels, table = _apply_final_ids(
                source_layer.get_frame_view(labels, frame), measurements.tables[index]
            )
            max_label = max(max_label, int(table["id"].max(initial=0)))
            io.write_labels(get_staging_path(frame.name, LABELS_SUFFIX), frame_labels, frame.calibration)
            io.write_table(get_staging_path(frame.name, TABLE_SUFFIX), table)
            io.write_rois(get_staging_path(frame.name, _ROIS), frame_labels, table, frame.position)
            if not frame.is_volume:
                io.write_geojson(get_staging_path(frame.name, _GEOJSON), frame_labels, table, frame.position)
        for name, group in itertools.groupby(source_layer.frames, get_series_name):
            if (frames := list(group))[0].name != name:
                join_labels(
                    get_staging_path(name, LABELS_SUFFIX),
                    [get_staging_path(frame.name, LABELS_SUFFIX) for frame in frames],
                    frames,
                    max_label,
                )
                join_tables(
                    get_staging_path(name, TABLE_SUFFIX),
                    [get_staging_path(frame.name, TABLE_SUFFIX) for frame in frames],
                    frames,
                )
        for name in list_export_names(source_layer):
            Path(staging_directory, name).replace(output_directory / name)


def _apply_final_ids(labels: np.ndarray, table: Table) -> tuple[np.ndarray, Table]:
    """As in a batch, tracked nuclei are numbered by track, and labels without a row (micronuclei) are removed."""
    ids = table.get("track_id", table["id"])
    lookup = np.zeros(int(labels.max()) + 1, np.int32)
    lookup[table["id"]] = ids
    order = np.argsort(ids)
    return lookup.take(labels), {name: column[order] for name, column in (table | {"id": ids}).items()}


def _format_file_name(source_layer: SourceLayer, frame: str, suffix: str) -> str:
    """Replace the characters of the layer name that are invalid in file names."""
    stem = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", source_layer.name).strip(". ") or "image"
    return stem + format_frame_suffix(frame, suffix)
