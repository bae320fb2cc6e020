"""Trace labels along pixel edges, and write the corners as text.

Pixel (y, x) is the square from corner (x, y) to corner (x + 1, y + 1). A run is a maximal span of one label in a row.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t

include "numerals.pxi"

CORNER_BYTES = 48

cdef enum:  # the columns of `runs`
    START, STOP, PARENT, TRACED


cdef inline int64_t find_root(int64_t[:, ::1] runs, int64_t run) noexcept nogil:
    while runs[run, PARENT] != run:
        runs[run, PARENT] = runs[runs[run, PARENT], PARENT]
        run = runs[run, PARENT]
    return run


cdef void link_runs(const int32_t[:, ::1] labels, const int64_t[::1] row_offsets, int64_t[:, ::1] runs) noexcept nogil:
    """List the runs, and join them into 4-connected components whose root is their first run."""
    cdef Py_ssize_t y, x, width = labels.shape[1]
    cdef int64_t run, above, other, own_root, other_root
    cdef int32_t label
    cdef const int32_t* row
    for y in range(labels.shape[0]):
        row = &labels[y, 0]
        above = row_offsets[y - 1] if y else 0
        x = 0
        for run in range(row_offsets[y], row_offsets[y + 1]):
            while row[x] == 0:
                x += 1
            label = row[x]
            runs[run, START] = x
            while x < width and row[x] == label:
                x += 1
            runs[run, STOP] = x
            runs[run, PARENT] = run
            runs[run, TRACED] = 0
            while above < row_offsets[y] and runs[above, STOP] <= runs[run, START]:
                above += 1
            other = above
            while other < row_offsets[y] and runs[other, START] < x:
                if labels[y - 1, runs[other, START]] == label:
                    own_root, other_root = find_root(runs, run), find_root(runs, other)
                    runs[max(own_root, other_root), PARENT] = min(own_root, other_root)
                other += 1


cdef inline int64_t find_run(const int64_t[::1] row_offsets, int64_t[:, ::1] runs, Py_ssize_t y, Py_ssize_t x) noexcept nogil:
    cdef int64_t low = row_offsets[y], high = row_offsets[y + 1] - 1, middle
    while low < high:
        middle = (low + high) >> 1
        if runs[middle, STOP] <= x:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline bint has_label(const int32_t[:, ::1] labels, Py_ssize_t y, Py_ssize_t x, int32_t label) noexcept nogil:
    return 0 <= y < labels.shape[0] and 0 <= x < labels.shape[1] and labels[y, x] == label


def trace_rings(
    const int32_t[:, ::1] labels,
    const int64_t[::1] row_offsets,
    int64_t[:, ::1] runs,
    int32_t[:, ::1] corners,
    int64_t[:, ::1] rings,
):
    """Trace every ring with its label on its right side, and return the ring count.

    `row_offsets` is from `measurement.count_runs`. `runs` is scratch space of shape (runs, 4). `corners` (4 * runs, 2) gets (x, y), and `rings` (runs, 4) gets the
    label, the component, and the start and stop in `corners`. The first ring of a component is its shell.
    """
    cdef Py_ssize_t row, x, y, dx, dy, left_x, left_y, count = 0, offset = 0
    cdef int64_t run, component
    cdef int32_t label
    cdef bint left, right
    with nogil:
        link_runs(labels, row_offsets, runs)
        for row in range(labels.shape[0]):
            for run in range(row_offsets[row], row_offsets[row + 1]):
                if runs[run, TRACED]:
                    continue
                x, y, dx, dy = runs[run, START], row, 0, -1
                label, component = labels[row, x], find_root(runs, run)
                rings[count, 0], rings[count, 1], rings[count, 2] = label, component, offset
                while True:
                    # The two pixels ahead of corner (x, y), which was reached heading (dx, dy).
                    left_x, left_y = x + (dx + dy - 1) // 2, y + (dy - dx - 1) // 2
                    left = has_label(labels, left_y, left_x, label)
                    right = has_label(labels, left_y + dx, left_x - dy, label)
                    if left and not right:
                        # Pixels that meet at a corner are joined only within a component, so no ring touches itself.
                        left = find_root(runs, find_run(row_offsets, runs, left_y, left_x)) == component
                    if left or not right:
                        corners[offset, 0], corners[offset, 1] = <int32_t>x, <int32_t>y
                        offset += 1
                        if left:
                            dx, dy = dy, -dx
                        else:
                            dx, dy = -dy, dx
                    x += dx
                    y += dy
                    if dy < 0:
                        runs[find_run(row_offsets, runs, y, x), TRACED] = 1
                        if y == row and x == runs[run, START]:
                            break
                rings[count, 3] = offset
                count += 1
    return count


def format_rings(
    const int32_t[:, ::1] corners,
    const int64_t[::1] starts,
    const int64_t[::1] stops,
    int64_t x,
    int64_t y,
    uint8_t[::1] text,
    int64_t[::1] ends,
):
    """Write each ring, closed and translated by (x, y), as a JSON array that ends at ``ends[ring + 1]`` in `text`.

    `text` needs CORNER_BYTES for each corner and each ring.
    """
    cdef Py_ssize_t ring, step, corner, offset = 0
    with nogil:
        for ring in range(starts.shape[0]):
            for step in range(starts[ring], stops[ring] + 1):
                corner = step if step < stops[ring] else starts[ring]
                text[offset] = c"[" if step == starts[ring] else c","
                text[offset + 1] = c"["
                offset += 2
                offset += write_integer(&text[offset], corners[corner, 0] + x)
                text[offset] = c","
                offset += 1
                offset += write_integer(&text[offset], corners[corner, 1] + y)
                text[offset] = c"]"
                offset += 1
            text[offset] = c"]"
            offset += 1
            ends[ring + 1] = offset
