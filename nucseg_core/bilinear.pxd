# Bilinear interpolation, a chunk of a row at a time so that the arithmetic vectorises.

from cython cimport floating
from libc.stdint cimport int32_t
from libc.string cimport memcpy

cdef enum:
    CHUNK = 128


cdef struct Axis:
    int32_t[CHUNK] first  # index of the pixel before the position
    int32_t[CHUNK] step  # to the pixel after it: 0 outside the plane, where the slope is 0
    float[CHUNK] fraction  # weight of the pixel after it


cdef inline void locate_cells(
    Axis* axis, float origin, float slope, const float* flow, int32_t left, Py_ssize_t count, int32_t length
) noexcept nogil:
    """Positions ``origin + slope * (left + x) + flow[x]``, clipped to the axis. `flow` may be NULL."""
    cdef float position, clipped, zero = 0, last = <float>(length - 1)
    cdef int32_t x, first
    for x in range(<int32_t>count):
        position = origin + slope * <float>(left + x) + (flow[x] if flow != NULL else zero)
        clipped = position if position > zero else zero
        clipped = clipped if clipped < last else last
        first = min(<int32_t>clipped, length - 1)
        axis.first[x] = first
        axis.step[x] = (position >= zero) & (first < length - 1)
        axis.fraction[x] = clipped - <float>first


cdef inline void interpolate_cells(
    const floating* plane, int32_t width, const Axis* rows, const Axis* columns, Py_ssize_t count,
    floating* values, floating* row_slopes, floating* column_slopes,
) noexcept nogil:
    """The interpolant at the located positions and, unless `row_slopes` is NULL, its two derivatives."""
    cdef Py_ssize_t[CHUNK] upper_offsets, lower_offsets
    cdef floating[2 * CHUNK] upper_pairs, lower_pairs
    cdef floating upper, lower, upper_slope, lower_slope, zero = 0
    cdef int32_t last_pair = max(width - 2, 0)
    cdef Py_ssize_t x
    for x in range(count):
        upper_offsets[x] = <Py_ssize_t>rows.first[x] * width + min(columns.first[x], last_pair)
        lower_offsets[x] = upper_offsets[x] + rows.step[x] * width
    for x in range(count):
        if width > 1:  # one load for two adjacent pixels
            memcpy(&upper_pairs[2 * x], plane + upper_offsets[x], 2 * sizeof(floating))
            memcpy(&lower_pairs[2 * x], plane + lower_offsets[x], 2 * sizeof(floating))
        else:
            upper_pairs[2 * x] = upper_pairs[2 * x + 1] = plane[upper_offsets[x]]
            lower_pairs[2 * x] = lower_pairs[2 * x + 1] = plane[lower_offsets[x]]
    for x in range(count):
        upper, upper_slope = upper_pairs[2 * x], upper_pairs[2 * x + 1]
        lower, lower_slope = lower_pairs[2 * x], lower_pairs[2 * x + 1]
        if columns.first[x] > last_pair:
            upper, lower = upper_slope, lower_slope
        upper_slope = upper_slope - upper if columns.step[x] else zero
        lower_slope = lower_slope - lower if columns.step[x] else zero
        upper += columns.fraction[x] * upper_slope
        lower += columns.fraction[x] * lower_slope
        values[x] = upper + rows.fraction[x] * (lower - upper)
        if row_slopes != NULL:
            row_slopes[x] = lower - upper
            column_slopes[x] = upper_slope + rows.fraction[x] * (lower_slope - upper_slope)
