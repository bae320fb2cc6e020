"""Split Bregman for min <cost, phi> + TV(phi) over 0..1, on (Z, Y, X) arrays. A plane has Z = 1.

TV sums the length of the weighted forward differences, which are zero across the array's faces. `bregman` holds
the Bregman vector times the penalty, which is the dual variable: components x, y and, if Z > 1, z.
"""

from libc.math cimport sqrtf
from libc.stdint cimport int32_t, uint8_t
from libc.string cimport memcpy, memset

from rows cimport const_row, row


cdef struct Weights:
    float z, y, x, penalty


cdef inline float* copy_padded(float* buffer, const float* line, Py_ssize_t width) noexcept nogil:
    memcpy(buffer + 1, line, width * sizeof(float))
    buffer[0], buffer[width + 1] = line[0], line[width - 1]
    return buffer + 1


cdef inline void shrink_row(
    const_row phi, const_row next_row, const_row next_plane, row px, row py, row pz, row ex, row ey, row ez,
    row rhs, const_row cost, Weights w, Py_ssize_t width, bint is_3d,
) noexcept nogil:
    # With v = b + grad(phi), shrinking gives d = v - b', where b' is v clipped to length 1 / penalty.
    # e is penalty * (d - b'). On entry ey and ez hold e of the row above and of the plane before.
    cdef Py_ssize_t x
    cdef float vx, vy, vz = 0, square, scale, keep, total
    cdef float one = 1, gx = w.penalty * w.x, gy = w.penalty * w.y, gz = w.penalty * w.z
    for x in range(width):
        vx = px[x] + gx * (phi[x + 1] - phi[x])
        vy = py[x] + gy * (next_row[x] - phi[x])
        square = vx * vx + vy * vy
        if is_3d:
            vz = pz[x] + gz * (next_plane[x] - phi[x])
            square = square + vz * vz
        scale = one / sqrtf(square if square > one else one)
        keep = one - scale - scale
        px[x], py[x] = vx * scale, vy * scale
        ex[x] = vx * keep
        total = w.y * (ey[x] - vy * keep) - cost[x]
        ey[x] = vy * keep
        if is_3d:
            pz[x] = vz * scale
            total = total + w.z * (ez[x] - vz * keep)
            ez[x] = vz * keep
        rhs[x] = total
    for x in range(width):
        rhs[x] = rhs[x] + w.x * (ex[x - 1] - ex[x])


cdef inline void relax_row(
    row out, const_row phi, const_row previous_row, const_row next_row, const_row previous_plane, const_row next_plane,
    const_row rhs, const_row active, Weights w, Py_ssize_t width, bint is_3d,
) noexcept nogil:
    # Every pixel is computed and every other one kept: twice the arithmetic, but contiguous.
    cdef Py_ssize_t x
    cdef float value, old, zero = 0, one = 1, two = 2, tiny = 1e-12
    cdef float diagonal = two * (w.x * w.x + w.y * w.y + (w.z * w.z if is_3d else zero))
    cdef float cx = w.x * w.x / diagonal, cy = w.y * w.y / diagonal, cz = w.z * w.z / diagonal
    cdef float step = one / (w.penalty * diagonal)
    for x in range(width):
        old = phi[x]
        value = cx * (phi[x - 1] + phi[x + 1]) + cy * (previous_row[x] + next_row[x]) + step * rhs[x]
        if is_3d:
            value = value + cz * (previous_plane[x] + next_plane[x])
        value = value if value > tiny else zero  # denormals are slow
        value = value if value < one else one
        out[x] = value if active[x] > zero else old


