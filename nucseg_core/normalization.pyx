"""The four input planes of the networks."""

from libc.math cimport fabsf
from libc.string cimport memset

from compression cimport compress
from rows cimport clamp, const_row, row
from scratch cimport allocate_zeros, release

cdef enum:
    CELL = 4
    RADIUS = 3
    HALO = 2 * (RADIUS + 1) * CELL  # rows: two smoothings, each followed by an interpolation

cell_side = CELL

cdef float[2 * RADIUS + 1] TAPS = [1, 3, 5, 6, 5, 3, 1]


cdef inline float limit(float value) noexcept nogil:
    cdef float bound = 4
    return min(bound, max(-bound, value))


cdef inline void add_scaled(row out, const_row values, float weight, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] += weight * values[i]


cdef inline void add_cells(row cells, const_row line, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(count):
        cells[x] += (line[CELL * x] + line[CELL * x + 1]) + (line[CELL * x + 2] + line[CELL * x + 3])


cdef inline float count_weighted_pixels(Py_ssize_t cell, Py_ssize_t size) noexcept nogil:
    cdef float total = 0
    cdef Py_ssize_t k
    for k in range(max(cell - RADIUS, 0), cell + RADIUS + 1):
        total += TAPS[k - cell + RADIUS] * min(max(size - CELL * k, 0), CELL)
    return total


cdef void smooth_cells(const float* sums, Py_ssize_t height, Py_ssize_t width, float* line, float* weights,
                       float* means) noexcept nogil:
    """From sums over cells to weighted means over the pixels of 7 x 7 cells, with one repeated column on each side."""
    cdef Py_ssize_t rows = (height + CELL - 1) // CELL, columns = (width + CELL - 1) // CELL, y, x, k
    cdef float* out
    cdef float weight
    for x in range(columns):
        weights[x] = 1 / count_weighted_pixels(x, width)
    for y in range(rows):
        memset(line, 0, (columns + 2 * RADIUS) * sizeof(float))
        weight, out = 1 / count_weighted_pixels(y, height), means + y * (columns + 2) + 1
        for k in range(max(y - RADIUS, 0), min(y + RADIUS + 1, rows)):
            add_scaled(line + RADIUS, sums + k * columns, weight * TAPS[k - y + RADIUS], columns)
        memset(out, 0, columns * sizeof(float))
        for k in range(2 * RADIUS + 1):
            add_scaled(out, line + k, TAPS[k], columns)
        for x in range(columns):
            out[x] *= weights[x]
        (out - 1)[0], out[columns] = out[0], out[columns - 1]


cdef inline void interpolate_row(const float* means, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t y, row blend,
                                 row out) noexcept nogil:
    """Row `y` of the bilinear interpolation of the cells' `means`."""
    cdef Py_ssize_t below = (y + CELL // 2) // CELL, x
    cdef const float* upper = means + clamp(below - 1, rows) * (columns + 2)
    cdef const float* lower = means + clamp(below, rows) * (columns + 2)
    cdef float fraction = <float>(((y + CELL // 2) % CELL + 0.5) / CELL), near = 0.125, far = 0.375
    for x in range(columns + 2):
        blend[x] = upper[x] + fraction * (lower[x] - upper[x])
    for x in range(columns):
        out[CELL * x] = blend[x + 1] + far * (blend[x] - blend[x + 1])
        out[CELL * x + 1] = blend[x + 1] + near * (blend[x] - blend[x + 1])
        out[CELL * x + 2] = blend[x + 1] + near * (blend[x + 2] - blend[x + 1])
        out[CELL * x + 3] = blend[x + 1] + far * (blend[x + 2] - blend[x + 1])


cdef inline void write_planes(row out, row deviation, const_row compressed, const_row means, const_row spreads,
                              const_row colours, bint has_colours, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t x
    cdef float red, green, blue, gain, floor = 0.005, local_gain = 0.7, three = 3, tiny = 1e-30
    for x in range(width):
        deviation[x] = spreads[x] + floor
        out[4 * x], out[4 * x + 1] = limit(compressed[x]), limit(local_gain * (compressed[x] - means[x]) / deviation[x])
        if has_colours:
            red, green, blue = colours[3 * x], colours[3 * x + 1], colours[3 * x + 2]
            gain = three / (fabsf(red) + fabsf(green) + fabsf(blue) + tiny)
            out[4 * x + 2], out[4 * x + 3] = limit(gain * (red - blue)), limit(gain * ((green - red) + (green - blue)))
        else:
            out[4 * x + 2] = out[4 * x + 3] = 0


def normalize(const float[:, ::1] stain, const float[:, :, ::1] colours, float background, float contrast,
              float[:, ::1] compressed, float[:, ::1] deviation, float[:, :, ::1] planes, Py_ssize_t start, Py_ssize_t stop):
    """Fill rows start..stop of `planes`, which is padded with zeros if it is larger than `stain`. CELL divides `start`.

    They are: the `compressed` height above `background`, in units of `contrast`; its difference from the local mean,
    over the local mean absolute `deviation`; and two chroma planes of the RGB `colours`, or zeros for None.
    """
    cdef Py_ssize_t top = max(start - HALO, 0), height = min(stop + HALO, stain.shape[0]) - top, width = stain.shape[1], y, x
    cdef Py_ssize_t rows = (height + CELL - 1) // CELL, columns = (width + CELL - 1) // CELL
    cdef Py_ssize_t pitch = (CELL * columns + 2 * RADIUS + 15) // 16 * 16, size = rows * (columns + 2)
    cdef float* line = <float*>allocate_zeros((4 * (pitch + size) + (height - min(stop, stain.shape[0]) + start) * width) * sizeof(float))
    cdef float* local = line + pitch
    cdef float* spread = local + pitch
    cdef float* blend = spread + pitch
    cdef float* sums = blend + pitch
    cdef float* spreads = sums + size
    cdef float* means = spreads + size
    cdef float* deviations = means + size
    cdef float* halo = deviations + size  # the compressed rows that belong to other calls
    cdef float inverse = 1 / contrast
    cdef bint has_colours = colours is not None
    cdef const float* source
    cdef float* values
    with nogil:
        for y in range(height):
            source = &stain[top + y, 0]
            values = &compressed[top + y, 0] if start <= top + y < stop else halo + (y - (stop - start) * (top + y >= stop)) * width
            for x in range(width):
                line[x] = values[x] = compress((source[x] - background) * inverse)
            add_cells(sums + y // CELL * columns, line, columns)
        smooth_cells(sums, height, width, blend, local, means)
        for y in range(height):
            interpolate_row(means, rows, columns, y, blend, local)
            values = &compressed[top + y, 0] if start <= top + y < stop else halo + (y - (stop - start) * (top + y >= stop)) * width
            for x in range(width):
                line[x] = fabsf(values[x] - local[x])
            add_cells(spreads + y // CELL * columns, line, columns)
        smooth_cells(spreads, height, width, blend, local, deviations)
        for y in range(start, min(stop, stain.shape[0])):
            interpolate_row(means, rows, columns, y - top, blend, local)
            interpolate_row(deviations, rows, columns, y - top, blend, spread)
            if has_colours:
                write_planes(&planes[y, 0, 0], &deviation[y, 0], &compressed[y, 0], local, spread, &colours[y, 0, 0], True, width)
            else:
                write_planes(&planes[y, 0, 0], &deviation[y, 0], &compressed[y, 0], local, spread, NULL, False, width)
            memset(&planes[y, 0, 0] + 4 * width, 0, 4 * (planes.shape[1] - width) * sizeof(float))
        for y in range(stain.shape[0], planes.shape[0] if stop >= stain.shape[0] else 0):
            memset(&planes[y, 0, 0], 0, 4 * planes.shape[1] * sizeof(float))
    release(line)
