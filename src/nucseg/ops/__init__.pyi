from .chan_vese import chan_vese as chan_vese
from .matching import match_bank as match_bank
from .matching import match_template as match_template
from .registration import register as register
from .warping import warp as warp
