"""Sums of the network's outputs over labelled regions, and over the contacts between them."""

from libc.math cimport fabsf, sqrtf
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy, memset

from columns cimport *
from prefetch cimport prefetch_range
from proposals cimport CONTACT, GAIN, LOG_ERROR, LOG_RADIUS, LOGIT, OFFSET_UNIT, OFFSET_X, OFFSET_Y, OUTPUTS
from quads cimport add_quads, load_quad, store_quad, subtract_quads
from scratch cimport allocate_zeros, release

import numpy as np

region_columns = (
    "area", "y", "x", "yy", "xy", "xx", "vote_y", "vote_x", "vote_square", "logit", "certainty", "log_error",
    "log_radius", "contact", "stain", "stain_square", "deviation", "local", "chroma_1", "chroma_2", "border",
    "free_edge", "edge_drop", "edge_step", "edge_step_square", "edge_chroma_1", "edge_chroma_2",
)
contact_columns = ("length", "jump", "logit", "contact", "stain")


cdef struct Row:
    const int32_t* labels  # NULL outside the image
    const float* pixels  # index by `locate_pixel`
    const float* blocks
    const float* stain
    const float* deviation
    const float* planes


cdef struct Contact:
    int32_t low, next  # the lower label, and the next contact of the higher label, or 0
    double[CONTACT_COLUMNS] sums


cdef struct Graph:
    int32_t* heads
    Contact* contacts
    int32_t count, capacity


cdef struct Edge:
    float count, border, drop, step, step_square
    float[4] planes


cdef inline Py_ssize_t locate_pixel(Py_ssize_t x) noexcept nogil:
    return (x >> 1) * OUTPUTS + (x & 1)


cdef void add_contact(Graph* graph, const Row* row, Py_ssize_t x, const Row* other, Py_ssize_t u, float dy) noexcept nogil:
    """Add the side between pixel `x` of `row` and pixel `u` of the `other` row, which is `dy` below it."""
    cdef int32_t* link = &graph.heads[row.labels[x]]
    while link[0] and graph.contacts[link[0]].low != other.labels[u]:
        link = &graph.contacts[link[0]].next
    if not link[0]:
        if graph.count == graph.capacity:  # only if a region is not connected
            return
        graph.count += 1
        link[0], graph.contacts[graph.count].low = graph.count, other.labels[u]
    cdef double* sums = graph.contacts[link[0]].sums
    cdef const float* first = row.pixels + locate_pixel(x)
    cdef const float* second = other.pixels + locate_pixel(u)
    cdef float dx = (u - x) + OFFSET_UNIT * (second[OFFSET_X] - first[OFFSET_X])
    dy += OFFSET_UNIT * (second[OFFSET_Y] - first[OFFSET_Y])
    sums[CONTACT_LENGTH] += 1
    sums[CONTACT_JUMP] += sqrtf(dy * dy + dx * dx)
    sums[CONTACT_LOGIT] += min(first[LOGIT], second[LOGIT])
    sums[CONTACT_OUTPUT] += (row.blocks[(x >> 1) * OUTPUTS + CONTACT] + other.blocks[(u >> 1) * OUTPUTS + CONTACT]) / 2
    sums[CONTACT_STAIN] += min(row.stain[x], other.stain[u])


cdef inline void add_side(Edge* edge, Graph* graph, const Row* row, Py_ssize_t x, const Row* other, Py_ssize_t u,
                          float dy) noexcept nogil:
    """Add a side between different labels. A contact belongs to the higher one."""
    cdef float step
    if not other.labels[u]:
        step = row.stain[x] - other.stain[u]
        edge.count += <float>1
        edge.drop += row.pixels[locate_pixel(x) + LOGIT] - other.pixels[locate_pixel(u) + LOGIT]
        edge.step += step
        edge.step_square += step * step
        store_quad(edge.planes, add_quads(load_quad(edge.planes), subtract_quads(load_quad(row.planes + 4 * x), load_quad(other.planes + 4 * u))))
    elif other.labels[u] < row.labels[x]:
        add_contact(graph, row, x, other, u, dy)


