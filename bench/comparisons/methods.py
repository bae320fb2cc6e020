"""The methods that are run, grouped by the rows of the papers' tables."""

from peers import PIPELINES

from comparisons.runs import Method

OUTLINED_SETS = {"u2os": "U2OS", "nih3t3": "NIH3T3"}
COUNTED_SET = "bbbc004"

AUTO = Method("auto")
TEMPLATE = Method("template")
TEMPLATE_PUBLISHED = Method("template", "published")
TEMPLATE_HALF = Method("template", "published-half")
CONVEX = Method("convex")
CONVEX_PUBLISHED = Method("convex", "published")
ONE_STEP = Method("convex", steps=1)
ONE_STEP_PUBLISHED = Method("convex", "published", steps=1)
OTSU = Method("baseline", "segment_otsu")
WATERSHED = Method("baseline", "segment_watershed")
K_MEANS = Method("baseline", "segment_k_means")
LEVEL_SET = Method("baseline", "segment_chan_vese", binned=True)
NON_CONVEX = Method("baseline", "segment_non_convex", binned=True)
FULL_LEVEL_SET = Method("baseline", "segment_chan_vese")
FULL_NON_CONVEX = Method("baseline", "segment_non_convex")
PEERS = {name: Method("peer", name) for name in PIPELINES}

# Slowest first, so that the workers finish together.
ROWS = {
    "Template matching": [TEMPLATE_PUBLISHED, TEMPLATE_HALF, TEMPLATE],
    "Level set": [LEVEL_SET],
    "Non-convex E2": [NON_CONVEX],
    "K-means": [K_MEANS],
    "Seeded watershed": [WATERSHED],
    "Convex, 3 steps": [CONVEX_PUBLISHED, CONVEX],
    "Convex, 1 step": [ONE_STEP_PUBLISHED, ONE_STEP],
    "Otsu": [OTSU],
    "Default method": [AUTO],
}
