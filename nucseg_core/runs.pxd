# Shared by the loops over the runs of objects. Such a loop visits a few pixels of each row, which the processor's own
# prefetching does not predict.

from libc.stdint cimport int32_t, uint8_t, uint16_t

cdef extern from *:
    """
    #if defined(__GNUC__) || defined(__clang__)
    #define nucseg_prefetch(address) __builtin_prefetch(address)
    #else
    #define nucseg_prefetch(address) ((void)0)
    #endif
    """
    void prefetch "nucseg_prefetch"(const void* address) nogil

ctypedef fused pixel:
    uint8_t
    uint16_t
    float
    double


cdef inline void prefetch_run(const int32_t[:, ::1] runs, Py_ssize_t n, const void* plane, Py_ssize_t row_stride,
                              Py_ssize_t pixel_stride) noexcept nogil:
    """Start loading a run that comes a little after run `n`. The strides are in bytes."""
    cdef const char* line
    if n + 24 < runs.shape[0]:
        line = <const char*>plane + runs[n + 24, 0] * row_stride
        prefetch(line + runs[n + 24, 1] * pixel_stride)
        prefetch(line + (runs[n + 24, 1] + runs[n + 24, 2]) // 2 * pixel_stride)
        prefetch(line + runs[n + 24, 2] * pixel_stride)
