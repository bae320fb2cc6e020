"""The cytoplasmic ring: the background pixels within a distance of their nearest nucleus."""

import numpy as np

from nucseg.core.objects import Objects
from nucseg_core import assays as kernel


def find_rings(
    labels: np.ndarray, objects: Objects, width: float, spacing: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the ring pixels around the `objects` of int32 `labels`, and each one's label.

    A pixel that is equally near two nuclei has the label 0. `width` is in pixels along x; `spacing` makes it the same
    physical distance along the other axes.
    """
    steps = np.divide((1, *spacing)[-3:], spacing[-1], dtype=np.float32)
    capacity = labels.size - int(objects.areas.sum()) + 1  # Only the pages that are used take memory.
    pixels, owners, squares = (np.empty(capacity, dtype) for dtype in (np.int64, np.int32, np.float32))
    stack = labels.reshape(-1, *labels.shape[-2:])
    count = kernel.find_rings(stack, objects.runs, steps, width**2 * (1 + 1e-6), pixels, owners, squares)
    return pixels[:count], owners[:count]