cdef void relax_colour(
    float* line, float* copy, const float* rhs, const float* parity, Py_ssize_t index, int colour,
    Py_ssize_t depth, Py_ssize_t height, Py_ssize_t width, Weights w,
) noexcept nogil:
    cdef Py_ssize_t z = index // height, y = index % height, area = height * width
    cdef float* current = copy_padded(copy, line, width)
    cdef float* previous_row = line - width if y > 0 else current
    cdef float* next_row = line + width if y + 1 < height else current
    cdef const float* active = parity + (z + y + colour) % 2
    if depth > 1:
        relax_row(
            line, current, previous_row, next_row,
            line - area if z > 0 else current, line + area if z + 1 < depth else current,
            rhs, active, w, width, True,
        )
    else:
        relax_row(line, current, previous_row, next_row, current, current, rhs, active, w, width, False)


def get_scratch_shape(Py_ssize_t depth, Py_ssize_t height, Py_ssize_t width):
    """The shape of the float32 array that `run_sweeps` and `compute_gap` work in."""
    return 5 + 2 * (height if depth > 1 else 1), width + 2


def run_sweeps(
    const float[:, :, ::1] cost, float[:, :, ::1] phi, float[:, :, :, ::1] bregman, float[:, ::1] scratch,
    tuple weights, float penalty, int count,
):
    """`count` iterations: shrinkage and Bregman update, then red and black Gauss-Seidel, in one pass over memory."""
    cdef Weights w = Weights(weights[0], weights[1], weights[2], penalty)
    cdef Py_ssize_t depth = phi.shape[0], height = phi.shape[1], width = phi.shape[2], rows = depth * height
    cdef Py_ssize_t lag = height if depth > 1 else 1, index, x, y, z
    cdef float* copy = &scratch[0, 0]
    cdef float* parity = &scratch[1, 0]
    cdef float* ex = &scratch[2, 1]
    cdef float* ey = &scratch[3, 0]
    cdef float* line
    cdef float* current
    cdef float* next_row
    cdef float* rhs
    with nogil:
        for x in range(width + 2):
            parity[x] = 1 - x % 2
        for _ in range(count):
            memset(&scratch[2, 0], 0, (2 + lag) * (width + 2) * sizeof(float))
            for index in range(rows + lag):
                if index < rows:
                    z, y = index // height, index % height
                    line = &phi[z, y, 0]
                    current = copy_padded(copy, line, width)
                    next_row = line + width if y + 1 < height else current
                    rhs = &scratch[4 + lag + index % (lag + 1), 0]
                    if depth > 1:
                        shrink_row(
                            current, next_row, line + height * width if z + 1 < depth else current,
                            &bregman[0, z, y, 0], &bregman[1, z, y, 0], &bregman[2, z, y, 0],
                            ex, ey, &scratch[4 + y, 0], rhs, &cost[z, y, 0], w, width, True,
                        )
                    else:
                        shrink_row(
                            current, next_row, current, &bregman[0, z, y, 0], &bregman[1, z, y, 0], NULL,
                            ex, ey, NULL, rhs, &cost[z, y, 0], w, width, False,
                        )
                    relax_colour(line, copy, rhs, parity, index, 0, depth, height, width, w)
                if index >= lag:
                    relax_colour(
                        &phi[0, 0, 0] + (index - lag) * width, copy, &scratch[4 + lag + (index - lag) % (lag + 1), 0],
                        parity, index - lag, 1, depth, height, width, w,
                    )


cdef inline void accumulate_gap_row(
    row gaps, row lengths, const_row cost, const_row phi, const_row next_row, const_row next_plane, const_row px,
    const_row py, const_row pz, const_row py_above, const_row pz_before, Weights w, Py_ssize_t width,
) noexcept nogil:
    cdef Py_ssize_t x
    cdef float dx, dy, dz, length, slope, zero = 0
    for x in range(width):
        dx, dy, dz = w.x * (phi[x + 1] - phi[x]), w.y * (next_row[x] - phi[x]), w.z * (next_plane[x] - phi[x])
        length = sqrtf(dx * dx + dy * dy + dz * dz)
        slope = cost[x] + w.x * (px[x - 1] - px[x]) + w.y * (py_above[x] - py[x]) + w.z * (pz_before[x] - pz[x])
        lengths[x] += length
        gaps[x] += (length - px[x] * dx - py[x] * dy - pz[x] * dz) + (slope * phi[x] - min(slope, zero))


