"""The default method for z-stacks: the steps of the 2D default, with a 3D proposal network."""

from nucseg.methods.learned.method import DEFAULT_THRESHOLD
from nucseg.methods.learned.stacks.method import estimate_state, get_block_geometry, segment_region, validate_input

__all__ = ["DEFAULT_THRESHOLD", "estimate_state", "get_block_geometry", "segment_region", "validate_input"]
