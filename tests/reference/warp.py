"""Bilinear resampling in float64."""

import numpy as np


def resample_planes(planes, affine, flow):
    grid = np.indices(flow.shape[1:], np.float64)
    coordinates = np.tensordot(affine[:, :2], grid, 1) + affine[:, 2, None, None] + flow
    last = np.array(planes.shape[1:])[:, None, None] - 1
    coordinates = np.clip(coordinates, 0, last)
    before = np.floor(coordinates).astype(int)
    (top, left), (bottom, right), (down, across) = before, np.minimum(before + 1, last), coordinates - before
    planes = planes.astype(np.float64)
    upper = (1 - across) * planes[:, top, left] + across * planes[:, top, right]
    lower = (1 - across) * planes[:, bottom, left] + across * planes[:, bottom, right]
    return (1 - down) * upper + down * lower
