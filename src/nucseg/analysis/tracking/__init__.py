"""Link nuclei through the frames of a time-lapse, with gaps and divisions."""

from nucseg.analysis.tracking.lineage import Lineage
from nucseg.analysis.tracking.series import Tracks, link_tables, track

__all__ = ["Lineage", "Tracks", "link_tables", "track"]
