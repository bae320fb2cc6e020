"""Connected components from runs. Arrays are (rows, X), with the planes of a stack one after another.

A run is a sequence of equal, non-zero values in a row; `row_offsets[row]` is the index of the row's first run.
"""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from union_find cimport find_root

ctypedef fused value_t:
    uint8_t
    int32_t


cdef inline Py_ssize_t find_run_end(const value_t* line, Py_ssize_t x, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t stride = 8 // sizeof(value_t)
    cdef uint64_t here, ahead
    while x + stride < width:
        memcpy(&here, line + x, 8)
        memcpy(&ahead, line + x + 1, 8)
        if here != ahead:
            break
        x += stride
    while x + 1 < width and line[x + 1] == line[x]:
        x += 1
    return x + 1


cdef void join_rows(
    const value_t* line, const value_t* other, const int64_t* own_runs, const int64_t* other_runs,
    const int32_t* start, const int32_t* stop, int32_t* parent,
) noexcept nogil:
    cdef int32_t a = <int32_t>own_runs[0], b = <int32_t>other_runs[0], root_a, root_b
    while a < own_runs[1] and b < other_runs[1]:
        if start[a] < stop[b] and start[b] < stop[a] and line[start[a]] == other[start[b]]:
            root_a, root_b = find_root(parent, a), find_root(parent, b)
            parent[max(root_a, root_b)] = min(root_a, root_b)
        if stop[a] < stop[b]:
            a += 1
        else:
            b += 1


def link_runs(
    const value_t[:, ::1] values, Py_ssize_t height, bint across_planes, const int64_t[::1] row_offsets,
    int32_t[::1] start, int32_t[::1] stop, int32_t[::1] component,
):
    """Find the runs (at least one) and number their face-connected components from 1 in raster order.

    Returns the number of components.
    """
    cdef Py_ssize_t index, x, end, width = values.shape[1]
    cdef int32_t run = 0, count = 0
    cdef const value_t* line
    with nogil:
        for index in range(values.shape[0]):
            line = &values[index, 0]
            x = 0
            while run < row_offsets[index + 1]:
                end = find_run_end(line, x, width)
                if line[x] != 0:
                    start[run], stop[run], component[run] = <int32_t>x, <int32_t>end, run
                    run += 1
                x = end
            if index % height:
                join_rows(
                    line, line - width, &row_offsets[index], &row_offsets[index - 1],
                    &start[0], &stop[0], &component[0],
                )
            if across_planes and index >= height:
                join_rows(
                    line, line - height * width, &row_offsets[index], &row_offsets[index - height],
                    &start[0], &stop[0], &component[0],
                )
        # A parent comes before its child, so it is numbered first.
        for index in range(run):
            if component[index] == index:
                count += 1
                component[index] = count
            else:
                component[index] = component[component[index]]
    return count


def paint_runs(
    value_t[:, ::1] out, const int64_t[::1] row_offsets, const int32_t[::1] start, const int32_t[::1] stop,
    const int32_t[::1] run_values,
):
    """Write each run's value, unless it is 0."""
    cdef Py_ssize_t index, run, x
    cdef value_t* line
    cdef value_t value
    with nogil:
        for index in range(out.shape[0]):
            line = &out[index, 0]
            for run in range(row_offsets[index], row_offsets[index + 1]):
                value = <value_t>run_values[run]
                if value:
                    for x in range(start[run], stop[run]):
                        line[x] = value


cdef struct Sums:
    double size, total, background_faces, shared_faces, border_faces, sharp_step, smooth_step, y_total, x_total


cdef inline void add_face(
    Sums* sums, const int32_t* ids, const float* sharp, const float* smooth, Py_ssize_t inner, Py_ssize_t outer
) noexcept nogil:
    if ids[outer]:
        sums.shared_faces += 1
    else:
        sums.background_faces += 1
        sums.sharp_step += sharp[inner] - sharp[outer]
        sums.smooth_step += smooth[inner] - smooth[outer]


def accumulate_features(
    const int32_t[:, ::1] labels, const float[:, ::1] sharp_plane, const float[:, ::1] smooth_plane, double[:, ::1] out,
    int32_t after, int32_t last,
):
    """Add a plane's sums to `out[label]`, in the order of `Sums`, for the labels above `after` and up to `last`."""
    cdef Py_ssize_t height = labels.shape[0], width = labels.shape[1], y, x, start, at
    cdef int32_t label
    cdef const int32_t* ids
    cdef const float* sharp
    cdef const float* smooth
    cdef double total
    cdef Sums* sums
    with nogil:
        for y in range(height):
            ids, sharp, smooth, x = &labels[y, 0], &sharp_plane[y, 0], &smooth_plane[y, 0], 0
            while x < width:
                start, label = x, ids[x]
                x = find_run_end(ids, x, width)
                if not after < label <= last:
                    continue
                sums, total = <Sums*>&out[label, 0], 0
                if start > 0:
                    add_face(sums, ids, sharp, smooth, start, start - 1)
                if x < width:
                    add_face(sums, ids, sharp, smooth, x - 1, x)
                for at in range(start, x):
                    total += sharp[at]
                    if y > 0 and ids[at - width] != label:
                        add_face(sums, ids, sharp, smooth, at, at - width)
                    if y + 1 < height and ids[at + width] != label:
                        add_face(sums, ids, sharp, smooth, at, at + width)
                sums.size += x - start
                sums.total += total
                sums.border_faces += (start == 0) + (x == width) + (x - start) * ((y == 0) + (y == height - 1))
                sums.y_total += <double>y * (x - start)
                sums.x_total += 0.5 * (start + x - 1) * (x - start)


cdef struct Span:
    # The fine pixels start..stop that lie between the centres of the coarse pixels low and high.
    Py_ssize_t low, high, start, stop
    float first, step


cdef inline Span compute_span(Py_ssize_t cell, Py_ssize_t factor, Py_ssize_t coarse, Py_ssize_t fine) noexcept nogil:
    cdef Span span
    span.low = max(cell - 1, 0)
    span.high = min(cell, coarse - 1) if factor > 1 else span.low
    span.start = max((cell - 1) * factor + factor // 2, 0)
    span.stop = min(cell * factor + factor // 2, fine)
    span.step = <float>1 / factor
    span.first = (span.start - (cell - 1) * factor + <float>0.5) * span.step - <float>0.5
    return span


cdef void draw_cell(
    const int32_t* ids, const float* level_set, const int32_t* new_ids, uint8_t* is_drawn, Span sz, Span sy, Span sx,
    int32_t* out, Py_ssize_t height, Py_ssize_t width,
) noexcept nogil:
    cdef Py_ssize_t z, y, x, corner, other
    cdef float tz, ty, tx, left, right, vote, max_vote
    cdef float[4] weights
    cdef int32_t winner = 0
    cdef bint contested = False
    cdef int32_t* line
    for corner in range(8):
        contested |= winner != 0 and ids[corner] != 0 and ids[corner] != winner
        winner = ids[corner] or winner
    for z in range(sz.start, sz.stop):
        tz = sz.first + (z - sz.start) * sz.step
        for y in range(sy.start, sy.stop):
            ty = sy.first + (y - sy.start) * sy.step
            weights[1], weights[3] = ty - tz * ty, tz * ty
            weights[0], weights[2] = <float>1 - tz - weights[1], tz - weights[3]
            left = right = 0
            for corner in range(4):
                left += weights[corner] * level_set[2 * corner]
                right += weights[corner] * level_set[2 * corner + 1]
            line = out + (z * height + y) * width
            for x in range(sx.start, sx.stop):
                tx = sx.first + (x - sx.start) * sx.step
                if left + tx * (right - left) <= 0:
                    continue
                if contested:
                    max_vote = 0
                    for corner in range(8):
                        vote = 0
                        for other in range(8 if ids[corner] else 0):
                            if ids[other] == ids[corner]:
                                vote += weights[other // 2] * (tx if other % 2 else <float>1 - tx)
                        if vote > max_vote:
                            max_vote, winner = vote, ids[corner]
                line[x], is_drawn[winner] = new_ids[winner], True


def upsample_labels(
    const int32_t[:, :, ::1] labels, const float[:, :, ::1] level_set, const int32_t[::1] new_ids, tuple factors,
    int32_t[:, :, ::1] out, uint8_t[::1] is_drawn,
):
    """Draw binned labels into the zeros of `out`, wherever the interpolated `level_set` is positive.

    `level_set` is first clipped to be positive on the labels and negative off them.
    Where labels meet, the interpolated majority wins. `is_drawn` is set for the labels that got a pixel.
    """
    cdef Py_ssize_t fz = factors[0], fy = factors[1], fx = factors[2], cz, cy, cx, z, y, x, corner
    cdef Py_ssize_t height = out.shape[1], width = out.shape[2]
    cdef Span sz, sy, sx
    cdef int32_t[8] ids
    cdef float[8] levels
    cdef const int32_t* id_rows[4]
    cdef const float* level_rows[4]
    cdef int32_t differing, drawn
    cdef float floor = 0.05
    cdef int32_t* line
    with nogil:
        for cz in range(labels.shape[0] + 1):
            sz = compute_span(cz, fz, labels.shape[0], out.shape[0])
            for cy in range(labels.shape[1] + 1 if sz.stop > sz.start else 0):
                sy = compute_span(cy, fy, labels.shape[1], height)
                for corner in range(4):
                    z, y = sz.high if corner // 2 else sz.low, sy.high if corner % 2 else sy.low
                    id_rows[corner], level_rows[corner] = &labels[z, y, 0], &level_set[z, y, 0]
                cx = 0
                while cx <= labels.shape[2]:
                    sx = compute_span(cx, fx, labels.shape[2], width)
                    cx += 1
                    differing = 0
                    for corner in range(4):
                        ids[2 * corner], ids[2 * corner + 1] = id_rows[corner][sx.low], id_rows[corner][sx.high]
                        differing |= (ids[2 * corner] ^ ids[0]) | (ids[2 * corner + 1] ^ ids[0])
                    if differing:
                        for corner in range(4):
                            levels[2 * corner] = level_rows[corner][sx.low]
                            levels[2 * corner + 1] = level_rows[corner][sx.high]
                        for corner in range(8):
                            levels[corner] = max(levels[corner], floor) if ids[corner] else min(levels[corner], -floor)
                        draw_cell(ids, levels, &new_ids[0], &is_drawn[0], sz, sy, sx, &out[0, 0, 0], height, width)
                        continue
                    drawn = ids[0]
                    while cx < labels.shape[2] and not (
                        (id_rows[0][cx] ^ drawn) | (id_rows[1][cx] ^ drawn)
                        | (id_rows[2][cx] ^ drawn) | (id_rows[3][cx] ^ drawn)
                    ):
                        cx += 1
                    sx.stop = compute_span(cx - 1, fx, labels.shape[2], width).stop
                    is_drawn[drawn] |= sx.stop > sx.start and sy.stop > sy.start
                    drawn = new_ids[drawn]
                    if drawn:
                        for z in range(sz.start, sz.stop):
                            for y in range(sy.start, sy.stop):
                                line = &out[z, y, 0]
                                for x in range(sx.start, sx.stop):
                                    line[x] = drawn


def apply_lookup_table(const int32_t[::1] table, const int32_t[::1] labels, int32_t[::1] out):
    """`out = table[labels]`, for any four-byte entries."""
    cdef Py_ssize_t at
    with nogil:
        for at in range(labels.shape[0]):
            out[at] = table[labels[at]]