def compute_gap(
    const float[:, :, ::1] cost, const float[:, :, ::1] phi, const float[:, :, :, ::1] bregman,
    float[:, ::1] scratch, tuple weights,
):
    """The duality gap, which bounds how far the energy is above its minimum, and TV(phi)."""
    cdef Weights w = Weights(weights[0], weights[1], weights[2], 0)
    cdef Py_ssize_t depth = phi.shape[0], height = phi.shape[1], width = phi.shape[2], x, y, z
    cdef float* zeros = &scratch[2, 0]
    cdef float* current
    cdef float* px
    cdef double total = 0, variation = 0
    with nogil:
        for z in range(depth):
            memset(zeros, 0, 3 * (width + 2) * sizeof(float))
            for y in range(height):
                current = copy_padded(&scratch[0, 0], &phi[z, y, 0], width)
                px = copy_padded(&scratch[1, 0], &bregman[0, z, y, 0], width)
                scratch[1, 0] = 0  # nothing flows in from the left
                accumulate_gap_row(
                    &scratch[3, 0], &scratch[4, 0], &cost[z, y, 0], current,
                    &phi[z, y + 1, 0] if y + 1 < height else current, &phi[z + 1, y, 0] if z + 1 < depth else current,
                    px, &bregman[1, z, y, 0], &bregman[2, z, y, 0] if depth > 1 else zeros,
                    &bregman[1, z, y - 1, 0] if y > 0 else zeros, &bregman[2, z - 1, y, 0] if z > 0 else zeros,
                    w, width,
                )
            for x in range(width):
                total += scratch[3, x]
                variation += scratch[4, x]
    return total, variation


def accumulate_moments(
    const float[::1] values, const int32_t[::1] regions, const uint8_t[::1] inside, double[:, :, ::1] out
):
    """Add the count, sum and sum of squares of each region's values to `out[region, inside]`. Region 0 is skipped."""
    cdef Py_ssize_t at = 0, start, size = values.shape[0]
    cdef double total, squares
    with nogil:
        while at < size:
            if not regions[at]:
                at += 1
                continue
            start, total, squares = at, 0, 0
            while at < size and regions[at] == regions[start] and inside[at] == inside[start]:
                total += values[at]
                squares += <double>values[at] * values[at]
                at += 1
            out[regions[start], inside[start], 0] += at - start
            out[regions[start], inside[start], 1] += total
            out[regions[start], inside[start], 2] += squares


cdef inline void compute_run_cost(
    row out, const_row values, const float* terms, float cap, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t x
    cdef float value, cost
    cdef float mean0 = terms[0], mean1 = terms[1], weight0 = terms[2], weight1 = terms[3], bias = terms[4]
    cdef float low = terms[5], high = terms[6]
    for x in range(size):
        value = values[x] if values[x] > low else low
        value = value if value < high else high
        cost = weight1 * (value - mean1) * (value - mean1) - weight0 * (value - mean0) * (value - mean0) + bias
        cost = cost if cost < cap else cap
        out[x] = cost if cost > -cap else -cap


def compute_region_cost(
    const float[::1] values, const int32_t[::1] regions, const float[:, ::1] terms, float cap, float[::1] out
):
    """w1 (v - m1)^2 - w0 (v - m0)^2 + bias, clipped to +-cap, with v clipped to low..high.

    A region's row of `terms` is m0, m1, w0, w1, bias, low, high. With `regions` None, all pixels take the last row.
    """
    cdef Py_ssize_t at = 0, start, size = values.shape[0]
    cdef bint is_global = regions is None
    with nogil:
        if is_global:
            compute_run_cost(&out[0], &values[0], &terms[terms.shape[0] - 1, 0], cap, size)
        while at < size and not is_global:
            start = at
            while at < size and regions[at] == regions[start]:
                at += 1
            compute_run_cost(&out[start], &values[start], &terms[regions[start], 0], cap, at - start)
