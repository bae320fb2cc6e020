"""Run-length coding of labels, and the measurements that need a loop over each object's runs.

A run is a row of an int32 array: row, first column, column after the last. Object i has the runs from offsets[i] up
to offsets[i + 1], in raster order.
"""

from libc.math cimport INFINITY, NAN, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy
from runs cimport pixel, prefetch, prefetch_run

ctypedef fused label:
    uint8_t
    uint16_t
    int32_t
    int64_t

cdef enum:
    ROW, START, STOP

cdef enum:
    STRIDE = 16
    BUFFER = 2048


def count_runs(const label[:, ::1] labels, int64_t[::1] row_offsets=None):
    """Return the number of runs. `row_offsets` receives the index of each row's first run, then that number."""
    cdef Py_ssize_t y, x, total = 0
    cdef int row_count
    cdef bint store_offsets = row_offsets is not None
    cdef const label* line
    with nogil:
        for y in range(labels.shape[0]):
            line = &labels[y, 0]
            row_count = line[0] != 0
            for x in range(1, labels.shape[1]):
                row_count += (line[x] != line[x - 1]) & (line[x] != 0)
            if store_offsets:
                row_offsets[y], row_offsets[y + 1] = total, total + row_count
            total += row_count
    return total


cdef inline Py_ssize_t _find_run_end(const label* line, Py_ssize_t x, Py_ssize_t width) noexcept nogil:
    cdef label value = line[x], differs
    cdef Py_ssize_t k
    while x + STRIDE <= width:
        differs = 0
        for k in range(STRIDE):
            differs |= line[x + k] ^ value
        if differs:
            break
        x += STRIDE
    while x < width and line[x] == value:
        x += 1
    return x


def find_runs(const label[:, ::1] labels, int32_t[:, ::1] runs, int64_t[::1] ids):
    """Fill `runs` and their `ids`, both `count_runs` long, in raster order."""
    cdef Py_ssize_t y, x, stop, n = 0, width = labels.shape[1]
    with nogil:
        for y in range(labels.shape[0]):
            x = 0
            while x < width:
                stop = _find_run_end(&labels[y, 0], x, width)
                if labels[y, x] != 0 and n < ids.shape[0]:
                    runs[n, ROW], runs[n, START], runs[n, STOP] = <int32_t>y, <int32_t>x, <int32_t>stop
                    ids[n] = labels[y, x]
                    n += 1
                x = stop


def group_runs(const int32_t[:, ::1] runs, const int64_t[::1] keys, int64_t[::1] positions,
               int32_t[:, ::1] grouped):
    """Counting sort: write each run at positions[key], then increment that position."""
    cdef Py_ssize_t n, k
    with nogil:
        for n in range(runs.shape[0]):
            for k in range(3):
                grouped[positions[keys[n]], k] = runs[n, k]
            positions[keys[n]] += 1


def paint_runs(const int32_t[:, ::1] runs, const int64_t[::1] offsets, const int32_t[::1] ids,
               int32_t[:, ::1] labels, Py_ssize_t top, Py_ssize_t left):
    """Draw the objects whose id is not 0 on `labels`, a window whose first pixel is at (top, left)."""
    cdef Py_ssize_t i, n, y, x
    cdef int32_t value
    with nogil:
        for i in range(ids.shape[0]):
            value = ids[i]
            for n in range(offsets[i], offsets[i + 1]):
                y = runs[n, ROW] - top
                if value != 0 and 0 <= y < labels.shape[0]:
                    for x in range(max(runs[n, START] - left, 0), min(runs[n, STOP] - left, labels.shape[1])):
                        labels[y, x] = value


def count_intercepts(const int32_t[:, ::1] runs, const int64_t[::1] offsets, int row_shift, int column_shift,
                     int64_t[::1] counts):
    """Count the pixels of each object whose neighbour at (`row_shift`, `column_shift`) is outside the object."""
    cdef Py_ssize_t i, n, m, first, last
    cdef int64_t row, start, stop, count
    with nogil:
        for i in range(counts.shape[0]):
            first, last, count = offsets[i], offsets[i + 1], 0
            for n in range(offsets[i], last):
                row = runs[n, ROW] + row_shift
                start, stop = runs[n, START] + column_shift, runs[n, STOP] + column_shift
                while first < last and (
                    runs[first, ROW] < row or (runs[first, ROW] == row and runs[first, STOP] <= start)
                ):
                    first += 1
                count += stop - start
                m = first
                while m < last and runs[m, ROW] == row and runs[m, START] < stop:
                    count -= min(stop, runs[m, STOP]) - max(start, runs[m, START])
                    m += 1
            counts[i] = count


cdef inline Py_ssize_t _extend_chain(int64_t[:, ::1] chain, Py_ssize_t size, int64_t y, int64_t x) noexcept nogil:
    """Append a point, in non-decreasing y, to the left convex chain and return the chain's size."""
    if size and chain[size - 1, 0] == y:
        if chain[size - 1, 1] <= x:
            return size
        size -= 1
    while size > 1 and (
        (chain[size - 1, 1] - chain[size - 2, 1]) * (y - chain[size - 2, 0])
        >= (x - chain[size - 2, 1]) * (chain[size - 1, 0] - chain[size - 2, 0])
    ):
        size -= 1
    chain[size, 0], chain[size, 1] = y, x
    return size + 1


