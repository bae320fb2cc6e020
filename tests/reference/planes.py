"""The filters and patches kernels in float64."""

import numpy as np
from scipy import ndimage


def mix_and_bin(image, weights, binning):
    plane = np.pad(image @ np.array(weights, float), [(0, -size % binning) for size in image.shape[:2]], mode="edge")
    return plane.reshape(plane.shape[0] // binning, binning, -1, binning).mean((1, 3))


def is_in_flat_rectangle(plane, y, x, min_side):
    """For flat areas that are rectangles or discs, on a noisy background."""
    parts = ndimage.label(plane == plane[y, x])[0]
    box = parts[ndimage.find_objects(parts)[parts[y, x] - 1]]
    return bool((box == parts[y, x]).all() and min(box.shape) >= min_side)
