"""Score a label image against truth."""

from nucseg.metrics.overlap import match
from nucseg.metrics.scores import average_scores, evaluate
from nucseg.metrics.tracking import evaluate_tracks

__all__ = ["average_scores", "evaluate", "evaluate_tracks", "match"]
