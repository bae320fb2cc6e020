from libc.stdint cimport int32_t


cdef inline int32_t find_root(int32_t* parent, int32_t item) noexcept nogil:
    while parent[item] != item:
        parent[item] = parent[parent[item]]
        item = parent[item]
    return item
