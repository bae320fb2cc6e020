from libc.stdlib cimport calloc, free


cdef inline void* allocate_zeros(size_t size) except NULL nogil:
    """Return `size` zero bytes that begin on a cache line. Pass them to `release`."""
    cdef unsigned char* memory = <unsigned char*>calloc(size + 64, 1)
    if memory == NULL:
        with gil:
            raise MemoryError(f"cannot allocate {size} bytes")
    cdef unsigned char offset = 64 - <size_t>memory % 64
    memory[offset - 1] = offset
    return memory + offset


cdef inline void release(void* memory) noexcept nogil:
    free(<unsigned char*>memory - (<unsigned char*>memory - 1)[0])
