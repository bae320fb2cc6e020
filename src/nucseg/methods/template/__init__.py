"""Template matching learned from boxed examples (Chen et al.)."""

from nucseg.core.method import get_binned_tile_geometry as get_tile_geometry
from nucseg.methods.template.method import DEFAULT_THRESHOLD, estimate_state, segment_region, validate_input

__all__ = ["DEFAULT_THRESHOLD", "estimate_state", "get_tile_geometry", "segment_region", "validate_input"]
