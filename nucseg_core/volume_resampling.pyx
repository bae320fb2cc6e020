"""Mix the channels of a volume and apply a linear filter along each axis, at any output size."""

from libc.stdint cimport int32_t
from libc.string cimport memset

from rows cimport const_row, pixel, row

import numpy as np


cdef inline void add_weighted(row sums, const pixel* values, Py_ssize_t stride, float weight, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if weight and stride == 1:
        for i in range(count):
            sums[i] += weight * values[i]
    elif weight:
        for i in range(count):
            sums[i] += weight * values[i * stride]


cdef inline void add_gathered(row sums, const_row values, const int32_t* indices, const_row weights, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        sums[i] += weights[i] * values[indices[i]]


def resample_volume(const pixel[:, :, :, ::1] image, const float[::1] mix,
                    const int32_t[:, ::1] z_indices, const float[:, ::1] z_weights,
                    const int32_t[:, ::1] y_indices, const float[:, ::1] y_weights,
                    const int32_t[:, ::1] x_indices, const float[:, ::1] x_weights,
                    float[:, :, ::1] out, Py_ssize_t start, Py_ssize_t stop):
    """Planes start..stop of `out`. Along an axis, output i is the sum over k of weights[k, i] * input[indices[k, i]]."""
    cdef Py_ssize_t height = image.shape[1], width = image.shape[2], channels = image.shape[3], z, y, k, channel
    cdef float[:, ::1] plane = np.empty((height + 1, width), np.float32)
    cdef float* line = &plane[height, 0]
    with nogil:
        for z in range(start, stop):
            for y in range(height):
                memset(&plane[y, 0], 0, width * sizeof(float))
                for k in range(z_indices.shape[0]):
                    for channel in range(channels):
                        add_weighted(&plane[y, 0], &image[z_indices[k, z], y, 0, channel], channels,
                                     z_weights[k, z] * mix[channel], width)
            for y in range(out.shape[1]):
                memset(line, 0, width * sizeof(float))
                for k in range(y_indices.shape[0]):
                    add_weighted(line, <const float*>&plane[y_indices[k, y], 0], 1, y_weights[k, y], width)
                memset(&out[z, y, 0], 0, out.shape[2] * sizeof(float))
                for k in range(x_indices.shape[0]):
                    add_gathered(&out[z, y, 0], line, &x_indices[k, 0], &x_weights[k, 0], out.shape[2])
