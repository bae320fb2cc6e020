"""Sums over the regions of a volume, and over the faces that they share."""

from libc.math cimport fabsf, sqrtf
from libc.stdint cimport int32_t

from stack_proposals cimport LOGIT, OFFSET_UNIT, OFFSET_X, OFFSET_Y, OFFSET_Z, get_line, get_voxel

import numpy as np

region_columns = (
    "volume", "z", "y", "x", "zz", "yy", "xx", "zy", "zx", "yx", "vote_z", "vote_y", "vote_x", "vote_square",
    "logit", "certainty", "stain", "stain_square", "local", "local_square",
    "border", "free_faces", "edge_stain", "edge_local", "edge_logit", "outer_stain",
)
contact_columns = ("faces", "z_faces", "jump", "logit", "local")

cdef enum:
    BORDER = 20
    CONTACT_COLUMNS = 5


cdef struct Voxel:
    const float* outputs
    const float* inputs
    int32_t label


cdef inline void add_voxel(double* sums, Voxel voxel, double z, double y, double x) noexcept nogil:
    cdef double vote_z = z + OFFSET_UNIT * voxel.outputs[OFFSET_Z], vote_y = y + OFFSET_UNIT * voxel.outputs[OFFSET_Y]
    cdef double vote_x = x + OFFSET_UNIT * voxel.outputs[OFFSET_X], logit = voxel.outputs[LOGIT]
    cdef double stain = voxel.inputs[0], local = voxel.inputs[1]
    cdef double[BORDER] values = [
        1, z, y, x, z * z, y * y, x * x, z * y, z * x, y * x,
        vote_z, vote_y, vote_x, vote_z * vote_z + vote_y * vote_y + vote_x * vote_x,
        logit, logit / (1 + fabsf(<float>logit)), stain, stain * stain, local, local * local,
    ]
    cdef int k
    for k in range(BORDER):
        sums[k] += values[k]


cdef inline void add_free_face(double* sums, Voxel inside, Voxel outside) noexcept nogil:
    sums[BORDER + 1] += 1
    sums[BORDER + 2] += inside.inputs[0] - outside.inputs[0]
    sums[BORDER + 3] += inside.inputs[1] - outside.inputs[1]
    sums[BORDER + 4] += inside.outputs[LOGIT] - outside.outputs[LOGIT]
    sums[BORDER + 5] += outside.inputs[0]


cdef inline void add_contact(double* sums, Voxel first, Voxel second, int axis) noexcept nogil:
    """`second` follows `first` along `axis`. The jump is the distance between their votes."""
    cdef float square = 0, difference
    cdef int k
    for k in range(3):
        difference = OFFSET_UNIT * (second.outputs[OFFSET_Z * (k + 1)] - first.outputs[OFFSET_Z * (k + 1)]) + (k == axis)
        square += difference * difference
    sums[0] += 1
    sums[1] += axis == 0
    sums[2] += sqrtf(square)
    sums[3] += min(first.outputs[LOGIT], second.outputs[LOGIT])
    sums[4] += min(first.inputs[1], second.inputs[1])


def sum_regions(const int32_t[:, :, ::1] labels, Py_ssize_t count, const float[:, :, :, ::1] outputs,
                const float[:, :, :, ::1] inputs):
    """Return the sums of the labels 0..`count`, the adjacent (lower, higher) labels, and the sums over their faces."""
    capacity = 8 * count + 8
    while (result := sum_with_capacity(labels, count, outputs, inputs, capacity)) is None:
        capacity *= 4
    return result


cdef sum_with_capacity(const int32_t[:, :, ::1] labels, Py_ssize_t count, const float[:, :, :, ::1] outputs,
                       const float[:, :, :, ::1] inputs, Py_ssize_t capacity):
    """Return None if there are `capacity` pairs or more."""
    cdef Py_ssize_t depth = labels.shape[0], height = labels.shape[1], width = labels.shape[2], z, y, x, pair, pair_count = 0
    cdef double[:, ::1] sums = np.zeros((count + 1, len(region_columns)))
    cdef double[:, ::1] contacts = np.zeros((capacity, CONTACT_COLUMNS))
    # The pairs of each lower label form a linked list. Pair 0 ends it.
    cdef int32_t[:, ::1] pairs = np.zeros((capacity, 3), np.int32)
    cdef int32_t[::1] heads = np.zeros(count + 1, np.int32)
    cdef Py_ssize_t[3] other
    cdef Voxel voxel, neighbour
    cdef int32_t low, high
    cdef int axis
    with nogil:
        for z in range(depth):
            for y in range(height):
                for x in range(width):
                    voxel.label = labels[z, y, x]
                    if not (voxel.label | labels[z - (z > 0), y, x] | labels[z, y - (y > 0), x] | labels[z, y, x - (x > 0)]):
                        continue
                    voxel.outputs, voxel.inputs = get_voxel(get_line(outputs, z, y), x), &inputs[z, y, x, 0]
                    if voxel.label:
                        add_voxel(&sums[voxel.label, 0], voxel, z, y, x)
                        sums[voxel.label, BORDER] += ((z == 0) + (z == depth - 1) + (y == 0) + (y == height - 1)
                                                      + (x == 0) + (x == width - 1))
                    for axis in range(3):
                        other[0], other[1], other[2] = z, y, x
                        other[axis] -= other[axis] > 0
                        neighbour.label = labels[other[0], other[1], other[2]]
                        if neighbour.label == voxel.label:
                            continue
                        neighbour.outputs = get_voxel(get_line(outputs, other[0], other[1]), other[2])
                        neighbour.inputs = &inputs[other[0], other[1], other[2], 0]
                        if not neighbour.label:
                            add_free_face(&sums[voxel.label, 0], voxel, neighbour)
                        elif not voxel.label:
                            add_free_face(&sums[neighbour.label, 0], neighbour, voxel)
                        else:
                            low, high = min(voxel.label, neighbour.label), max(voxel.label, neighbour.label)
                            pair = heads[low]
                            while pair and pairs[pair, 1] != high:
                                pair = pairs[pair, 2]
                            if not pair:
                                pair = pair_count = pair_count + 1
                                if pair == capacity:
                                    with gil:
                                        return None
                                pairs[pair, 0], pairs[pair, 1], pairs[pair, 2], heads[low] = low, high, heads[low], <int32_t>pair
                            add_contact(&contacts[pair, 0], neighbour, voxel, axis)
    return np.asarray(sums), np.asarray(pairs)[1 : pair_count + 1, :2], np.asarray(contacts)[1 : pair_count + 1]
