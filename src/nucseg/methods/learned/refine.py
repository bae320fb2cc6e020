"""Draw the regions at full resolution, with edges that follow the image's own pixels."""

import numpy as np

from nucseg.core.appearance import Appearance
from nucseg.core.threads import map_parallel, map_ranges
from nucseg.methods.learned.propose import Proposals
from nucseg.ops.stain import compute_stain_plane
from nucseg_core import painting

# The best outline of a doubtful nucleus includes its doubtful pixels: the edge's logit follows the region's mean.
_MEAN_LOGITS, _EDGE_LOGITS = (0.5, 3.5), (-0.7, 0.4)
# People outline well-resolved nuclei outside their dim fringe.
_FRINGE_STEPS, _FRINGE_LOGITS = (3.0, 5.5), (0.4, -1.0)
_PIXELS_PER_THREAD = 100_000


def paint_candidates(
    image: np.ndarray,
    appearance: Appearance,
    proposals: Proposals,
    candidates: np.ndarray,
    mean_logits: np.ndarray,
    keep: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the label image of the `candidates` to `keep`, numbered in raster order, and the candidate of each label.

    Every candidate claims its pixels, whether kept or not, so that a threshold changes no other outline.
    """
    step, inputs = proposals.step, proposals.inputs
    detail, detail_step = (image, 1.0) if proposals.detail is None else (proposals.detail, step / 2)
    weights = np.array(appearance.stain, np.float32)
    if appearance.veil:  # the kernel only mixes linearly
        detail, weights = compute_stain_plane(detail, appearance)[..., None], np.ones(1, np.float32)
    edge_logits = np.interp(mean_logits, _MEAN_LOGITS, _EDGE_LOGITS)
    edge_logits = np.minimum(edge_logits, np.interp(step, _FRINGE_STEPS, _FRINGE_LOGITS), dtype=np.float32)
    labels, numbers = np.empty(image.shape[:2], np.int32), -keep.astype(np.int32)
    height, width = labels.shape
    working = candidates, proposals.outputs, inputs.compressed, inputs.deviation, step
    stain = detail, weights, detail_step, appearance.background, appearance.contrast

    def trace_rows(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        return painting.trace_runs(*working, *stain, edge_logits, width, start, stop), labels[start:stop]

    parts, count = map_ranges(trace_rows, height, _PIXELS_PER_THREAD // width), 0
    for runs, _ in parts:
        count = painting.number_candidates(runs, numbers, count)
    map_parallel(lambda part: painting.fill_runs(part[0], numbers, part[1]), parts)
    painted = np.flatnonzero(numbers > 0)
    return labels, painted[np.argsort(numbers[painted])]
