"""Whole-plane filters: channel mixing with binning, and smoothing."""

from rows cimport clamp, const_row, pixel, row

import numpy as np


cdef inline void add_pixels(row sums, const pixel* line, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        sums[i] += line[i]


cdef inline void add_strided(row out, const_row sums, Py_ssize_t stride, float weight, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] += weight * sums[i * stride]


cdef inline void mix_pixels(row out, const pixel* line, const_row weights, Py_ssize_t channels, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, channel
    cdef float total
    for i in range(count):
        total = weights[0] * line[i * channels]
        for channel in range(1, channels):
            total += weights[channel] * line[i * channels + channel]
        out[i] = total


def mix_and_bin(const pixel[:, :, ::1] image, const float[::1] weights, Py_ssize_t binning, float[:, ::1] out):
    """The weighted channel sum, averaged over squares; the last row and column repeat."""
    cdef Py_ssize_t height = image.shape[0], width = image.shape[1], channels = image.shape[2]
    cdef Py_ssize_t columns = out.shape[1], stride = binning * channels, y, i, column, channel
    cdef float[::1] sums = np.empty(columns * stride, np.float32)
    cdef float weight
    with nogil:
        for y in range(out.shape[0]):
            if stride == 1:
                mix_pixels(&out[y, 0], &image[y, 0, 0], &weights[0], 1, columns)
                continue
            if stride == channels == 3:
                mix_pixels(&out[y, 0], &image[y, 0, 0], &weights[0], 3, columns)
                continue
            for i in range(width * channels):
                sums[i] = 0
            for i in range(binning):
                add_pixels(&sums[0], &image[clamp(y * binning + i, height), 0, 0], width * channels)
            for i in range(width * channels, columns * stride):
                sums[i] = sums[i - channels]
            for i in range(columns):
                out[y, i] = 0
            for channel in range(channels):
                weight = weights[channel] / (binning * binning)
                if weight == 0:
                    continue
                for column in range(binning):
                    i = column * channels + channel
                    # The common strides are spelt out, because only a constant one vectorises.
                    if stride == 2:
                        add_strided(&out[y, 0], &sums[i], 2, weight, columns)
                    elif stride == 3:
                        add_strided(&out[y, 0], &sums[i], 3, weight, columns)
                    else:
                        add_strided(&out[y, 0], &sums[i], stride, weight, columns)


cdef inline void scale_row(row out, const_row line, float weight, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = weight * line[i]


cdef inline void add_pair(row out, const_row one, const_row other, float weight, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] += weight * (one[i] + other[i])


def smooth(const float[:, ::1] plane, const float[::1] taps, float[:, ::1] out, Py_ssize_t start, Py_ssize_t stop):
    """Rows start..stop of a separable symmetric filter, whose `taps` run from the centre out; edges repeat."""
    cdef Py_ssize_t height = plane.shape[0], width = plane.shape[1], radius = taps.shape[0] - 1, y, k
    cdef float[::1] padded = np.empty(width + 2 * radius, np.float32)
    cdef float* line = &padded[radius]
    with nogil:
        for y in range(start, stop):
            scale_row(line, &plane[y, 0], taps[0], width)
            for k in range(1, radius + 1):
                add_pair(line, &plane[clamp(y - k, height), 0], &plane[clamp(y + k, height), 0], taps[k], width)
            for k in range(1, radius + 1):
                line[-k] = line[0]
                line[width - 1 + k] = line[width - 1]
            scale_row(&out[y, 0], line, taps[0], width)
            for k in range(1, radius + 1):
                add_pair(&out[y, 0], line - k, line + k, taps[k], width)
