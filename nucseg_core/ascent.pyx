"""Smoothed gradient ascent on squared NCC (Chen et al., eq. 4 and 5), at one scale.

The objective is the mean over channels of the squared, weighted NCC between ``moving(x + flow(x))`` and `reference`.
Each channel of `reference` has unit weighted norm and, where `centre` is set, zero weighted mean.
"""

from libc.math cimport fabsf
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from bilinear cimport CHUNK, Axis, interpolate_cells, locate_cells
from rows cimport const_row, row

cdef double MIN_VARIANCE = 1e-12  # of a channel's energy: less variance than this is rounding
cdef float MAX_STEP = 1.0  # pixels
cdef float MIN_STEP = 0.03


cdef enum:
    LANES = 8


cdef struct Moments:
    double[LANES] mass, total, energy, product


cdef void warp_plane(
    const float* plane, Py_ssize_t height, Py_ssize_t width, const float* flow, float* warped, float* row_slope,
    float* column_slope,
) noexcept nogil:
    """The bilinear warp of `plane`, and its derivatives by the two components of the flow."""
    cdef Py_ssize_t y, chunk, left, count, at
    cdef Axis rows, columns
    for y in range(height):
        for chunk in range((width + CHUNK - 1) // CHUNK):
            left = chunk * CHUNK
            count, at = min(<Py_ssize_t>CHUNK, width - left), y * width + left
            locate_cells(&rows, y, 0, flow + at, <int32_t>left, count, <int32_t>height)
            locate_cells(&columns, 0, 1, flow + height * width + at, <int32_t>left, count, <int32_t>width)
            interpolate_cells(
                plane, <int32_t>width, &rows, &columns, count, warped + at, row_slope + at, column_slope + at
            )


cdef inline void accumulate_moments(
    Moments* sums, const_row weights, const_row values, const_row target, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t lane
    cdef double weighted
    for lane in range(count):
        weighted = <double>weights[lane] * values[lane]
        sums.mass[lane] += weights[lane]
        sums.total[lane] += weighted
        sums.energy[lane] += weighted * values[lane]
        sums.product[lane] += weighted * target[lane]


cdef double evaluate_objective(
    const float[:, :, ::1] moving,
    const float[:, :, ::1] reference,
    const float[:, ::1] weight,
    bint centre,
    const float* flow,
    float* gradient,
    float* scratch,
) noexcept nogil:
    cdef Py_ssize_t channels = moving.shape[0], height = moving.shape[1], width = moving.shape[2]
    cdef Py_ssize_t size = height * width, channel, block, at
    cdef float* warped = scratch
    cdef float* row_slope = scratch + size
    cdef float* column_slope = scratch + 2 * size
    cdef const float* weights = &weight[0, 0]
    cdef const float* target
    cdef double objective = 0, mass, total, energy, product, variance, mean
    cdef Moments sums
    memset(gradient, 0, 2 * size * sizeof(float))
    for channel in range(channels):
        target = &reference[channel, 0, 0]
        warp_plane(&moving[channel, 0, 0], height, width, flow, warped, row_slope, column_slope)
        memset(&sums, 0, sizeof(sums))
        for block in range(size // LANES):
            at = block * LANES
            accumulate_moments(&sums, weights + at, warped + at, target + at, LANES)
        at = size - size % LANES
        accumulate_moments(&sums, weights + at, warped + at, target + at, size - at)
        mass = total = energy = product = 0
        for at in range(LANES):
            mass += sums.mass[at]
            total += sums.total[at]
            energy += sums.energy[at]
            product += sums.product[at]
        mean = total / mass if centre and mass > 0 else 0
        variance = energy - mean * total
        if variance > MIN_VARIANCE * energy:
            objective += product * product / variance / channels
            add_forces(
                gradient, gradient + size, warped, row_slope, column_slope, target, weights, size,
                <float>(2 * product / variance / channels), <float>(product / variance), <float>mean,
            )
    return objective


cdef void add_forces(
    row down, row across, const_row warped, const_row row_slope, const_row column_slope, const_row target,
    const_row weights, Py_ssize_t size, float factor, float gain, float mean,
) noexcept nogil:
    cdef Py_ssize_t at
    cdef float force
    for at in range(size):
        force = factor * weights[at] * (target[at] - gain * (warped[at] - mean))
        down[at] += force * row_slope[at]
        across[at] += force * column_slope[at]


cdef inline void add_pair(row out, const_row first, const_row second, float tap, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(length):
        out[at] += tap * (first[at] + second[at])


cdef void smooth_plane(
    const float* plane, float* out, Py_ssize_t height, Py_ssize_t width, const float[::1] taps, float* scratch
) noexcept nogil:
    """Zero padding makes the filter symmetric, so a smoothed gradient is still an ascent direction."""
    cdef Py_ssize_t radius = taps.shape[0] - 1, y, offset
    cdef float* zeros = scratch
    cdef float* line = scratch + width + radius
    memset(scratch, 0, 2 * (width + radius) * sizeof(float))
    memset(out, 0, height * width * sizeof(float))
    for y in range(height):
        memset(line, 0, width * sizeof(float))
        add_pair(line, plane + y * width, zeros, taps[0], width)
        for offset in range(1, radius + 1):
            add_pair(
                line,
                plane + (y - offset) * width if y >= offset else zeros,
                plane + (y + offset) * width if y + offset < height else zeros,
                taps[offset],
                width,
            )
        add_pair(out + y * width, line, zeros, taps[0], width)
        for offset in range(1, radius + 1):
            add_pair(out + y * width, line - offset, line + offset, taps[offset], width)


cdef float find_max_abs(const_row values, Py_ssize_t size) noexcept nogil:
    cdef float[16] lanes
    cdef float maximum = 0
    cdef Py_ssize_t block, lane
    memset(lanes, 0, sizeof(lanes))
    for block in range(size // 16):
        for lane in range(16):
            lanes[lane] = max(lanes[lane], fabsf(values[16 * block + lane]))
    for lane in range(size - size % 16, size):
        maximum = max(maximum, fabsf(values[lane]))
    for lane in range(16):
        maximum = max(maximum, lanes[lane])
    return maximum


cdef void take_step(row trial, const_row flow, const_row direction, float factor, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(size):
        trial[at] = flow[at] + factor * direction[at]


cpdef Py_ssize_t get_scratch_size(Py_ssize_t height, Py_ssize_t width, Py_ssize_t radius):
    """Return the number of floats of scratch that the functions below need."""
    return 9 * height * width + 2 * (width + radius)


def compute_objective(
    const float[:, :, ::1] moving,
    const float[:, :, ::1] reference,
    const float[:, ::1] weight,
    bint centre,
    const float[:, :, ::1] flow,
    float[:, :, ::1] gradient,
    float[::1] scratch,
):
    """The objective at `flow`; its exact derivative goes to `gradient`."""
    return evaluate_objective(moving, reference, weight, centre, &flow[0, 0, 0], &gradient[0, 0, 0], &scratch[0])


def ascend(
    const float[:, :, ::1] moving,
    const float[:, :, ::1] reference,
    const float[:, ::1] weight,
    bint centre,
    float[:, :, ::1] flow,
    const float[::1] taps,
    int iterations,
    double tolerance,
    float[::1] scratch,
):
    """Improve `flow` in place until a step gains less than `tolerance`, and return the objective.

    `taps` is the centre and one side of the smoothing filter. A step is measured by the pixel that moves furthest;
    one that does not gain is halved and tried again.
    """
    cdef Py_ssize_t height = moving.shape[1], width = moving.shape[2], size = height * width
    cdef float* current = &flow[0, 0, 0]
    cdef float* trial = &scratch[0]
    cdef float* gradient = trial + 2 * size
    cdef float* direction = trial + 4 * size
    cdef float* workspace = trial + 6 * size
    cdef float step = MAX_STEP / 2, peak = 0
    cdef double best, gain
    cdef bint moved = True
    with nogil:
        best = evaluate_objective(moving, reference, weight, centre, current, gradient, workspace)
        while iterations > 0 and step >= MIN_STEP:
            iterations -= 1
            if moved:
                smooth_plane(gradient, direction, height, width, taps, workspace)
                smooth_plane(gradient + size, direction + size, height, width, taps, workspace)
                peak = find_max_abs(direction, 2 * size)
                if peak < 1e-30:
                    break
            take_step(trial, current, direction, step / peak, 2 * size)
            gain = evaluate_objective(moving, reference, weight, centre, trial, gradient, workspace) - best
            moved = gain > 0
            if not moved:
                step /= 2
                continue
            memcpy(current, trial, 2 * size * sizeof(float))
            best += gain
            if gain < tolerance:
                break
            step = min(step * <float>1.25, MAX_STEP)
    return best
