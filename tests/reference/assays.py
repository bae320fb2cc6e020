"""Float64 reference implementations of the ring, curvature, peak and intercept kernels."""

import numpy as np
from scipy import ndimage


def label_rings(labels, width, spacing):
    ids = np.unique(labels[labels > 0])
    if not len(ids):
        return np.zeros_like(labels)
    distances = np.array([ndimage.distance_transform_edt(labels != i, np.divide(spacing, spacing[-1])) for i in ids])
    nearest = distances.min(0)
    is_unique = np.isclose(distances, nearest, rtol=1e-9).sum(0) == 1
    return ids[distances.argmin(0)] * (is_unique & (nearest > 0) & (nearest <= width))


def compute_curvature(plane):
    if plane.ndim == 3:
        return np.array([compute_curvature(item) for item in plane])
    plane = plane.astype(float)
    yy, xx = np.diff(plane, 2, 0)[:, 1:-1], np.diff(plane, 2, 1)[1:-1]
    xy = np.gradient(np.gradient(plane, axis=0), axis=1)[1:-1, 1:-1]
    return np.pad(np.linalg.eigvalsh(-np.moveaxis(np.array([[yy, xy], [xy, xx]]), (0, 1), (2, 3)))[..., 0], 1)


def find_peaks(labels, values, threshold):
    return np.flatnonzero((labels > 0) & (values > threshold) & (values == ndimage.maximum_filter(values, 3)))


def count_intercepts(labels, shift):
    neighbours = ndimage.shift(labels, np.negative(shift), order=0, mode="grid-constant")
    return [np.sum((labels == i) & (neighbours != i)) for i in np.unique(labels[labels > 0])]


def sample_objects(labels, values, count, use_differences):
    if use_differences:
        values = np.abs(ndimage.correlate(values.astype(float), np.outer([1, -2, 1], [1, -2, 1]), mode="nearest"))
    pixels = [values[labels == i] for i in np.unique(labels[labels > 0])]
    return np.reshape([row[(2 * np.arange(count) + 1) * len(row) // (2 * count)] for row in pixels], (-1, count))
