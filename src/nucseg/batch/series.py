"""Concatenate the frames of a scene into one label stack and one table."""

from collections.abc import Sequence
from pathlib import Path

from nucseg.batch.tables.csv_files import concatenate_tables
from nucseg.io import Frame
from nucseg.io.label_images import write_label_planes

# The axes of a series, slowest first, with the name of each one's column.
AXIS_COLUMNS = {"time": "time", "z": "plane"}
_BY_PLANE_KEY = "nucseg_by_plane"


def get_series_name(frame: Frame) -> str:
    """Return the frame's name without its time point and plane."""
    parts = zip(frame.position, frame.name.split("_"), strict=False)
    return "_".join(part for axis, part in parts if axis not in AXIS_COLUMNS)


def join_tables(path: Path, tables: Sequence[Path], frames: Sequence[Frame]) -> None:
    """Write one table, in which each row starts with its frame's time point or plane."""
    prefixes = (
        {name: frame.position[axis] for axis, name in AXIS_COLUMNS.items() if axis in frame.position}
        for frame in frames
    )
    concatenate_tables(path, list(zip(prefixes, tables, strict=True)))


def is_by_plane(path: Path) -> bool:
    """Return whether a TIFF is a stack from `join_labels` in which the ids restart in each plane."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        return _BY_PLANE_KEY in (tiff.imagej_metadata or {})


def join_labels(path: Path, files: Sequence[Path], frames: Sequence[Frame], max_id: int) -> None:
    """Write one ImageJ hyperstack from the files of `write_labels`. `max_id` is the largest id in any of them."""
    import tifffile

    last = frames[-1]
    times, planes = last.position.get("time", 1), last.shape[0] if last.is_volume else last.position.get("z", 1)
    layout = {"images": times * planes, "slices": planes, "frames": times, "hyperstack": "true"}
    layout |= {_BY_PLANE_KEY: "true"} if "z" in last.position else {}
    shape, max_bytes = (times * planes, *last.shape[-2:]), 2 * sum(file.stat().st_size for file in files)
    write_label_planes(path, map(tifffile.imread, files), shape, max_id, last.calibration, layout, max_bytes)
