"""Convex active contours, solved by Split Bregman (Bergeest and Rohr), in 2D and 3D."""

from nucseg.core.method import get_binned_tile_geometry as get_tile_geometry
from nucseg.methods.convex.method import (
    DEFAULT_THRESHOLD,
    estimate_state,
    get_block_geometry,
    segment_region,
    validate_input,
)

__all__ = [
    "DEFAULT_THRESHOLD",
    "estimate_state",
    "get_block_geometry",
    "get_tile_geometry",
    "segment_region",
    "validate_input",
]
