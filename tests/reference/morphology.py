"""Float64 reference implementations of the kernels that work on labels."""

import numpy as np
from scipy import ndimage


def iterate_neighbours(at, shape, axes=None):
    """Face neighbours: earlier pixels first, x before y before z."""
    for step in (-1, 1):
        for axis in reversed(axes or range(len(shape))):
            other = (*at[:axis], at[axis] + step, *at[axis + 1 :])
            if 0 <= other[axis] < shape[axis]:
                yield other, axis


def dilate_labels(labels, values):
    out = labels.copy()
    for at in zip(*np.nonzero(labels == 0), strict=True):
        candidates = [
            (values[other], labels[other]) for other, _ in iterate_neighbours(at, labels.shape) if labels[other]
        ]
        out[at] = max(candidates, default=(0, 0))[1]
    return out


def split_touching(values, spacing, ratio, offset):
    """For values without ties. A group's label is 1 + the flat index of its highest pixel."""
    values = values.astype(float)
    groups = np.zeros(values.shape, int)
    pixels = sorted(zip(*np.nonzero(values > 0), strict=True), key=lambda at: -values[at])
    for at in pixels:
        slopes = [
            ((values[other] - values[at]) / spacing[axis], other)
            for other, axis in iterate_neighbours(at, values.shape)
        ]
        slope, steepest = max(slopes, default=(0, at))
        groups[at] = groups[steepest] if slope > 0 else 1 + np.ravel_multi_index(at, values.shape)
    for at in pixels:
        for other in sorted(other for other, _ in iterate_neighbours(at, values.shape) if values[other] > values[at]):
            low, high = sorted((groups[at], groups[other]), key=lambda group: values.flat[group - 1])
            if values[at] >= ratio * values.flat[low - 1] - offset:
                groups[groups == low] = high
    return groups


def interpolate(values, factors, shape):
    coordinates = [(index + 0.5) / factor - 0.5 for index, factor in zip(np.indices(shape), factors, strict=True)]
    return ndimage.map_coordinates(values.astype(float), coordinates, order=1, mode="nearest")


def upsample_labels(labels, level_set, factors, shape):
    """The labels, and where rounding cannot change them."""
    votes = np.stack([interpolate(labels == label, factors, shape) for label in range(1, labels.max() + 3)])
    level = interpolate(level_set, factors, shape)
    second, first = np.sort(votes, 0)[-2:]
    return np.where(level > 0, votes.argmax(0) + 1, 0), (abs(level) > 1e-4) & ((first - second > 1e-4) | (level < 0))


def measure_objects(labels, values, edges):
    """For each label: size, centre, mean, edge step, roughness and fraction of the perimeter on the border."""
    rows = []
    for label in range(1, labels.max() + 1):
        mask = labels == label
        steps, faces = [], 4 * mask.sum()
        for at in zip(*np.nonzero(mask), strict=True):
            for other, _ in iterate_neighbours(at, labels.shape, (1, 2)):
                faces -= mask[other]
                steps += [] if labels[other] else [[float(image[at]) - image[other] for image in (values, edges)]]
        roughness = faces / (4.51 * np.sqrt(mask.sum((1, 2))).sum())
        border_fraction = (mask[:, [0, -1]].sum() + mask[:, :, [0, -1]].sum()) / faces
        mean = values[mask].mean(dtype=float)
        rows.append(
            [mask.sum(), *np.argwhere(mask).mean(0), mean, *np.mean(steps or [[0, 0]], 0), roughness, border_fraction]
        )
    return np.array(rows, float)
