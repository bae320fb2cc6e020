"""Tell rectangles of one value, which no microscope records, from nuclei."""

from libc.stdint cimport uint8_t

from rows cimport clamp, pixel


cdef inline bint has_colour(const pixel[:, :, ::1] image, Py_ssize_t y, Py_ssize_t x, const pixel* colour) noexcept nogil:
    cdef Py_ssize_t channel
    for channel in range(image.shape[2]):
        if image[y, x, channel] != colour[channel]:
            return False
    return True


cdef inline bint is_in_rectangle(const pixel[:, :, ::1] image, Py_ssize_t y, Py_ssize_t x, Py_ssize_t min_side) noexcept nogil:
    cdef Py_ssize_t top = y, bottom = y, left = x, right = x, height = image.shape[0], width = image.shape[1], index
    cdef const pixel* value = &image[y, x, 0]
    while left > 0 and has_colour(image, y, left - 1, value):
        left -= 1
    while right < width - 1 and has_colour(image, y, right + 1, value):
        right += 1
    if right - left + 1 < min_side:
        return False
    while top > 0 and has_colour(image, top - 1, x, value):
        top -= 1
    while bottom < height - 1 and has_colour(image, bottom + 1, x, value):
        bottom += 1
    if bottom - top + 1 < min_side:
        return False
    for index in range(left, right + 1):
        if not has_colour(image, top, index, value) or not has_colour(image, bottom, index, value):
            return False
    index = (left + right) // 2
    if (top > 0 and has_colour(image, top - 1, index, value)) or (bottom < height - 1 and has_colour(image, bottom + 1, index, value)):
        return False
    index = (top + bottom) // 2
    if (left > 0 and has_colour(image, index, left - 1, value)) or (right < width - 1 and has_colour(image, index, right + 1, value)):
        return False
    # A square on a background without noise is a drawing of a nucleus.
    for index in range(left, right):
        if top > 0 and not has_colour(image, top - 1, index, &image[top - 1, index + 1, 0]):
            return True
        if bottom < height - 1 and not has_colour(image, bottom + 1, index, &image[bottom + 1, index + 1, 0]):
            return True
    return top == 0 and bottom == height - 1


def in_flat_rectangle(const pixel[:, :, ::1] image, const double[:, ::1] points, Py_ssize_t min_side, uint8_t[::1] out):
    """Whether each (y, x) lies in a rectangle, at least `min_side` on a side, of one colour."""
    cdef Py_ssize_t index
    with nogil:
        for index in range(points.shape[0]):
            out[index] = is_in_rectangle(image, clamp(<Py_ssize_t>(points[index, 0] + 0.5), image.shape[0]),
                                      clamp(<Py_ssize_t>(points[index, 1] + 0.5), image.shape[1]), min_side)
