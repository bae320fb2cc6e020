# Loops that visit only the nuclei read memory in a pattern that the processor does not predict.
cdef extern from * nogil:
    """
    #if defined(__GNUC__) || defined(__clang__)
    #define nucseg_prefetch(address) __builtin_prefetch(address)
    #else
    #define nucseg_prefetch(address) ((void)(address))
    #endif
    """
    # A hint, which is safe for any address.
    void prefetch "nucseg_prefetch"(const void*)


cdef inline void prefetch_range(const void* start, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t line
    for line in range((size + 126) // 64):
        prefetch(<const char*>start + 64 * line)
