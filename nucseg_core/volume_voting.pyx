"""Group foreground voxels by the centre that their offsets vote for."""

from libc.math cimport floorf
from libc.stdint cimport int32_t

from rows cimport const_row, row
from stack_proposals cimport LOGIT, OFFSET_UNIT, OFFSET_X, OFFSET_Y, OFFSET_Z, get_line, get_voxel

import numpy as np

cdef enum:
    MARGIN = 3  # round the votes, for smoothing and climbing without bounds checks


cdef inline Py_ssize_t locate_vote(Py_ssize_t index, float offset, Py_ssize_t size, float* fraction) noexcept nogil:
    """The vote's index along one axis. The fraction does not depend on `index`, so blocks agree."""
    cdef float whole = floorf(OFFSET_UNIT * offset)
    fraction[0] = OFFSET_UNIT * offset - whole
    return min(max(index + <Py_ssize_t>whole, -1), size - 1) + MARGIN


cdef inline void smooth_values(row out, const_row values, Py_ssize_t step, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(step, count - step):
        out[i] = (values[i - step] + values[i + step]) + (values[i] + values[i])


cdef inline void smooth_planes(row plane, row previous, const_row following, Py_ssize_t count) noexcept nogil:
    """Filter `plane` in place, and leave its former values in `previous`."""
    cdef Py_ssize_t i
    cdef float value
    for i in range(count):
        value = plane[i]
        plane[i], previous[i] = (previous[i] + following[i]) + (value + value), value


cdef int32_t find_peak(const float* density, int32_t* peaks, Py_ssize_t at, Py_ssize_t area, Py_ssize_t pitch) noexcept nogil:
    """The local maximum that steepest ascent reaches from `at`. `peaks` caches it."""
    cdef Py_ssize_t best = at, other, dz, dy, dx
    if not peaks[at]:
        for dz in range(-1, 2):
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    other = at + dz * area + dy * pitch + dx
                    if density[other] > density[best]:
                        best = other
        peaks[at] = <int32_t>at if best == at else find_peak(density, peaks, best, area, pitch)
    return peaks[at]


cdef void fill_fragment(int32_t* labels, int32_t* queue, Py_ssize_t seed, int32_t label, Py_ssize_t depth,
                        Py_ssize_t height, Py_ssize_t width) noexcept nogil:
    """Give `label` to the 6-connected voxels with the value of `seed`. The `queue` holds the first voxels of runs."""
    cdef Py_ssize_t count = 1, line, first, last, at, side
    cdef Py_ssize_t[4] steps
    cdef int32_t value = labels[seed]
    queue[0], labels[seed] = <int32_t>seed, label
    while count:
        count -= 1
        first = last = queue[count]
        line = first // width
        while first > line * width and labels[first - 1] == value:
            first -= 1
            labels[first] = label
        while last + 1 < (line + 1) * width and labels[last + 1] == value:
            last += 1
            labels[last] = label
        steps[0], steps[1] = -width * (line % height > 0), width * (line % height < height - 1)
        steps[2], steps[3] = -width * height * (line >= height), width * height * (line // height < depth - 1)
        for side in range(4):
            for at in range(last + steps[side], first + steps[side] - 1, -1):
                if labels[at] == value and (at == first + steps[side] or labels[at - 1] != value):
                    queue[count], labels[at] = <int32_t>at, label
                    count += 1


def find_fragments(const float[:, :, :, ::1] outputs, float min_logit, int32_t[:, :, ::1] labels):
    """Label, in raster order, the 6-connected sets of voxels above `min_logit` whose votes climb to one maximum.

    Returns their count.
    """
    cdef Py_ssize_t depth = labels.shape[0], height = labels.shape[1], width = labels.shape[2]
    cdef Py_ssize_t pitch = width + 2 * MARGIN, area = pitch * (height + 2 * MARGIN), size = area * (depth + 2 * MARGIN)
    cdef float[::1] density = np.zeros(size, np.float32)
    cdef int32_t[::1] peaks = np.zeros(size, np.int32)
    cdef float[:, ::1] scratch = np.zeros((2, area), np.float32)
    cdef int32_t* flat = &labels[0, 0, 0]
    cdef const float* line
    cdef const float* voxel
    cdef float* cell
    cdef Py_ssize_t z, y, x, at, k
    cdef int32_t count = 0
    cdef float dz, dy, dx, weight, one = 1, half = 0.5
    with nogil:
        for z in range(depth):
            for y in range(height):
                line = get_line(outputs, z, y)
                for x in range(width):
                    voxel, labels[z, y, x] = get_voxel(line, x), 0
                    if voxel[LOGIT] > min_logit:
                        at = (locate_vote(z, voxel[OFFSET_Z], depth, &dz) * area
                              + locate_vote(y, voxel[OFFSET_Y], height, &dy) * pitch
                              + locate_vote(x, voxel[OFFSET_X], width, &dx))
                        for k in range(4):
                            cell = &density[at + (k >> 1) * area + (k & 1) * pitch]
                            weight = (dz if k >> 1 else one - dz) * (dy if k & 1 else one - dy)
                            cell[0] += weight * (one - dx)
                            cell[1] += weight * dx
                        labels[z, y, x] = <int32_t>(at + area * (dz > half) + pitch * (dy > half) + (dx > half))
        for z in range(1, depth + 2 * MARGIN):
            smooth_values(&scratch[0, 0], &density[z * area], 1, area)
            smooth_values(&density[z * area], &scratch[0, 0], pitch, area)
            smooth_planes(&density[(z - 1) * area], &scratch[1, 0], &density[z * area], area)
        for at in range(depth * height * width):
            if flat[at]:
                flat[at] = -find_peak(&density[0], &peaks[0], flat[at], area, pitch)
        for at in range(depth * height * width):
            if flat[at] < 0:
                count += 1
                fill_fragment(flat, &peaks[0], at, count, depth, height, width)
    return count