cdef inline void add_horizontal_sides(Edge* edge, Graph* graph, const Row* row, Py_ssize_t start, Py_ssize_t stop,
                                      const Row* other, float dy, int32_t* columns) noexcept nogil:
    cdef Py_ssize_t count = 0, x
    cdef int32_t label = row.labels[start]
    if not other.labels:
        edge.border += stop - start
        return
    # Listing first avoids a branch on each pixel.
    for x in range(start, stop):
        columns[count] = <int32_t>x
        count += other.labels[x] != label
    for x in range(count):
        add_side(edge, graph, row, columns[x], other, columns[x], dy)


cdef inline void add_edges(double* sums, Graph* graph, const Row* row, Py_ssize_t start, Py_ssize_t stop,
                           Py_ssize_t width, int32_t* columns) noexcept nogil:
    cdef Edge edge
    memset(&edge, 0, sizeof(edge))
    edge.border = (start == 0) + (stop == width)
    if start:
        add_side(&edge, graph, row, start, row, start - 1, 0)
    if stop < width:
        add_side(&edge, graph, row, stop - 1, row, stop, 0)
    add_horizontal_sides(&edge, graph, row, start, stop, row - 1, -1, columns)
    add_horizontal_sides(&edge, graph, row, start, stop, row + 1, 1, columns)
    sums[BORDER] += edge.border
    sums[FREE_EDGE] += edge.count
    sums[EDGE_DROP] += edge.drop
    sums[EDGE_STEP] += edge.step
    sums[EDGE_STEP_SQUARE] += edge.step_square
    sums[EDGE_CHROMA_1] += edge.planes[2]
    sums[EDGE_CHROMA_2] += edge.planes[3]


