"""Synthetic images with truth."""

from nucseg.simulation.assays import simulate_foci, simulate_ihc, simulate_translocation
from nucseg.simulation.nuclei import boxes_from_labels, simulate
from nucseg.simulation.organoids import simulate_organoid
from nucseg.simulation.time_lapse import simulate_time_lapse

__all__ = [
    "boxes_from_labels",
    "simulate",
    "simulate_foci",
    "simulate_ihc",
    "simulate_organoid",
    "simulate_time_lapse",
    "simulate_translocation",
]
