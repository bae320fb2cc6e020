"""Merge, relabel and split regions. The first column of a table of sums is the area; the rest may be any."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from scratch cimport allocate_zeros, release


def number_merged_regions(const double[:, ::1] sums, const int32_t[:, :] pairs, const double[:] log_odds,
                          double max_fragment_area, int32_t[::1] numbers):
    """Join each first region of `pairs` to the second with the highest positive `log_odds`, or any if it is a fragment.

    The pairs must form no cycle. Fills `numbers` with each region's new number, and returns how many there are.
    """
    cdef Py_ssize_t index
    cdef int32_t region, count = 0
    cdef double* best = <double*>allocate_zeros(numbers.shape[0] * (sizeof(double) + sizeof(int32_t)))
    cdef int32_t* targets = <int32_t*>(best + numbers.shape[0])
    for region in range(<int32_t>numbers.shape[0]):
        targets[region], best[region] = region, 0 if sums[region, 0] > max_fragment_area else -INFINITY
    for index in range(pairs.shape[0]):
        region = pairs[index, 0]
        if log_odds[index] > best[region]:
            targets[region], best[region] = pairs[index, 1], log_odds[index]
    for region in range(<int32_t>numbers.shape[0]):
        numbers[region] = count
        count += targets[region] == region
    for index in range(numbers.shape[0]):
        region = targets[index]
        while targets[region] != region:
            targets[region] = targets[targets[region]]
            region = targets[region]
        numbers[index] = numbers[region]
    release(best)
    return count


cdef inline void add_row(double* out, const double* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] += values[i]


def merge_tables(const int32_t[::1] numbers, const double[:, ::1] sums, const int32_t[:, :] pairs,
                 const double[:, ::1] contacts, double[:, ::1] new_sums, int32_t[:, ::1] new_pairs,
                 double[:, ::1] new_contacts):
    """Add the rows to the zeroed new tables, by the `numbers` of their regions. Return the count of new pairs."""
    cdef Py_ssize_t index
    cdef int32_t low, high, count = 0
    cdef int32_t* heads = <int32_t*>allocate_zeros((new_sums.shape[0] + pairs.shape[0]) * sizeof(int32_t))
    cdef int32_t* links = heads + new_sums.shape[0] - 1  # pairs are counted from 1
    cdef int32_t* link
    for index in range(sums.shape[0]):
        add_row(&new_sums[numbers[index], 0], &sums[index, 0], sums.shape[1])
    for index in range(pairs.shape[0]):
        low, high = numbers[pairs[index, 0]], numbers[pairs[index, 1]]
        if low == high:
            continue
        low, high, link = min(low, high), max(low, high), &heads[max(low, high)]
        while link[0] and new_pairs[link[0] - 1, 0] != low:
            link = &links[link[0]]
        if not link[0]:
            new_pairs[count, 0], new_pairs[count, 1] = low, high
            count += 1
            link[0] = count
        add_row(&new_contacts[link[0] - 1, 0], &contacts[index, 0], contacts.shape[1])
    release(heads)
    return count


def map_labels(const int32_t[::1] labels, const int32_t[::1] numbers, int32_t[::1] out):
    """Fill `out` with the `numbers` of `labels`."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(labels.shape[0]):
            out[i] = numbers[labels[i]]


def cut_regions(int32_t[:, ::1] labels, const int32_t[::1] new_labels, const double[:, ::1] lines):
    """Give each label's pixels beyond its line, which is a point (y, x) and a normal, its `new_labels` unless that is 0."""
    cdef Py_ssize_t y, x
    cdef int32_t* line
    cdef const double* cut
    with nogil:
        for y in range(labels.shape[0]):
            line = &labels[y, 0]
            for x in range(labels.shape[1]):
                if new_labels[line[x]]:
                    cut = &lines[line[x], 0]
                    if (y - cut[0]) * cut[2] + (x - cut[1]) * cut[3] > 1e-3:
                        line[x] = new_labels[line[x]]
