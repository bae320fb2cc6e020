"""Watershed by steepest ascent, and dilation of labels. Arrays are (Z, Y, X); neighbours share a face."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from union_find cimport find_root


cdef struct Ascent:
    float slope
    Py_ssize_t target


cdef inline Ascent select_steeper(Ascent best, float slope, Py_ssize_t target, bint accept_ties) noexcept nogil:
    cdef bint better = (slope > best.slope) | (accept_ties & (slope == best.slope))
    best.target = target if better else best.target
    best.slope = slope if better else best.slope
    return best


def find_steepest_ascent(
    const float[:, :, ::1] values, tuple weights, int32_t[:, :, ::1] basins, Py_ssize_t start, Py_ssize_t stop
):
    """In rows start..stop of all planes, give each positive pixel -1 minus the flat index of its steepest neighbour.

    A peak points to itself, and a plateau to earlier pixels. `basins` starts as zeros.
    """
    cdef Py_ssize_t depth = values.shape[0], height = values.shape[1], width = values.shape[2]
    cdef Py_ssize_t area = height * width, row, z, y, x, at
    cdef const float* level = &values[0, 0, 0]
    cdef int32_t* out = &basins[0, 0, 0]
    cdef float wz = weights[0], wy = weights[1], wx = weights[2], here
    cdef Ascent best
    with nogil:
        for row in range(start, stop):
            z, y = row // height, row % height
            for x in range(width):
                at = row * width + x
                here = level[at]
                if here <= 0:
                    continue
                best.slope, best.target = 0, at
                if x > 0:
                    best = select_steeper(best, wx * (level[at - 1] - here), at - 1, True)
                if y > 0:
                    best = select_steeper(best, wy * (level[at - width] - here), at - width, True)
                if z > 0:
                    best = select_steeper(best, wz * (level[at - area] - here), at - area, True)
                if x + 1 < width:
                    best = select_steeper(best, wx * (level[at + 1] - here), at + 1, False)
                if y + 1 < height:
                    best = select_steeper(best, wy * (level[at + width] - here), at + width, False)
                if z + 1 < depth:
                    best = select_steeper(best, wz * (level[at + area] - here), at + area, False)
                out[at] = <int32_t>(-1 - best.target)


def label_basins(int32_t[::1] basins, int32_t[::1] peaks):
    """Turn the steps of `find_steepest_ascent` into the numbers of their peaks, from 1 in raster order.

    Writes each peak's flat index to `peaks[number]`; returns their count.
    """
    cdef Py_ssize_t at, step, x, following
    cdef int32_t* out = &basins[0]
    cdef int32_t count = 0
    with nogil:
        for at in range(basins.shape[0]):
            if out[at] == -1 - at:
                count += 1
                out[at], peaks[count] = count, <int32_t>at
        for at in range(basins.shape[0]):
            step = at
            while out[step] < 0:
                step = -1 - out[step]
            x = at
            while out[x] < 0:
                following = -1 - out[x]
                out[x] = out[step]
                x = following
    return count


def find_saddles(
    const float[:, :, ::1] values, const int32_t[:, :, ::1] basins, int32_t[:, ::1] pairs, float[::1] levels
):
    """List the faces between two basins, with the lower value at each. Returns their count, which may not fit."""
    cdef Py_ssize_t depth = values.shape[0], height = values.shape[1], width = values.shape[2]
    cdef Py_ssize_t z, y, x, at, other, axis, count = 0
    cdef Py_ssize_t[3] strides
    cdef const float* level = &values[0, 0, 0]
    cdef const int32_t* ids = &basins[0, 0, 0]
    with nogil:
        for z in range(depth):
            for y in range(height):
                strides[1], strides[2] = width if y > 0 else 0, height * width if z > 0 else 0
                for x in range(width):
                    at = (z * height + y) * width + x
                    if not ids[at]:
                        continue
                    strides[0] = x > 0
                    for axis in range(3):
                        other = at - strides[axis]
                        if ids[other] != ids[at] and ids[other]:
                            if count < levels.shape[0]:
                                pairs[count, 0], pairs[count, 1] = ids[other], ids[at]
                                levels[count] = min(level[at], level[other])
                            count += 1
    return count


def merge_basins(
    const int32_t[:, ::1] pairs, const float[::1] levels, const float[::1] peaks, float ratio, float offset,
    int32_t[::1] parent,
):
    """Merge groups in descending order of saddles, unless a saddle is below `ratio * peak - offset` for both.

    `parent` starts as 0, 1, 2 ... and ends as the basin with the highest peak in each one's group.
    """
    cdef Py_ssize_t index
    cdef int32_t high, low
    with nogil:
        for index in range(levels.shape[0]):
            high, low = find_root(&parent[0], pairs[index, 0]), find_root(&parent[0], pairs[index, 1])
            if peaks[low] > peaks[high]:
                high, low = low, high
            if levels[index] >= ratio * peaks[low] - offset:
                parent[low] = high
        for index in range(parent.shape[0]):
            parent[index] = find_root(&parent[0], <int32_t>index)


def dilate_labels(
    int32_t[::1] labels, const float[::1] values, const Py_ssize_t[::1] offsets, Py_ssize_t steps,
    Py_ssize_t[::1] queue, int32_t[::1] new_labels,
):
    """In each step, an unlabelled pixel takes the label of its brightest labelled neighbour; of equals, the first.

    The arrays are flat and of one size, `labels` has a border of -1, and `offsets` lead to a pixel's neighbours.
    `queue` and `new_labels` are scratch. Only the pixels on the front are visited.
    """
    cdef Py_ssize_t start = 0, stop = 0, end, index, at, other, k, step, neighbour_count = offsets.shape[0]
    cdef float best
    cdef int32_t label
    cdef bint better
    with nogil:
        for at in range(labels.shape[0] if steps > 0 else 0):
            if labels[at] > 0:
                for k in range(neighbour_count):
                    other = at + offsets[k]
                    if labels[other] == 0:
                        labels[other], queue[stop] = -1, other
                        stop += 1
        for step in range(steps):
            for index in range(start, stop):
                best, label = -INFINITY, 0
                for k in range(neighbour_count):
                    other = queue[index] + offsets[k]
                    better = (labels[other] > 0) & (values[other] > best)
                    label = labels[other] if better else label
                    best = values[other] if better else best
                new_labels[index] = label
            end = stop
            for index in range(start, end):
                labels[queue[index]] = new_labels[index]
                for k in range(neighbour_count if step + 1 < steps else 0):
                    other = queue[index] + offsets[k]
                    if labels[other] == 0:
                        labels[other], queue[stop] = -1, other
                        stop += 1
            start = end
