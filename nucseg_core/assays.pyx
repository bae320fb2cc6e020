"""Loops of the ring and spot measurements. Runs and offsets are as in measurement.pyx."""

from libc.math cimport fabsf, sqrtf
from libc.stdint cimport int32_t, int64_t
from runs cimport prefetch_run

cdef enum:
    BLOCK = 16

cdef struct Rings:
    # A pixel that a nucleus has reached holds -1 - i in `labels`, where i is its index in the other three arrays.
    int32_t* labels
    int64_t* pixels
    int32_t* owners
    float* squares
    Py_ssize_t count
    Py_ssize_t shape[3]
    Py_ssize_t strides[3]
    float steps[3]
    float limit


cdef inline void _claim_pixel(Rings* rings, Py_ssize_t pixel, int32_t owner, float square) noexcept nogil:
    cdef Py_ssize_t i = -1 - rings.labels[pixel]
    if i < 0:
        i = rings.count
        rings.count += 1
        rings.labels[pixel] = <int32_t>(-1 - i)
        rings.pixels[i], rings.owners[i], rings.squares[i] = pixel, owner, square
    elif square < rings.squares[i]:
        rings.owners[i], rings.squares[i] = owner, square
    elif square == rings.squares[i] and owner != rings.owners[i]:
        rings.owners[i] = 0


cdef void _spread_label(Rings* rings, const Py_ssize_t* position, int open_sides, int axis, Py_ssize_t origin,
                        int32_t owner, float square) noexcept nogil:
    """Claim the pixels that steps along `axis`, and then along later axes, reach from `origin`.

    A nucleus's pixel is nearest only in the directions of its background neighbours, which are the bits of
    `open_sides`, and only up to the next nucleus.
    """
    cdef Py_ssize_t k, pixel, stride
    cdef int side
    cdef float total
    for side in range(2 * axis, 6):
        if not open_sides >> side & 1:
            continue
        axis, pixel = side >> 1, origin
        stride = rings.strides[axis] if side & 1 else -rings.strides[axis]
        for k in range(1, rings.shape[axis] - position[axis] if side & 1 else position[axis] + 1):
            pixel += stride
            total = square + (k * rings.steps[axis]) * (k * rings.steps[axis])
            if total > rings.limit or rings.labels[pixel] > 0:
                break
            _claim_pixel(rings, pixel, owner, total)
            if open_sides >> (2 * axis + 2):
                _spread_label(rings, position, open_sides, axis + 1, pixel, owner, total)


def find_rings(int32_t[:, :, ::1] labels, const int32_t[:, ::1] runs, const float[::1] steps, float limit,
               int64_t[::1] pixels, int32_t[::1] owners, float[::1] squares):
    """List the background `pixels` within a squared distance `limit` of the `runs`, and return their number.

    `owners` receives each one's nearest label, or 0 if two are equally near. `labels` is restored at the end.
    """
    cdef Rings rings
    cdef Py_ssize_t n, x, start, stop, origin, pixel, above, below, front, back
    cdef Py_ssize_t position[3]
    cdef int open_sides, axis
    cdef int32_t* flat = &labels[0, 0, 0]
    rings.labels, rings.pixels, rings.owners, rings.squares = flat, &pixels[0], &owners[0], &squares[0]
    rings.count, rings.limit = 0, limit
    for axis in range(3):
        rings.shape[axis], rings.steps[axis] = labels.shape[axis], steps[axis]
    rings.strides[0], rings.strides[1], rings.strides[2] = labels.shape[1] * labels.shape[2], labels.shape[2], 1
    with nogil:
        for n in range(runs.shape[0]):
            position[0], position[1] = runs[n, 0] // rings.shape[1], runs[n, 0] % rings.shape[1]
            prefetch_run(runs, n, flat, 4 * rings.shape[2], 4)
            # At the image's edge, a pixel is its own neighbour.
            front, back = rings.strides[0] * (position[0] > 0), rings.strides[0] * (position[0] + 1 < rings.shape[0])
            above, below = rings.strides[1] * (position[1] > 0), rings.strides[1] * (position[1] + 1 < rings.shape[1])
            start, stop, origin = runs[n, 1], runs[n, 2], runs[n, 0] * rings.shape[2]
            for x in range(start, stop):
                pixel = origin + x
                if start < x < stop - 1 and flat[pixel - above] > 0 and flat[pixel + below] > 0 and not front | back:
                    continue
                open_sides = (flat[pixel - above] <= 0) << 2 | (flat[pixel + below] <= 0) << 3
                if front | back:
                    open_sides |= (flat[pixel - front] <= 0) | (flat[pixel + back] <= 0) << 1
                if x == start and x > 0:
                    open_sides |= (flat[pixel - 1] <= 0) << 4
                if x + 1 == stop and x + 1 < rings.shape[2]:
                    open_sides |= (flat[pixel + 1] <= 0) << 5
                if open_sides:
                    position[2] = x
                    _spread_label(&rings, position, open_sides, 0, pixel, flat[pixel], 0)
        for n in range(rings.count):
            flat[pixels[n]] = 0
    return rings.count


