"""Find the parts of an image that are so flat and dark that they can hold no nucleus."""

from libc.stdint cimport uint8_t

from rows cimport clamp, const_row, row
from scratch cimport allocate_zeros, release

cdef enum:
    CELL = 4

block_side = 2 * CELL


cdef inline void average_cells(row means, row sums, const float[:, ::1] plane, Py_ssize_t top, Py_ssize_t count) noexcept nogil:
    """The means of `count` cells in a row, and one repeat at each end. The plane's edges repeat."""
    cdef Py_ssize_t height = plane.shape[0], width = plane.shape[1], x
    cdef const float* rows[CELL]
    for x in range(CELL):
        rows[x] = &plane[clamp(top + x, height), 0]
    for x in range(width):
        sums[x] = (rows[0][x] + rows[1][x]) + (rows[2][x] + rows[3][x])
    for x in range(width, CELL * count):
        sums[x] = sums[width - 1]
    for x in range(count):
        means[x + 1] = ((sums[CELL * x] + sums[CELL * x + 1]) + (sums[CELL * x + 2] + sums[CELL * x + 3])) / (CELL * CELL)
    means[0], means[count + 1] = means[1], means[count]


cdef inline void mark_seeds(uint8_t* seeds, row minima, const_row above, const_row means, const_row below,
                            const_row deviations, Py_ssize_t count, float max_level, float max_rise,
                            float max_relative_rise) noexcept nogil:
    cdef Py_ssize_t x
    cdef float rise
    for x in range(count + 2):
        minima[x] = min(above[x], means[x], below[x])
    for x in range(count):
        rise = means[x + 1] - min(minima[x], minima[x + 1], minima[x + 2])
        seeds[x] = (means[x + 1] > max_level) | (rise > max_rise) | (rise > max_relative_rise * deviations[x])


def find_occupied_blocks(const float[:, ::1] compressed, const float[:, ::1] deviation, float max_level, float max_rise,
                         float max_relative_rise, uint8_t[:, ::1] out):
    """Set to 1 the blocks of 2 x 2 cells in `out` that contain or touch a cell that is not flat, and the others to 0.

    A cell is flat if its mean is at most `max_level`, and exceeds that of its lowest neighbour by at most `max_rise`
    and at most `max_relative_rise` times the `deviation`.
    """
    cdef Py_ssize_t rows = 2 * out.shape[0], columns = 2 * out.shape[1], pitch = columns + 2, y, x
    cdef Py_ssize_t height = compressed.shape[0], width = compressed.shape[1]
    cdef float* means = <float*>allocate_zeros((rows + CELL + 2) * pitch * sizeof(float) + (rows + 2) * pitch)
    cdef float* line = means + rows * pitch
    cdef float* deviations = line + CELL * pitch
    cdef uint8_t* seeds = <uint8_t*>(deviations + 2 * pitch)  # with a margin of one cell
    cdef uint8_t* top
    with nogil:
        for y in range(rows):
            average_cells(means + y * pitch, line, compressed, CELL * y, columns)
        for y in range(rows):
            for x in range(columns):
                deviations[x] = deviation[min(CELL * y + 1, height - 1), min(CELL * x + 1, width - 1)]
            mark_seeds(seeds + (y + 1) * pitch + 1, line, means + clamp(y - 1, rows) * pitch, means + y * pitch,
                       means + clamp(y + 1, rows) * pitch, deviations, columns, max_level, max_rise, max_relative_rise)
        for y in range(out.shape[0]):
            top = seeds + 2 * y * pitch
            for x in range(pitch):
                top[x] |= top[x + pitch] | top[x + 2 * pitch] | top[x + 3 * pitch]
            for x in range(out.shape[1]):
                out[y, x] = top[2 * x] | top[2 * x + 1] | top[2 * x + 2] | top[2 * x + 3]
    release(means)
