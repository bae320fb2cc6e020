# The 3D proposal network's 32 outputs for each block of 2 x 2 x 2 working voxels: four groups with one for each voxel.
cdef enum:
    LOGIT = 0
    OFFSET_Z = 8
    OFFSET_Y = 16
    OFFSET_X = 24
    OUTPUTS = 32
    OFFSET_UNIT = 4  # working voxels


cdef inline const float* get_line(const float[:, :, :, ::1] outputs, Py_ssize_t z, Py_ssize_t y) noexcept nogil:
    return &outputs[z >> 1, y >> 1, 0, 4 * (z & 1) + 2 * (y & 1)]


cdef inline const float* get_voxel(const float* line, Py_ssize_t x) noexcept nogil:
    """Index the result by LOGIT or an OFFSET."""
    return line + OUTPUTS * (x >> 1) + (x & 1)