def sample_objects(const float[:, ::1] values, const int32_t[:, ::1] runs, const int64_t[::1] offsets,
                   const int64_t[::1] areas, bint use_differences, float[:, ::1] samples):
    """Fill a row of `samples` from evenly spaced pixels of each object.

    With `use_differences`, a sample is the magnitude of the second difference along y of that along x.
    """
    cdef Py_ssize_t i, k, n, y, x, left, right, rank, passed, count = samples.shape[1]
    cdef const float* line
    cdef float total
    cdef double spacing
    with nogil:
        for i in range(samples.shape[0]):
            n, passed, spacing = offsets[i], 0, <double>areas[i] / count
            for k in range(count):
                rank = <Py_ssize_t>((k + 0.5) * spacing)
                while rank - passed >= runs[n, 2] - runs[n, 1]:
                    passed += runs[n, 2] - runs[n, 1]
                    n += 1
                    prefetch_run(runs, n, &values[0, 0], 4 * values.shape[1], 4)
                y, x = runs[n, 0], runs[n, 1] + rank - passed
                if not use_differences:
                    samples[i, k] = values[y, x]
                    continue
                left, right, line = max(x - 1, 0), min(x + 1, values.shape[1] - 1), &values[y, 0]
                total = line[left] + line[right] - line[x] - line[x]
                total = -(total + total)
                line = &values[max(y - 1, 0), 0]
                total += line[left] + line[right] - line[x] - line[x]
                line = &values[min(y + 1, values.shape[0] - 1), 0]
                samples[i, k] = fabsf(total + (line[left] + line[right] - line[x] - line[x]))


cdef inline float _get_response(const float[:, :, ::1] values, Py_ssize_t z, Py_ssize_t y, Py_ssize_t x, float sign,
                                bint use_curvature) noexcept nogil:
    """Return `sign` times the value, or the smaller eigenvalue of its negated in-plane Hessian (0 at the edge)."""
    cdef const float* centre = &values[z, y, x]
    cdef Py_ssize_t width = values.shape[2]
    cdef float xx, yy, xy, half = 0.5
    if not use_curvature:
        return sign * centre[0]
    if not (0 < y < values.shape[1] - 1 and 0 < x < width - 1):
        return 0
    xx = (centre[0] - (centre - 1)[0]) + (centre[0] - centre[1])
    yy = (centre[0] - centre[-width]) + (centre[0] - centre[width])
    xy = half * ((centre[-width - 1] - centre[-width + 1]) - (centre[width - 1] - centre[width + 1]))
    return half * (sign * (xx + yy) - sqrtf((xx - yy) * (xx - yy) + xy * xy))


cdef inline bint _is_peak(const float[:, :, ::1] values, Py_ssize_t z, Py_ssize_t y, Py_ssize_t x, float sign,
                          bint use_curvature, float response) noexcept nogil:
    cdef Py_ssize_t k, j, i
    cdef float other
    cdef bint is_earlier = True
    for k in range(max(z - 1, 0), min(z + 2, values.shape[0])):
        for j in range(max(y - 1, 0), min(y + 2, values.shape[1])):
            for i in range(max(x - 1, 0), min(x + 2, values.shape[2])):
                if k == z and j == y and i == x:
                    is_earlier = False
                    continue
                other = _get_response(values, k, j, i, sign, use_curvature)
                if other > response or (is_earlier and other == response):
                    return False
    return True


cdef inline unsigned int _screen_block(const float* line, Py_ssize_t above, Py_ssize_t below, float sign,
                                       bint use_curvature, float min_value, float min_response) noexcept nogil:
    """Return a bit for each of BLOCK pixels that may be a peak, from a necessary condition that vectorizes."""
    cdef int k
    cdef unsigned int bits = 0
    cdef float value, xx, yy
    if use_curvature:  # The smaller eigenvalue is at most either diagonal element.
        for k in range(BLOCK):
            xx = sign * ((line[k] - (line - 1)[k]) + (line[k] - line[k + 1]))
            yy = sign * ((line[k] - (line - above)[k]) + (line[k] - line[k + below]))
            bits |= <unsigned int>((sign * line[k] > min_value) & (xx > min_response) & (yy > min_response)) << k
    else:
        for k in range(BLOCK):
            value = sign * line[k]
            bits |= <unsigned int>(
                (value > min_value) & (value >= sign * (line - above)[k]) & (value >= sign * line[k + below])
                & (value >= sign * (line - 1)[k]) & (value >= sign * line[k + 1])
            ) << k
    return bits


def find_peaks(const float[:, :, ::1] values, float sign, bint use_curvature, const int32_t[:, ::1] runs,
               const int64_t[::1] offsets, const float[::1] min_values, const float[::1] min_responses,
               int64_t[:, ::1] peaks, float[::1] responses):
    """Find each object's local maxima of the response, and return their number. Ties go to the first pixel.

    `sign` times the value, and the response, must exceed the object's minima. The rows of `peaks` receive the object's
    index and the flat pixel index; one row per two pixels of a run suffices.
    """
    cdef Py_ssize_t i, n, z, y, x, start, stop, count = 0, height = values.shape[1], width = values.shape[2]
    cdef const float* line
    cdef unsigned int bits
    cdef float response
    with nogil:
        for i in range(min_values.shape[0]):
            for n in range(offsets[i], offsets[i + 1]):
                z = runs[n, 0] // <int32_t>height
                y, start, stop = runs[n, 0] - z * height, runs[n, 1], runs[n, 2]
                line = &values[z, y, 0]
                while start < stop:
                    bits, x = (1 << BLOCK) - 1, start
                    if 0 < start < width - BLOCK:
                        bits = _screen_block(line + start, width * (y > 0), width * (y + 1 < height), sign,
                                             use_curvature, min_values[i], min_responses[i])
                    while bits and x < stop:
                        if bits & 1 and sign * line[x] > min_values[i]:
                            response = _get_response(values, z, y, x, sign, use_curvature)
                            if response > min_responses[i] and _is_peak(values, z, y, x, sign, use_curvature, response):
                                peaks[count, 0], peaks[count, 1] = i, runs[n, 0] * width + x
                                responses[count] = response
                                count += 1
                        bits, x = bits >> 1, x + 1
                    start += BLOCK
    return count
