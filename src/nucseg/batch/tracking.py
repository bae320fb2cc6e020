"""Link the frames of a time series, and export the tracks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nucseg import analysis, io
from nucseg.analysis.tables import Table, select_rows
from nucseg.batch.outputs import FrameResult

CTC_SUFFIX = "_ctc"
_LINKING_COLUMNS = ("id", "x", "y", "z", "area_px", "volume_px", "on_border")


def select_linking_columns(frame: io.Frame, table: Table) -> Table:
    """Return what `link_frames` needs of a frame's table."""
    intensities = np.array([column for name, column in table.items() if name.startswith("corrected_mean_")])
    nuclear = np.atleast_2d(intensities[frame.selected_channels]).sum(0)
    return {name: table[name] for name in _LINKING_COLUMNS if name in table} | {"intensity": nuclear}


def link_frames(frames: Sequence[io.Frame], tables: Sequence[Table]) -> analysis.Lineage:
    """Link the results of `select_linking_columns`."""
    spacing = frames[0].calibration.relative_spacing if frames[0].is_volume else None
    return analysis.link_tables(tables, intensity_column="intensity", spacing=spacing)


class SeriesTracks:
    """The tracks of one scene. With `ctc_directory`, they are also written in the Cell Tracking Challenge layout."""

    def __init__(self, frames: Sequence[io.Frame], tables: Sequence[Table], ctc_directory: Path | None) -> None:
        self._lineage = link_frames(frames, tables)
        self._digit_count = max(3, len(str(len(frames) - 1)))
        self._calibration = frames[0].calibration
        self._ctc_directory = ctc_directory
        if ctc_directory:
            self._ctc_lineage = self._lineage.split_at_gaps()
            ctc_directory.mkdir()
            rows = np.column_stack(list(self._ctc_lineage.get_track_table().values()))
            np.savetxt(ctc_directory / "res_track.txt", rows, fmt="%d")

    def relabel_frame(self, time: int, result: FrameResult) -> FrameResult:
        """Return the frame with track ids as its labels and ids, its rows sorted by id, and the track columns."""
        if self._ctc_directory:
            path = self._ctc_directory / f"mask{time:0{self._digit_count}}.tif"
            io.write_labels(path, self._ctc_lineage.relabel_frame(time, result.labels), self._calibration)
        tracks = self._lineage.get_columns(time)
        table = {"id": result.table["id"]} | tracks | result.table | {"id": tracks["track_id"]}
        labels = self._lineage.relabel_frame(time, result.labels)
        return replace(result, labels=labels, table=select_rows(table, np.argsort(table["id"])))
