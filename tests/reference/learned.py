"""The kernels of the default method in float64."""

import numpy as np
from scipy import ndimage
from skimage.measure import label


def resample_box(image, step):
    def build_matrix(size):
        width, pixels = max(step, 1), np.arange(-2, size + int(step) + 3)
        lows = (np.arange(int(np.ceil(size / step)))[:, None] + 0.5) * step - width / 2
        overlaps = (np.minimum(lows + width, pixels + 1) - np.maximum(lows, pixels)).clip(0) / width
        return overlaps @ np.eye(size)[pixels.clip(0, size - 1)]

    return np.einsum("ay,yxc,bx->abc", build_matrix(image.shape[0]), image, build_matrix(image.shape[1]), optimize=True)


def compress(signal):
    return signal / np.sqrt(0.5 + 0.5 * np.abs(signal))


def interpolate(plane, step, shape):
    return ndimage.map_coordinates(plane.astype(float), (np.indices(shape) + 0.5) / step - 0.5, order=1, mode="nearest")


def normalize(stain, colours, background, contrast):
    """The unpadded planes, the compressed stain and its deviation."""
    taps = np.array([1, 3, 5, 6, 5, 3, 1])

    def sum_nearby(plane):
        padded = np.pad(plane, [(0, -size % 4) for size in plane.shape])
        cells = padded.reshape(len(padded) // 4, 4, -1, 4).sum(axis=(1, 3))
        return ndimage.correlate(cells, np.outer(taps, taps), mode="constant")

    def compute_local_mean(plane):
        return interpolate(sum_nearby(plane) / sum_nearby(np.ones(plane.shape)), 4, plane.shape)

    compressed = compress((stain.astype(float) - background) / contrast)
    centred = compressed - compute_local_mean(compressed)
    deviation = compute_local_mean(np.abs(centred)) + 0.005
    chroma = np.zeros((*stain.shape, 2))
    if colours is not None:
        chroma = 3 * colours @ [[1, -1], [0, 2], [-1, -1]] / np.abs(colours).sum(axis=2, keepdims=True)
    return np.dstack([compressed, 0.7 * centred / deviation, chroma]).clip(-4, 4), compressed, deviation


def run_network(layers, planes, is_fixed_point=False, mask=None, constants=None):
    def quantize(values, limit=8191 / 256):
        return (np.floor(values * 256 + 0.5) / 256).clip(-limit, limit) if is_fixed_point else values

    values, outputs = quantize(planes.astype(float)), []
    for weights, biases, stride, skip in layers:
        padding = [(int(size > stride),) * 2 for size in weights.shape[:2]]
        padded = np.pad(values, [*padding, (0, 0)], "wrap" if weights.shape[:2] == (1, 3) else "constant")
        windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[:2], (0, 1))[::stride, ::stride]
        values = quantize(np.einsum("yxcij,ijco->yxo", windows, weights, optimize=True) + biases, 32767 / 256)
        if skip >= 0:
            blocks = values.reshape(*values.shape[:2], 2, -1).swapaxes(1, 2)
            values = quantize(blocks.reshape(outputs[skip].shape), 3 * 8191 / 256) + outputs[skip]
        if mask is not None and (zoom := len(values) // len(mask)):
            values = np.where(mask.repeat(zoom, 0).repeat(zoom, 1)[..., None], values, constants[len(outputs)])
        outputs.append(quantize(np.maximum(values, 0)))
        result, values = values, outputs[-1]
    return result


def find_occupied_blocks(compressed, deviation, max_level, max_rise, max_relative_rise):
    compressed, deviation = (
        np.pad(plane, [(0, -size % 8) for size in plane.shape], "edge") for plane in (compressed, deviation)
    )
    means = compressed.reshape(len(compressed) // 4, 4, -1, 4).mean(axis=(1, 3), dtype=float)
    rises = means - ndimage.minimum_filter(means, 3)
    seeds = (means > max_level) | (rises > np.minimum(max_rise, max_relative_rise * deviation[1::4, 1::4]))
    return ndimage.maximum_filter(seeds, 3).reshape(len(seeds) // 2, 2, -1, 2).any(axis=(1, 3))


def unpack_outputs(outputs):
    """Planes of logit, offsets along y and x in pixels, gain, log error, log radius and contact."""
    rows, columns = outputs.shape[:2]
    pixels = outputs[..., :12].reshape(rows, columns, 3, 2, 2).transpose(2, 0, 3, 1, 4).reshape(3, 2 * rows, -1)
    blocks = outputs[..., 12:].transpose(2, 0, 1).repeat(2, 1).repeat(2, 2)
    return np.concatenate([pixels * [[[1.0]], [[4.0]], [[4.0]]], blocks])


def find_fragments(outputs, min_logit):
    logit, *offsets = unpack_outputs(outputs)[:3]
    points = np.argwhere(logit > min_logit)
    offsets = np.array(offsets)[:, *points.T].T
    corners = (points + np.floor(offsets).astype(int)).clip(-1, np.subtract(logit.shape, 1)) + 4
    votes = np.zeros(np.add(logit.shape, 8))
    for corner in np.ndindex(2, 2):
        np.add.at(votes, tuple((corners + corner).T), np.where(corner, offsets % 1, 1 - offsets % 1).prod(axis=1))
    density, peaks = ndimage.correlate(votes, np.outer([1, 2, 1], [1, 2, 1])), np.zeros(logit.shape, int)
    for point, (y, x) in zip(points, corners + (offsets % 1 > 0.5), strict=True):
        while (window := density[y - 1 : y + 2, x - 1 : x + 2]).max() > density[y, x]:
            y, x = y + window.argmax() // 3 - 1, x + window.argmax() % 3 - 1
        peaks[tuple(point)] = y * density.shape[1] + x
    return label(peaks, connectivity=1)


def sum_regions(labels, outputs, compressed, deviation, planes):
    logit, dy, dx, _, *blocks = unpack_outputs(outputs)
    y, x = np.indices(labels.shape)
    columns = [np.ones(labels.shape), y, x, y * y, x * y, x * x, y + dy, x + dx, (y + dy) ** 2 + (x + dx) ** 2, logit]
    columns += [
        logit / (1 + np.abs(logit)),
        *blocks,
        compressed,
        compressed**2,
        deviation,
        *planes.transpose(2, 0, 1)[1:],
    ]
    edges, fields = np.zeros((7, *labels.shape)), np.array([logit, compressed, planes[..., 2], planes[..., 3]])
    for shift in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        neighbours = ndimage.shift(labels, shift, order=0, cval=-1)
        drop, step, *chroma = fields - np.roll(fields, shift, (1, 2))
        edges[0] += neighbours == -1
        edges[1:] += (neighbours == 0) * np.array([np.ones(labels.shape), drop, step, step**2, *chroma])
    return np.array([np.bincount(labels.ravel(), column.ravel()) for column in [*columns, *edges]]).T[1:]


def sum_contacts(labels, outputs, compressed):
    logit, dy, dx, *_, contact = unpack_outputs(outputs)
    votes, sums = np.dstack(np.indices(labels.shape) + np.array([dy, dx])), {}
    for first in np.ndindex(labels.shape):
        for second in ((first[0] + 1, first[1]), (first[0], first[1] + 1)):
            if np.less(second, labels.shape).all() and 0 != labels[first] != labels[second] != 0:
                both = tuple(np.transpose([first, second]))
                row = (
                    1,
                    np.hypot(*(votes[first] - votes[second])),
                    logit[both].min(),
                    contact[both].mean(),
                    compressed[both].min(),
                )
                pair = tuple(sorted(labels[both].tolist()))
                sums[pair] = sums.get(pair, 0) + np.array(row)
    return sums


def paint_labels(candidates, outputs, compressed, deviation, step, signal, edge_logits):
    """The candidate of each pixel of the normalised full-resolution `signal`."""
    logit, _, _, gain = unpack_outputs(outputs)[:4]
    weights = np.array([interpolate(candidates == index, step, signal.shape) for index in range(len(edge_logits))])
    chosen = (weights[1:].argmax(axis=0) + 1) * (weights[0] < 1 - 1e-9)
    detail = interpolate(gain / deviation, step, signal.shape) * (
        compress(signal) - interpolate(compressed, step, signal.shape)
    )
    is_inside = interpolate(logit, step, signal.shape) + detail.clip(-6, 6) > edge_logits[chosen]
    return chosen * (is_inside | (weights.max(axis=0) > 1 - 1e-9))
