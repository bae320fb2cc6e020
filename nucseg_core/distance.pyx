"""Distances to the background, and extremes over windows."""

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t

from rows cimport const_row, row


cdef inline void update_minimum(row out, const_row other, float offset, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(width):
        out[x] = other[x] + offset if other[x] + offset < out[x] else out[x]


cdef inline bint has_value_above(const_row line, float level, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t x
    cdef int found = 0
    for x in range(width):
        found |= line[x] > level
    return found


def compute_row_distances(const uint8_t[:, ::1] mask, float[:, ::1] out, float step, float limit):
    """The squared distance along each row to the nearest 0, at most `limit` squared."""
    cdef Py_ssize_t y, x, start, stop, width = mask.shape[1]
    cdef float distance
    with nogil:
        for y in range(mask.shape[0]):
            stop = 0
            while stop < width:
                while stop < width and not mask[y, stop]:
                    out[y, stop] = 0
                    stop += 1
                start = stop
                while stop < width and mask[y, stop]:
                    stop += 1
                for x in range(start, stop):
                    distance = min(step * (x - start + 1), limit) if start > 0 else limit
                    distance = min(step * (stop - x), distance) if stop < width else distance
                    out[y, x] = distance * distance


def extend_distances(const float[:, :, ::1] squares, float[:, :, ::1] out, float step):
    """Take the middle axis into squared distances. The cost grows with the largest of them."""
    cdef Py_ssize_t outer, y, x, shift, block, width, length = squares.shape[1]
    cdef float offset
    cdef float* line
    with nogil:
        for outer in range(squares.shape[0]):
            for y in range(length):
                for block in range((squares.shape[2] + 127) // 128):
                    x = 128 * block
                    width = min(128, squares.shape[2] - x)
                    line = &out[outer, y, x]
                    for shift in range(width):
                        line[shift] = squares[outer, y, x + shift]
                    for shift in range(1, length):
                        offset = (step * shift) * (step * shift)
                        if not has_value_above(line, offset, width):
                            break
                        if y >= shift:
                            update_minimum(line, &squares[outer, y - shift, x], offset, width)
                        if y + shift < length:
                            update_minimum(line, &squares[outer, y + shift, x], offset, width)


cdef inline void take_maximum(row out, const_row a, const_row b, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(size):
        out[x] = a[x] if a[x] > b[x] else b[x]


cdef inline void scale_row(row out, const_row line, float factor, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(size):
        out[x] = factor * line[x]


def filter_extremum(float[:, :, ::1] values, Py_ssize_t radius, float sign, float[:, :, ::1] scratch):
    """In place: the maximum (`sign` 1) or minimum (-1) within `radius` along the middle axis.

    `scratch` has shape (2, length + 2 * radius, strip): that many columns are done at a time.
    """
    cdef Py_ssize_t length = values.shape[1], inner = values.shape[2], strip = scratch.shape[2]
    cdef Py_ssize_t outer, block, x, y, width, covered, shift
    cdef float* source
    cdef float* target
    with nogil:
        for outer in range(values.shape[0]):
            for block in range((inner + strip - 1) // strip):
                x = block * strip
                width = min(strip, inner - x)
                source, target = &scratch[0, 0, 0], &scratch[1, 0, 0]
                for y in range(radius * width):
                    source[y] = source[(radius + length) * width + y] = -INFINITY
                if width == inner:
                    scale_row(source + radius * width, &values[outer, 0, 0], sign, length * width)
                else:
                    for y in range(length):
                        scale_row(source + (radius + y) * width, &values[outer, y, x], sign, width)
                covered = 1
                while covered < 2 * radius + 1:
                    shift = min(covered, 2 * radius + 1 - covered)
                    covered += shift
                    take_maximum(target, source, source + shift * width, (length + 2 * radius + 1 - covered) * width)
                    source, target = target, source
                if width == inner:
                    scale_row(&values[outer, 0, 0], source, sign, length * width)
                else:
                    for y in range(length):
                        scale_row(&values[outer, y, x], source + y * width, sign, width)
