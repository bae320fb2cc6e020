"""Synthetic images of discs, with ground truth."""

import numpy as np

CENTRES = [(32 + 48 * row + 5 * (column % 2), 28 + 50 * column) for row in range(4) for column in range(5)]


def disc_labels(shape=(256, 256), centres=CENTRES, radii=8):
    labels = np.zeros(shape, np.int32)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    for index, ((y, x), radius) in enumerate(zip(centres, np.broadcast_to(radii, len(centres)), strict=True), 1):
        labels[(rows - y) ** 2 + (columns - x) ** 2 <= radius**2] = index
    return labels


def render(labels, heights=100, seed=0):
    """uint16 with background 100 and noise of sigma 3; `heights` is one value, or one for each nucleus."""
    levels = np.concatenate([[0], np.broadcast_to(heights, labels.max())])
    return np.rint(100 + levels[labels] + np.random.default_rng(seed).normal(0, 3, labels.shape)).astype(np.uint16)


def scene(seed=0):
    """256 x 256, with 20 separate discs of radius 8."""
    return render(disc_labels(), seed=seed)
