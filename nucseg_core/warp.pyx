"""Bilinear resampling. Coordinates are (row, column), with the first pixel's centre at 0."""

from cython cimport floating
from libc.stdint cimport int32_t

from bilinear cimport CHUNK, Axis, interpolate_cells, locate_cells


def resample(
    const floating[:, :, ::1] planes,
    const float[:, ::1] affine,
    const float[:, :, ::1] flow,
    floating[:, :, ::1] out,
    Py_ssize_t start,
    Py_ssize_t stop,
):
    """Rows `start` to `stop` of ``out[c, y, x] = planes[c](affine @ (y, x, 1) + flow[:, y, x])``.

    `affine` is 2 x 3. `flow` may be None. The planes' edge values continue outside them.
    """
    cdef Py_ssize_t height = planes.shape[1], width = planes.shape[2], channel, y, chunk, left, count
    cdef bint has_flow = flow is not None
    cdef Axis rows, columns
    with nogil:
        for y in range(start, stop):
            for chunk in range((out.shape[2] + CHUNK - 1) // CHUNK):
                left = chunk * CHUNK
                count = min(<Py_ssize_t>CHUNK, out.shape[2] - left)
                locate_cells(
                    &rows, affine[0, 0] * y + affine[0, 2], affine[0, 1], &flow[0, y, left] if has_flow else NULL,
                    <int32_t>left, count, <int32_t>height,
                )
                locate_cells(
                    &columns, affine[1, 0] * y + affine[1, 2], affine[1, 1], &flow[1, y, left] if has_flow else NULL,
                    <int32_t>left, count, <int32_t>width,
                )
                for channel in range(planes.shape[0]):
                    interpolate_cells(
                        &planes[channel, 0, 0], <int32_t>width, &rows, &columns, count, &out[channel, y, left],
                        <floating*>NULL, <floating*>NULL,
                    )
