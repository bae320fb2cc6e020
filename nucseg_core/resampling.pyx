"""Resample an image by any factor, with a box filter."""

from libc.math cimport ceil, floor
from libc.stdint cimport int32_t

from quads cimport add_quads, load_quad, quad, scale_quad, store_quad
from rows cimport clamp, const_row, pixel, row
from scratch cimport allocate_zeros, release


cdef inline Py_ssize_t find_first_input(Py_ssize_t index, double step) noexcept nogil:
    return <Py_ssize_t>floor((index + 0.5) * step - max(step, 1) / 2)


cdef inline float compute_weight(Py_ssize_t index, Py_ssize_t source, double step) noexcept nogil:
    """The weight of input pixel `source` in output pixel `index`."""
    cdef double width = max(step, 1), low = (index + 0.5) * step - width / 2
    return <float>(max(min(low + width, source + 1) - max(low, source), 0) / width)


cdef inline void combine_two_rows(row sums, const pixel* first, float first_weight, const pixel* second,
                                  float second_weight, Py_ssize_t count, bint add) noexcept nogil:
    cdef Py_ssize_t i
    if add:
        for i in range(count):
            sums[i] += first_weight * first[i] + second_weight * second[i]
    else:
        for i in range(count):
            sums[i] = first_weight * first[i] + second_weight * second[i]


cdef inline void reduce_grey(float* out, const float* sums, const int32_t* firsts, const float* weights,
                             Py_ssize_t count, Py_ssize_t group_count) noexcept nogil:
    """Each input is added to a group of four output pixels. Two groups advance together to hide the latency."""
    cdef Py_ssize_t group, k
    cdef const float* left
    cdef const float* right
    cdef quad first, second
    for group in range(0, group_count, 2):
        left, right = sums + firsts[group], sums + firsts[group + 1]
        first, second = scale_quad(load_quad(weights), left[0]), scale_quad(load_quad(weights + 4 * count), right[0])
        for k in range(1, count):
            first = add_quads(first, scale_quad(load_quad(weights + 4 * k), left[k]))
            second = add_quads(second, scale_quad(load_quad(weights + 4 * (count + k)), right[k]))
        store_quad(out + 4 * group, first)
        store_quad(out + 4 * group + 4, second)
        weights += 8 * count


cdef inline void reduce_channels(float* out, const float* sums, const int32_t* firsts, const float* weights,
                                 Py_ssize_t count, Py_ssize_t channels, Py_ssize_t width) noexcept nogil:
    """Four channels at a time. The next pixel overwrites what a store puts past the last channel."""
    cdef Py_ssize_t x, part, k
    cdef const float* values
    cdef quad total
    for x in range(width):
        for part in range((channels + 3) // 4):
            values = sums + firsts[x] * channels + 4 * part
            total = scale_quad(load_quad(values), weights[x * count])
            for k in range(1, count):
                total = add_quads(total, scale_quad(load_quad(values + k * channels), weights[x * count + k]))
            store_quad(out + x * channels + 4 * part, total)


cdef inline void copy_row(row out, const_row values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = values[i]


def resample_box(const pixel[:, :, ::1] image, double step, float[:, :, ::1] out, Py_ssize_t start, Py_ssize_t stop):
    """Rows start..stop of the means over squares `step` pixels apart; edges repeat.

    The squares are at least one pixel wide, so a `step` below 1 interpolates linearly.
    """
    cdef Py_ssize_t height = image.shape[0], channels = image.shape[2], length = image.shape[1] * channels
    cdef Py_ssize_t width = out.shape[1], group_size = 4 if channels == 1 else 1, count = 0, y, x, k, first, last
    cdef Py_ssize_t group_count = (width + 7) // 8 * 8 // group_size
    for x in range(0, group_count * group_size, group_size):
        last = <Py_ssize_t>ceil((x + group_size - 0.5) * step + max(step, 1) / 2)
        count = max(count, last - find_first_input(x, step))
    cdef Py_ssize_t padded_length = max(length, (last + count) * channels) + 4, weight_count = group_count * group_size * count
    cdef Py_ssize_t margin = (channels + 15) // 16 * 16
    cdef float* memory = <float*>allocate_zeros(4 * (margin + padded_length + weight_count + group_count + (width + 8) * channels))
    cdef float* sums = memory + margin
    cdef float* weights = sums + padded_length
    cdef int32_t* firsts = <int32_t*>(weights + weight_count)
    cdef float* line = weights + weight_count + group_count
    with nogil:
        for x in range(group_count):
            firsts[x] = <int32_t>find_first_input(x * group_size, step)
        for x in range(width):
            first = firsts[x // group_size]
            for k in range(find_first_input(x, step), <Py_ssize_t>ceil((x + 0.5) * step + max(step, 1) / 2)):
                weights[(x // group_size * count + k - first) * group_size + x % group_size] = compute_weight(x, k, step)
        for y in range(start, stop):
            first, last = find_first_input(y, step), <Py_ssize_t>ceil((y + 0.5) * step + max(step, 1) / 2)
            for k in range(first, last, 2):
                combine_two_rows(sums, &image[clamp(k, height), 0, 0], compute_weight(y, k, step),
                                 &image[clamp(k + 1, height), 0, 0], compute_weight(y, k + 1, step), length, k > first)
            for x in range(channels):
                sums[x - channels] = sums[x]
            for x in range(length, min(length + count * channels, padded_length)):
                sums[x] = sums[x - channels]
            # The common cases are spelt out, because only constant counts unroll.
            if step == 1:
                copy_row(&out[y, 0, 0], sums, length)
                continue
            elif channels == 1 and step == 2:
                for x in range(width):
                    line[x] = <float>0.5 * (sums[2 * x] + sums[2 * x + 1])
            elif channels == 1:
                reduce_grey(line, sums, firsts, weights, count, group_count)
            elif channels == 3 and count == 2:
                reduce_channels(line, sums, firsts, weights, 2, 3, width)
            elif channels == 3 and count == 3:
                reduce_channels(line, sums, firsts, weights, 3, 3, width)
            elif channels == 3:
                reduce_channels(line, sums, firsts, weights, count, 3, width)
            else:
                reduce_channels(line, sums, firsts, weights, count, channels, width)
            copy_row(&out[y, 0, 0], line, width * channels)
    release(memory)
