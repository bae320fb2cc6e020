"""The analyses that need all frames of a result: class thresholds and tracks."""

from collections.abc import Sequence

import numpy as np

from nucseg import analysis, io
from nucseg.analysis import Table
from nucseg.batch import Options
from nucseg.batch.framewise import parse_positive_rules
from nucseg.batch.series import AXIS_COLUMNS
from nucseg.batch.tracking import link_frames, select_linking_columns
from nucseg.core.errors import NucsegError, Parameter

ANALYSIS_OPTIONS = ("ring", "spots", "micronuclei", "positive", "track")


class Measurements:
    """The table of each frame, with the class and track columns that `options` asks for.

    Attributes
    ----------
    rules : list of PositiveRule
        Their automatic thresholds are estimated once, from all frames.
    lineage : Lineage or None
        None unless `options.track` is set and the frames are a time series.
    """

    def __init__(self, frames: Sequence[io.Frame], tables: Sequence[Table], options: Options) -> None:
        self.frames = frames
        self.rules = analysis.resolve_thresholds(parse_positive_rules(frames[0], options.positive), tables)
        self.tables = [table | analysis.classify_nuclei(table, self.rules) for table in tables]
        self.lineage: analysis.Lineage | None = None
        if options.track and "time" in frames[0].position:
            if "z" in frames[0].position:
                raise NucsegError(t"{Parameter('track')} cannot be combined with {Parameter('z', 'planes')}")
            self.lineage = lineage = link_frames(frames, list(map(select_linking_columns, frames, tables, strict=True)))
            self.tables = [
                {"id": table["id"]} | lineage.get_columns(time) | table for time, table in enumerate(self.tables)
            ]

    @property
    def count(self) -> int:
        return sum(len(table["id"]) for table in self.tables)

    def get_features(self, frame_index: int) -> Table:
        """All rows, for napari. Ids restart in each frame, so only rows of `frame_index` are linked to labels."""
        counts = [len(table["id"]) for table in self.tables]
        position_columns = {
            AXIS_COLUMNS.get(name, name): np.repeat([frame.position[name] for frame in self.frames], counts)
            for name in self.frames[0].position
        }
        columns = {name: np.concatenate([table[name] for table in self.tables]) for name in self.tables[0]}
        in_view = np.repeat(np.arange(len(counts)) == frame_index, counts)
        return {"index": np.where(in_view, columns["id"], -1)} | position_columns | columns

    def describe_frame(self, frame_index: int) -> list[str]:
        """One line for each optional analysis."""
        table, lines = self.tables[frame_index], []
        has_options = any(name.startswith(("ring_", "spot_count_", "micronucleus_")) for name in table)
        if len(table["id"]) and (self.rules or has_options):
            for rule in self.rules:
                row = _summarize_table(table, [rule])
                thresholds = ", ".join(f"{threshold:g}" for threshold in rule.thresholds)
                h_score = f"; H-score {row['h_score']:.0f}" if "h_score" in row else ""
                lines.append(f"{row['percent_positive']:.1f} % positive for {rule.channel} (≥ {thresholds}){h_score}.")
            row = _summarize_table(table, [])
            for prefix, title in (
                ("median_nuclear_ring_ratio_", "Median nucleus / ring"),
                ("mean_spot_count_", "Spots per nucleus"),
            ):
                if items := [f"{name.removeprefix(prefix)} {row[name]:.3g}" for name in row if name.startswith(prefix)]:
                    lines.append(f"{title}: {', '.join(items)}.")
            if "micronucleus_count" in row:
                lines.append(
                    f"Micronuclei: {row['micronucleus_count']}, in {row['percent_micronucleated']:.1f} % of cells."
                )
        if self.lineage is not None:
            track_count = len(self.lineage.get_track_table()["track_id"])
            lines.append(f"Tracks: {track_count:,}. Divisions: {len(set(self.lineage.parents.values())):,}.")
        return lines


def _summarize_table(table: Table, rules: list[analysis.PositiveRule]) -> dict[str, float]:
    summary = analysis.TableSummary(rules)
    summary.add(table)
    return summary.to_row()
