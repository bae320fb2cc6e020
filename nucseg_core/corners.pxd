from libc.stdint cimport int32_t


cdef inline int32_t select_heaviest_label(const int32_t* corners, const float* weights, int count) noexcept nogil:
    """The non-zero label with the largest total weight among `count` corners; the first, in a tie."""
    cdef float best = -1, total
    cdef int32_t chosen = 0
    cdef int i, j
    for i in range(count):
        if corners[i] and corners[i] != chosen:
            total = 0
            for j in range(count):
                total += weights[j] * (corners[j] == corners[i])
            if total > best:
                best, chosen = total, corners[i]
    return chosen
