"""Correlate a tile with filters by FFT, on planes whose sides are 2 ** k or 3 * 2 ** k.

This is several times faster than a general FFT. Butterflies work on whole rows, so they fill vectors of any width,
and a spectrum is only ever multiplied, so it stays transposed and in digit-reversed order. A tile's upper half is the
real part of one transform, and its lower half the imaginary part.

A plane is (2, rows, columns + `margin`): the two parts, with a margin that keeps rows out of each other's cache sets.
A spectrum has rows and columns exchanged. `twiddles` is (2, n): cos and sin of 2 pi k / n, for n a multiple of both sides.
"""

from cython cimport floating
from libc.string cimport memcpy, memset

from rows cimport const_row, row

cdef enum:
    MARGIN = 16
    BLOCK = 8  # of a transposition, and the shortest side
    RUN = 64  # columns that are transposed together

margin = MARGIN


cdef struct Rows:
    float* real
    float* imag
    Py_ssize_t stride


cdef inline Rows view_rows(float[:, :, ::1] plane) noexcept nogil:
    return Rows(&plane[0, 0, 0], &plane[1, 0, 0], plane.shape[2])


cdef inline Rows offset_rows(Rows rows, Py_ssize_t first) noexcept nogil:
    return Rows(rows.real + first * rows.stride, rows.imag + first * rows.stride, rows.stride)


