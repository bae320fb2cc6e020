"""The default method: normalize, estimate the scale, propose, select, score and refine, with learned parameters."""

from nucseg.methods.learned.method import (
    DEFAULT_THRESHOLD,
    estimate_state,
    get_tile_geometry,
    segment_region,
    validate_input,
)

__all__ = ["DEFAULT_THRESHOLD", "estimate_state", "get_tile_geometry", "segment_region", "validate_input"]
