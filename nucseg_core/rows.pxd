from libc.stdint cimport uint8_t, uint16_t

ctypedef fused pixel:
    uint8_t
    uint16_t
    float

# Row pointers that promise not to overlap, so that loops over several arrays vectorise.
cdef extern from *:
    """
    typedef float* __restrict nucseg_row;
    typedef const float* __restrict nucseg_const_row;
    """
    ctypedef float* row "nucseg_row"
    ctypedef const float* const_row "nucseg_const_row"


cdef inline Py_ssize_t clamp(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    return min(max(index, 0), size - 1)