cdef inline void butterfly2(row first, row second, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(length):
        first[x], second[x] = first[x] + second[x], first[x] - second[x]


cdef inline void butterfly4(row r0, row r1, row r2, row r3, row i0, row i1, row i2, row i3, Py_ssize_t length,
                            const float* cosines, const float* sines, Py_ssize_t phase, bint inverse) noexcept nogil:
    """A transform of length four down four rows and then their twiddles, or those steps undone."""
    cdef float c1 = cosines[phase], c2 = cosines[2 * phase], c3 = cosines[3 * phase]
    cdef float s1 = sines[phase], s2 = sines[2 * phase], s3 = sines[3 * phase]
    cdef float ar, ai, br, bi, cr, ci, dr, di
    cdef Py_ssize_t x
    if inverse:
        for x in range(length):
            ar, ai = r0[x], i0[x]
            br, bi = r1[x] * c1 - i1[x] * s1, i1[x] * c1 + r1[x] * s1
            cr, ci = r2[x] * c2 - i2[x] * s2, i2[x] * c2 + r2[x] * s2
            dr, di = r3[x] * c3 - i3[x] * s3, i3[x] * c3 + r3[x] * s3
            ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
            br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
            r0[x], i0[x], r2[x], i2[x] = ar + br, ai + bi, ar - br, ai - bi
            r1[x], i1[x], r3[x], i3[x] = cr - di, ci + dr, cr + di, ci - dr
    else:
        for x in range(length):
            ar, ai, cr, ci = r0[x] + r2[x], i0[x] + i2[x], r0[x] - r2[x], i0[x] - i2[x]
            br, bi, dr, di = r1[x] + r3[x], i1[x] + i3[x], r1[x] - r3[x], i1[x] - i3[x]
            r0[x], i0[x] = ar + br, ai + bi
            br, bi, cr, ci, dr, di = cr + di, ci - dr, ar - br, ai - bi, cr - di, ci + dr
            r1[x], i1[x] = br * c1 + bi * s1, bi * c1 - br * s1
            r2[x], i2[x] = cr * c2 + ci * s2, ci * c2 - cr * s2
            r3[x], i3[x] = dr * c3 + di * s3, di * c3 - dr * s3


cdef inline void butterfly3(row r0, row r1, row r2, row i0, row i1, row i2, Py_ssize_t length,
                            const float* cosines, const float* sines, Py_ssize_t phase, bint inverse) noexcept nogil:
    """As `butterfly4`, for three rows."""
    cdef float c1 = cosines[phase], c2 = cosines[2 * phase], s1 = sines[phase], s2 = sines[2 * phase]
    cdef float ar, ai, br, bi, cr, ci, half = 0.5, sin60 = 0.8660254037844386
    cdef Py_ssize_t x
    if inverse:
        for x in range(length):
            br, bi = r1[x] * c1 - i1[x] * s1, i1[x] * c1 + r1[x] * s1
            cr, ci = r2[x] * c2 - i2[x] * s2, i2[x] * c2 + r2[x] * s2
            br, bi, cr, ci = br + cr, bi + ci, sin60 * (br - cr), sin60 * (bi - ci)
            ar, ai = r0[x] - half * br, i0[x] - half * bi
            r0[x], i0[x] = r0[x] + br, i0[x] + bi
            r1[x], i1[x], r2[x], i2[x] = ar - ci, ai + cr, ar + ci, ai - cr
    else:
        for x in range(length):
            br, bi, cr, ci = r1[x] + r2[x], i1[x] + i2[x], sin60 * (r1[x] - r2[x]), sin60 * (i1[x] - i2[x])
            ar, ai = r0[x] - half * br, i0[x] - half * bi
            r0[x], i0[x] = r0[x] + br, i0[x] + bi
            br, bi, cr, ci = ar + ci, ai - cr, ar - ci, ai + cr
            r1[x], i1[x] = br * c1 + bi * s1, bi * c1 - br * s1
            r2[x], i2[x] = cr * c2 + ci * s2, ci * c2 - cr * s2


cdef void transform_columns(
    Rows rows, Py_ssize_t count, Py_ssize_t length, const float* twiddles, Py_ssize_t table_size, bint inverse
) noexcept nogil:
    """Transform `length` columns of `count` rows in place. Depth first, so that most steps work in the L1 cache."""
    cdef Py_ssize_t radix = 3 if count % 3 == 0 else 4, size = count // radix, offset = size * rows.stride, part, y
    cdef Rows top
    if count == 2:
        butterfly2(rows.real, rows.real + rows.stride, length)
        butterfly2(rows.imag, rows.imag + rows.stride, length)
    if count < 3:
        return
    for part in range(radix if inverse and size > 1 else 0):
        transform_columns(offset_rows(rows, part * size), size, length, twiddles, table_size, inverse)
    for y in range(size):
        top = offset_rows(rows, y)
        if radix == 3:
            butterfly3(top.real, top.real + offset, top.real + 2 * offset,
                       top.imag, top.imag + offset, top.imag + 2 * offset,
                       length, twiddles, twiddles + table_size, y * (table_size // count), inverse)
        else:
            butterfly4(top.real, top.real + offset, top.real + 2 * offset, top.real + 3 * offset,
                       top.imag, top.imag + offset, top.imag + 2 * offset, top.imag + 3 * offset,
                       length, twiddles, twiddles + table_size, y * (table_size // count), inverse)
    for part in range(radix if not inverse and size > 1 else 0):
        transform_columns(offset_rows(rows, part * size), size, length, twiddles, table_size, inverse)


cdef inline void transpose_strip(
    const_row source, Py_ssize_t source_stride, row target, Py_ssize_t stride
) noexcept nogil:
    """`BLOCK` whole rows of `source` become columns of `target`."""
    cdef float[BLOCK * RUN] interleaved  # its constant stride lets the compiler shuffle whole vectors
    cdef Py_ssize_t length = source_stride - MARGIN, run, count, y, x
    for run in range((length + RUN - 1) // RUN):
        count = min(<Py_ssize_t>RUN, length - run * RUN)
        for y in range(count):
            for x in range(BLOCK):
                interleaved[y * BLOCK + x] = source[x * source_stride + run * RUN + y]
        for y in range(count):
            memcpy(target + (run * RUN + y) * stride, &interleaved[y * BLOCK], BLOCK * sizeof(float))


cdef void transform_2d(
    float[:, :, ::1] source, float[:, :, ::1] target, Py_ssize_t width, const float[:, ::1] twiddles, bint inverse
) noexcept nogil:
    """Only the first `width` columns of the plane are non-zero, or for the inverse, needed."""
    cdef Rows before = view_rows(source), after = view_rows(target)
    cdef Py_ssize_t blocks = (width + BLOCK - 1) // BLOCK, block, at
    cdef Py_ssize_t first_length = target.shape[1] if inverse else blocks * BLOCK
    cdef Py_ssize_t second_length = blocks * BLOCK if inverse else source.shape[1]
    transform_columns(before, source.shape[1], first_length, &twiddles[0, 0], twiddles.shape[1], inverse)
    for block in range(second_length // BLOCK):
        at = block * BLOCK
        transpose_strip(before.real + at * before.stride, before.stride, after.real + at, after.stride)
        transpose_strip(before.imag + at * before.stride, before.stride, after.imag + at, after.stride)
    transform_columns(after, target.shape[1], second_length, &twiddles[0, 0], twiddles.shape[1], inverse)


def transform(const float[:, ::1] tile, Py_ssize_t half, Py_ssize_t overlap, const float[:, ::1] twiddles,
              float[:, :, ::1] plane, float[:, :, ::1] spectrum):
    """Fill `spectrum` from `tile`, split at row `half`; the upper part gets `overlap` more rows. `plane` is scratch."""
    cdef Py_ssize_t part, y, width
    with nogil:
        for part in range(2):
            for y in range(plane.shape[1]):
                width = tile.shape[1] if y < (tile.shape[0] - half if part else half + overlap) else 0
                if width:
                    memcpy(&plane[part, y, 0], &tile[part * half + y, 0], width * sizeof(float))
                memset(&plane[part, y, width], 0, (plane.shape[2] - width) * sizeof(float))
        transform_2d(plane, spectrum, tile.shape[1], twiddles, False)


cdef inline void multiply_conjugate(row real, row imag, const_row ar, const_row ai, const_row br, const_row bi,
                                 Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(length):
        real[x], imag[x] = ar[x] * br[x] + ai[x] * bi[x], ai[x] * br[x] - ar[x] * bi[x]


cdef inline void scale(floating* out, const_row products, const_row scales, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(length):
        out[x] = products[x] * scales[x]


def correlate(const float[:, :, ::1] spectrum, const float[:, :, ::1] taps, Py_ssize_t half,
              const float[:, ::1] twiddles,
              const float[:, ::1] scales, floating[:, :] out, float[:, :, ::1] scratch, float[:, :, ::1] plane):
    """Fill `out` with `scales` times the product of a filter with each window, and return the products' mean square.

    `taps` is the spectrum of the filter over the plane's size, and the pixels of a row of `out` must be adjacent.
    `scratch` is like a spectrum, and `plane` is scratch too. The mean is that of every fourth row and column.
    """
    cdef Py_ssize_t y, x, samples = 0
    cdef double squares = 0
    cdef const float* products
    with nogil:
        for y in range(spectrum.shape[1]):
            multiply_conjugate(&scratch[0, y, 0], &scratch[1, y, 0], &spectrum[0, y, 0], &spectrum[1, y, 0],
                            &taps[0, y, 0], &taps[1, y, 0], plane.shape[1])
        transform_2d(scratch, plane, out.shape[1], twiddles, True)
        for y in range(out.shape[0]):
            products = &plane[0, y, 0] if y < half else &plane[1, y - half, 0]
            scale(&out[y, 0], products, &scales[y, 0], out.shape[1])
            for x in range(0, out.shape[1] if y % 4 == 0 else 0, 4):
                squares += <double>products[x] * products[x]
                samples += 1
    return squares / samples
