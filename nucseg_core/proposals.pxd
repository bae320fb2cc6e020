# The proposal network's 16 outputs for each block of 2 x 2 working pixels. The first three have one for each pixel.
cdef enum:
    LOGIT = 0
    OFFSET_Y = 4
    OFFSET_X = 8
    GAIN = 12
    LOG_ERROR = 13
    LOG_RADIUS = 14
    CONTACT = 15
    OUTPUTS = 16
    OFFSET_UNIT = 4  # working pixels


cdef inline const float* get_block(const float[:, :, ::1] outputs, Py_ssize_t y, Py_ssize_t x) noexcept nogil:
    return &outputs[y >> 1, x >> 1, 0]


cdef inline const float* get_pixel(const float[:, :, ::1] outputs, Py_ssize_t y, Py_ssize_t x) noexcept nogil:
    """Index the result by LOGIT, OFFSET_Y or OFFSET_X."""
    return &outputs[y >> 1, x >> 1, 2 * (y & 1) + (x & 1)]
