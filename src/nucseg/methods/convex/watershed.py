"""Split touching objects by a watershed that merges basins across shallow saddles."""

from functools import partial

import numpy as np

from nucseg.core.threads import map_row_ranges
from nucseg.ops.components import apply_lookup_table
from nucseg.ops.grid import Spacing, compute_axis_weights, to_stack
from nucseg_core import watershed


def split_touching(values: np.ndarray, spacing: Spacing, ratio: float, offset: float = 0.0) -> tuple[np.ndarray, int]:
    """Return int32 labels for the basins of the maxima of float32 `values` where those are positive, and their count.

    Two basins stay separate if the saddle between them is below ``ratio * peak - offset`` for both peaks.
    """
    stack = to_stack(values)
    basins = np.zeros(stack.shape, np.int32)
    rows = (stack.shape[0] * stack.shape[1], stack.shape[2])
    map_row_ranges(partial(watershed.find_steepest_ascent, stack, compute_axis_weights(spacing), basins), rows, cost=4)
    peaks = np.empty(values.size + 1, np.int32)
    peaks[0] = 0
    count = watershed.label_basins(basins.ravel(), peaks)

    saddle_count, capacity = values.size // 4, -1
    while saddle_count > capacity:
        capacity = saddle_count
        pairs, levels = np.empty((capacity, 2), np.int32), np.empty(capacity, np.float32)
        saddle_count = watershed.find_saddles(stack, basins, pairs, levels)
    order = np.argsort(-levels[:saddle_count], kind="stable")
    parent = np.arange(count + 1, dtype=np.int32)
    watershed.merge_basins(pairs[order], levels[order], values.ravel()[peaks[: count + 1]], ratio, offset, parent)

    ids = np.cumsum(parent == np.arange(count + 1), dtype=np.int32) - 1
    return apply_lookup_table(ids[parent], basins, out=basins).reshape(values.shape), int(ids[-1])