cdef inline void add_run(double* sums, const Row* row, double y, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Votes are summed relative to the run's first pixel, which keeps float32 precise and makes tiles agree."""
    cdef float[4] blocks = [0, 0, 0, 0], planes = [0, 0, 0, 0]
    cdef float logits = 0, certainty = 0, stain = 0, stain_square = 0, deviation = 0, one = 1
    cdef float votes_y = 0, votes_x = 0, vote_square = 0, position = 0, dy, dx
    cdef const float* pixel
    cdef Py_ssize_t x
    for x in range(start, stop):
        pixel = row.pixels + locate_pixel(x)
        dy, dx = OFFSET_UNIT * pixel[OFFSET_Y], position + OFFSET_UNIT * pixel[OFFSET_X]
        votes_y, votes_x, vote_square, position = votes_y + dy, votes_x + dx, vote_square + (dy * dy + dx * dx), position + one
        logits, certainty = logits + pixel[LOGIT], certainty + pixel[LOGIT] / (one + fabsf(pixel[LOGIT]))
        stain, stain_square, deviation = stain + row.stain[x], stain_square + row.stain[x] * row.stain[x], deviation + row.deviation[x]
        store_quad(blocks, add_quads(load_quad(blocks), load_quad(row.blocks + (x >> 1) * OUTPUTS + GAIN)))
        store_quad(planes, add_quads(load_quad(planes), load_quad(row.planes + 4 * x)))
    cdef double count = stop - start, left = start, sum_x = count * (start + stop - 1) / 2
    sums[AREA] += count
    sums[SUM_Y] += count * y
    sums[SUM_X] += sum_x
    sums[SUM_YY] += count * y * y
    sums[SUM_XY] += sum_x * y
    sums[SUM_XX] += count * left * (stop - 1) + (count - 1) * count * (2 * count - 1) / 6
    sums[VOTE_Y] += count * y + votes_y
    sums[VOTE_X] += count * left + votes_x
    sums[VOTE_SQUARE] += count * (y * y + left * left) + 2 * (y * votes_y + left * votes_x) + vote_square
    sums[SUM_LOGIT] += logits
    sums[CERTAINTY] += certainty
    sums[SUM_LOG_ERROR] += blocks[LOG_ERROR - GAIN]
    sums[SUM_LOG_RADIUS] += blocks[LOG_RADIUS - GAIN]
    sums[SUM_CONTACT] += blocks[CONTACT - GAIN]
    sums[STAIN] += stain
    sums[STAIN_SQUARE] += stain_square
    sums[DEVIATION] += deviation
    sums[LOCAL] += planes[1]
    sums[CHROMA_1] += planes[2]
    sums[CHROMA_2] += planes[3]


cdef inline bint has_label_in_range(const int32_t* labels, Py_ssize_t width, int32_t first, uint32_t count) noexcept nogil:
    cdef Py_ssize_t x
    cdef int32_t found = 0
    for x in range(width):
        found |= <uint32_t>(labels[x] - first) < count
    return found


cdef inline Py_ssize_t list_runs(const int32_t* labels, Py_ssize_t width, int32_t* starts) noexcept nogil:
    """Fill `starts` with the first column of each run of one label, and then `width`. Return the count of runs."""
    cdef Py_ssize_t count = 1, x
    starts[0] = 0
    for x in range(1, width):
        starts[count] = <int32_t>x
        count += labels[x] != labels[x - 1]
    starts[count] = <int32_t>width
    return count


def sum_regions(const int32_t[:, ::1] labels, const float[:, :, ::1] outputs, const float[:, ::1] compressed,
                const float[:, ::1] deviation, const float[:, :, ::1] planes, double[:, ::1] table, int32_t start,
                int32_t stop):
    """Add to rows start..stop of `table` the sums that `region_columns` names, over the connected regions of `labels`.

    Returns the pairs of each of these and an adjacent lower label, lower first, and the sums that `contact_columns`
    names. The jump is the distance between the votes of two adjacent pixels.
    """
    cdef Py_ssize_t height = labels.shape[0], width = labels.shape[1], y, x, k, v, length, ahead, count = 0
    cdef Row[3] rows
    cdef Graph graph
    cdef int32_t label, at
    # The adjacency graph is planar, so it has fewer than three edges for each region.
    graph.count, graph.capacity = 0, 3 * stop
    cdef int32_t[:, ::1] pairs = np.empty((graph.capacity, 2), np.int32)
    cdef double[:, ::1] sums = np.empty((graph.capacity, CONTACT_COLUMNS))
    graph.contacts = <Contact*>allocate_zeros((graph.capacity + 1) * sizeof(Contact) + 4 * (stop + 2 * width + 2))
    graph.heads = <int32_t*>(graph.contacts + graph.capacity + 1)
    cdef int32_t* starts = graph.heads + stop
    with nogil:
        for y in range(height):
            ahead = min(y + 3, height - 1)
            prefetch_range(&labels[ahead, 0], width * sizeof(int32_t))
            if not has_label_in_range(&labels[y, 0], width, start, stop - start):
                continue
            for k in range(3):
                v, rows[k].labels = y + k - 1, NULL
                if 0 <= v < height:
                    rows[k] = Row(&labels[v, 0], &outputs[v >> 1, 0, 2 * (v & 1)], &outputs[v >> 1, 0, 0],
                                  &compressed[v, 0], &deviation[v, 0], &planes[v, 0, 0])
            for k in range(list_runs(rows[1].labels, width, starts)):
                label = rows[1].labels[starts[k]]
                if start <= label < stop:
                    x, length = starts[k], starts[k + 1] - starts[k]
                    prefetch_range(&planes[ahead, x, 0], 4 * length * sizeof(float))
                    prefetch_range(&outputs[ahead >> 1, x >> 1, 0], OUTPUTS // 2 * length * sizeof(float))
                    prefetch_range(&compressed[ahead, x], length * sizeof(float))
                    prefetch_range(&deviation[ahead, x], length * sizeof(float))
                    add_run(&table[label, 0], &rows[1], y, starts[k], starts[k + 1])
                    add_edges(&table[label, 0], &graph, &rows[1], starts[k], starts[k + 1], width, starts + width + 1)
        for label in range(start, stop):
            at = graph.heads[label]
            while at:
                pairs[count, 0], pairs[count, 1] = graph.contacts[at].low, label
                memcpy(&sums[count, 0], graph.contacts[at].sums, CONTACT_COLUMNS * sizeof(double))
                at, count = graph.contacts[at].next, count + 1
    release(graph.contacts)
    return pairs.base[:count], sums.base[:count]
