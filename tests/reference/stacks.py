"""Float64 reference implementations of the kernels of the default method for z-stacks."""

import itertools

import numpy as np
from scipy import ndimage
from skimage.measure import label

OFFSET_UNIT = 4


def resample_stack(image, steps, mix):
    volume = image.astype(float) @ np.asarray(mix, float)
    for axis, step in enumerate(steps):
        size, width = volume.shape[axis], max(step, 1)
        centres = (np.arange(np.ceil(size / step)) + 0.5) * step
        edges = np.concatenate([[-np.inf], np.arange(1, size), [np.inf]])
        matrix = np.diff(np.clip(edges, centres[:, None] - width / 2, centres[:, None] + width / 2)) / width
        volume = np.moveaxis(np.tensordot(matrix, volume, (1, axis)), 0, axis)
    return volume


def run_network(arrays, name, volume):
    outputs, rows = [volume.astype(float)], arrays[f"{name}_layers"].tolist()
    for index, (stride, skip) in enumerate(rows):
        weights = arrays[f"{name}_weights_{index}"].astype(float)
        padded = np.pad(outputs[-1], [(int(size > stride),) * 2 for size in weights.shape[:3]] + [(0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[:3], (0, 1, 2))
        values = np.tensordot(windows[::stride, ::stride, ::stride], weights, ((4, 5, 6, 3), (0, 1, 2, 3)))
        values += arrays[f"{name}_biases_{index}"]
        if skip >= 0:
            blocks = values.reshape(*values.shape[:3], 2, 2, 2, -1).transpose(0, 3, 1, 4, 2, 5, 6)
            values = blocks.reshape(outputs[skip + 1].shape) + outputs[skip + 1]
        outputs.append(values if index == len(rows) - 1 else np.maximum(values, 0))
    return outputs[-1]


def unpack_outputs(outputs, shape):
    """Return the logits, and the (3, Z, Y, X) positions that the voxels vote for."""
    blocks = outputs.astype(float).reshape(*outputs.shape[:3], 4, 2, 2, 2).transpose(3, 0, 4, 1, 5, 2, 6)
    voxels = blocks.reshape(4, *np.multiply(outputs.shape[:3], 2))[:, *map(slice, shape)]
    return voxels[0], np.indices(shape) + OFFSET_UNIT * voxels[1:]


def find_fragments(outputs, min_logit, shape):
    logits, votes = unpack_outputs(outputs, shape)
    is_foreground, margin = logits > min_logit, 4
    votes = votes[:, is_foreground].T
    fractions, corners = votes % 1, np.floor(votes).clip(-1, np.subtract(shape, 1)).astype(int) + margin
    density = np.zeros(np.add(shape, 2 * margin))
    for offset in np.ndindex(2, 2, 2):
        np.add.at(density, tuple((corners + offset).T), np.where(offset, fractions, 1 - fractions).prod(axis=1))
    for axis in range(3):
        density = ndimage.correlate1d(density, [1, 2, 1], axis, mode="constant")
    peaks = []
    for point in corners + (fractions > 0.5):
        while (window := density[tuple(slice(at - 1, at + 2) for at in point)]).max() > density[*point]:
            point = point - 1 + np.unravel_index(window.argmax(), window.shape)
        peaks.append(np.ravel_multi_index(point, density.shape))
    basins = np.zeros(shape, int)
    basins[is_foreground] = peaks
    components = np.append(0, label(basins, connectivity=1))
    numbers = np.unique(components, return_index=True)[1].argsort().argsort()
    return numbers[components[1:]].reshape(shape)


def sum_regions(labels, outputs, inputs):
    """Return the sums of each label, and a dictionary of the sums of each adjacent pair."""
    (logits, votes), inputs = unpack_outputs(outputs, labels.shape), inputs.astype(float)
    sums, contacts = np.zeros((labels.max() + 1, 26)), {}
    for point in map(tuple, np.argwhere(labels)):
        (z, y, x), own, logit, vote, (stain, local) = (
            point,
            labels[point],
            logits[point],
            votes[:, *point],
            inputs[point],
        )
        sums[own, :14] += [1, z, y, x, z * z, y * y, x * x, z * y, z * x, y * x, *vote, vote @ vote]
        sums[own, 14:20] += [logit, logit / (1 + abs(logit)), stain, stain**2, local, local**2]
        for axis, sign in itertools.product(range(3), (-1, 1)):
            other = tuple(point + sign * np.eye(3, dtype=int)[axis])
            if not 0 <= other[axis] < labels.shape[axis]:
                sums[own, 20] += 1
            elif not labels[other]:
                sums[own, 21:] += [1, *(inputs[point] - inputs[other]), logit - logits[other], inputs[other][0]]
            elif labels[other] > own:
                jump = np.linalg.norm(vote - votes[:, *other])
                row = np.array([1, axis == 0, jump, min(logit, logits[other]), min(local, inputs[other][1])])
                contacts[own, labels[other]] = contacts.get((own, labels[other]), 0) + row
    return sums, contacts


def paint_candidates(candidates, outputs, steps, stain, edges, max_logit, max_evidence):
    """Return the candidate of each voxel of `stain`, and where that is not decided by a tie."""
    points = (np.indices(stain.shape) + 0.5) / np.reshape(steps, (3, 1, 1, 1)) - 0.5

    def interpolate_volume(volume, positions=points):
        return ndimage.map_coordinates(volume.astype(float), positions, order=1, mode="nearest")

    ids = range(1, len(edges))
    weights = np.array([interpolate_volume(candidates == index) for index in ids])
    is_corner = np.array([interpolate_volume(candidates == index, np.floor(points) + 0.5) for index in ids])
    weights = np.where(is_corner > 0, weights, -1)
    winners = 1 + weights.argmax(axis=0)
    stain = ndimage.median_filter(stain, footprint=[[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], mode="nearest")
    evidence = np.clip(edges[winners, 1] * (stain - edges[winners, 0]), -max_evidence, max_evidence)
    logits = unpack_outputs(outputs, candidates.shape)[0].clip(-max_logit, max_logit)
    log_odds = interpolate_volume(logits) + evidence - edges[winners, 2]
    is_foreground = (is_corner.max(axis=0) == 1) | (is_corner.any(axis=0) & (log_odds > 0))
    second, first = np.sort(weights, axis=0)[-2:]
    return winners * is_foreground, ((first < 0) | (first - second > 1e-5)) & (np.abs(log_odds) > 1e-4)