cdef int64_t _sum_hull_side(const int32_t[:, ::1] runs, Py_ssize_t first, Py_ssize_t last, bint mirrored,
                            int64_t[:, ::1] chain) noexcept nogil:
    """Sum the first column inside the hull over all rows. Half-pixel units keep the arithmetic exact."""
    cdef Py_ssize_t n, size = 0, edge = 0
    cdef int64_t y, x, delta_y, total = 0
    for n in range(first, last):
        if mirrored:
            if n + 1 < last and runs[n + 1, ROW] == runs[n, ROW]:
                continue
            x = 1 - runs[n, STOP]
        else:
            if n > first and runs[n - 1, ROW] == runs[n, ROW]:
                continue
            x = runs[n, START]
        y = runs[n, ROW]
        size = _extend_chain(chain, size, 2 * y - 1, 2 * x)
        size = _extend_chain(chain, size, 2 * y, 2 * x - 1)
        size = _extend_chain(chain, size, 2 * y + 1, 2 * x)
    for y in range(runs[first, ROW], runs[last - 1, ROW] + 1):
        while chain[edge + 1, 0] < 2 * y:
            edge += 1
        delta_y = chain[edge + 1, 0] - chain[edge, 0]
        x = chain[edge, 1] * delta_y + (chain[edge + 1, 1] - chain[edge, 1]) * (2 * y - chain[edge, 0])
        total += x // (2 * delta_y) + (x % (2 * delta_y) > 0)
    return total


def compute_hull_areas(const int32_t[:, ::1] runs, const int64_t[::1] offsets, int64_t[:, ::1] chain,
                       int64_t[::1] areas):
    """Count the pixel centres within the convex hull of the midpoints of each object's pixel edges.

    `chain` is scratch space for three points per run of the largest object.
    """
    cdef Py_ssize_t i, first, last
    with nogil:
        for i in range(areas.shape[0]):
            first, last = offsets[i], offsets[i + 1]
            areas[i] = runs[last - 1, ROW] - runs[first, ROW] + 1
            areas[i] -= _sum_hull_side(runs, first, last, False, chain)
            areas[i] -= _sum_hull_side(runs, first, last, True, chain)


cdef inline void _add_integers(const pixel* values, Py_ssize_t size, pixel base, double* total, double* squares,
                               double* minimum, double* maximum) noexcept nogil:
    cdef Py_ssize_t k
    cdef int32_t difference, integer_total = 0
    cdef uint64_t integer_squares = 0
    cdef pixel low = base, high = base
    for k in range(size):
        low, high, difference = min(values[k], low), max(values[k], high), <int32_t>values[k] - <int32_t>base
        integer_total += difference
        integer_squares += <uint32_t>difference * <uint32_t>difference
    total[0], squares[0] = total[0] + integer_total, squares[0] + integer_squares
    minimum[0], maximum[0] = min(minimum[0], low), max(maximum[0], high)


def measure_intensities(const int32_t[:, ::1] runs, const int64_t[::1] offsets, const pixel[:, :] plane,
                        double[:, ::1] statistics):
    """Write the mean, std, minimum, maximum and sum of each object's finite pixels to the rows of `statistics`."""
    cdef Py_ssize_t i, n, k, y, x, count, size, length
    cdef double value, base, total, squares, minimum, maximum
    cdef pixel buffer[BUFFER]
    with nogil:
        for i in range(statistics.shape[1]):
            count, base, total, squares, minimum, maximum = 0, 0, 0, 0, INFINITY, -INFINITY
            # Sums about the first value avoid cancellation under a large offset.
            if pixel is float or pixel is double:
                for n in range(offsets[i], offsets[i + 1]):
                    y = runs[n, ROW]
                    prefetch_run(runs, n, &plane[0, 0], plane.strides[0], plane.strides[1])
                    for x in range(runs[n, START], runs[n, STOP]):
                        value = plane[y, x]
                        if value - value != 0:
                            continue
                        if count == 0:
                            base = value
                        count += 1
                        minimum, maximum = min(value, minimum), max(value, maximum)
                        total += value - base
                        squares += (value - base) * (value - base)
            else:
                # Runs are too short to vectorize, so they are first gathered in a buffer.
                base, size = plane[runs[offsets[i], ROW], runs[offsets[i], START]], 0
                for n in range(offsets[i], offsets[i + 1]):
                    prefetch_run(runs, n, &plane[0, 0], plane.strides[0], plane.strides[1])
                    y, x = runs[n, ROW], runs[n, START]
                    while x < runs[n, STOP]:
                        length = min(runs[n, STOP] - x, BUFFER - size)
                        if plane.strides[1] == sizeof(pixel):
                            memcpy(&buffer[size], &plane[y, x], length * sizeof(pixel))
                        else:
                            for k in range(length):
                                buffer[size + k] = plane[y, x + k]
                        x, size = x + length, size + length
                        if size == BUFFER or (x == runs[n, STOP] and n + 1 == offsets[i + 1]):
                            _add_integers(buffer, size, <pixel>base, &total, &squares, &minimum, &maximum)
                            count, size = count + size, 0
            if count == 0:
                for n in range(5):
                    statistics[n, i] = NAN
                continue
            statistics[0, i] = base + total / count
            statistics[1, i] = sqrt(max(squares - total * total / count, 0.0) / count)
            statistics[2, i], statistics[3, i], statistics[4, i] = minimum, maximum, base * count + total


def sum_pixels(const pixel[:] values, const int64_t[::1] pixels, const int32_t[::1] owners, double[:, ::1] totals):
    """Add the finite `values` at `pixels`, and their number, to the row of `totals` that each one's owner indexes."""
    cdef Py_ssize_t n, count = 0
    cdef double value, total = 0
    with nogil:
        for n in range(pixels.shape[0]):
            prefetch(&values[pixels[min(n + 128, pixels.shape[0] - 1)]])
            value = values[pixels[n]]
            if value - value == 0:
                total, count = total + value, count + 1
            if n + 1 == pixels.shape[0] or owners[n + 1] != owners[n]:
                if owners[n] < totals.shape[0]:
                    totals[owners[n], 0] += total
                    totals[owners[n], 1] += count
                total, count = 0, 0
