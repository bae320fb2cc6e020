"""From labels on the working grid to labels with sub-voxel edges at full resolution."""

from libc.stdint cimport int32_t

from corners cimport select_heaviest_label
from rows cimport pixel
from stack_proposals cimport LOGIT, get_line, get_voxel


cdef inline float clip(float value, float limit) noexcept nogil:
    return min(max(value, -limit), limit)


cdef inline float find_median(float a, float b, float c) noexcept nogil:
    return max(min(a, b), min(max(a, b), c))


cdef inline float read_median(const pixel[:, :, :, ::1] image, const float[::1] mix, Py_ssize_t z, Py_ssize_t y,
                              Py_ssize_t x) noexcept nogil:
    """The median of a voxel and its four neighbours in the plane, which removes noise and keeps a sharp edge."""
    cdef Py_ssize_t channels = image.shape[3], pitch = image.shape[2] * channels, k
    cdef const pixel* centre = &image[z, y, x, 0]
    cdef float middle = 0, above = 0, below = 0, left = 0, right = 0
    for k in range(channels):
        middle += mix[k] * centre[k]
        above += mix[k] * centre[k - pitch * (y > 0)]
        below += mix[k] * centre[k + pitch * (y < image.shape[1] - 1)]
        left += mix[k] * centre[k - channels * (x > 0)]
        right += mix[k] * centre[k + channels * (x < image.shape[2] - 1)]
    return find_median(middle, max(min(above, below), min(left, right)), min(max(above, below), max(left, right)))


cdef inline int32_t choose_label(const int32_t* corners, const float* weights, float fraction) noexcept nogil:
    """The non-zero label with the largest total trilinear weight. `weights` are those of the four lines."""
    cdef float one = 1
    cdef float[8] corner_weights
    cdef int k
    for k in range(4):
        corner_weights[k], corner_weights[4 + k] = weights[k] * (one - fraction), weights[k] * fraction
    return select_heaviest_label(corners, corner_weights, 8)


def paint_labels(const int32_t[:, :, ::1] candidates, const float[:, :, :, ::1] outputs,
                 const int32_t[:, ::1] z_indices, const float[::1] z_fractions,
                 const int32_t[:, ::1] y_indices, const float[::1] y_fractions,
                 const int32_t[::1] x_starts, const float[::1] x_fractions,
                 const pixel[:, :, :, ::1] image, const float[::1] mix, const float[:, ::1] edges,
                 float max_logit, float max_evidence, int32_t[::1] numbers, int32_t[:, :, ::1] labels):
    """Fill zeroed `labels`.

    Plane z lies between the working planes `z_indices[:, z]`, at `z_fractions[z]`, and rows likewise. The columns from
    `x_starts[k]` to `x_starts[k + 1]` lie between the working columns k - 1 and k. A voxel between different candidates
    is foreground if the interpolated logit and the image's evidence sum to more than a bias. With (level, gain, bias)
    as the candidate's row of `edges`, the evidence is gain * (median `mix` of the channels - level). Both are clipped.
    `numbers[candidate]` is 0 to leave it out, or -1 to receive its label, in raster order of first voxels.
    """
    cdef Py_ssize_t width = candidates.shape[2], z, y, x, cell, left, right
    cdef const int32_t* lines[4]
    cdef const float* logit_lines[4]
    cdef float[4] weights
    cdef int32_t[8] corners
    cdef int32_t* out
    cdef int32_t label, highest, count = 0, combined
    cdef float one = 1, left_logit = 0, right_logit = 0, fraction, value
    cdef bint is_mixed, is_shared
    cdef int k
    with nogil:
        for z in range(labels.shape[0]):
            for y in range(labels.shape[1]):
                out, combined = &labels[z, y, 0], 0
                for k in range(4):
                    lines[k] = &candidates[z_indices[k >> 1, z], y_indices[k & 1, y], 0]
                for x in range(width):
                    combined |= lines[0][x] | lines[1][x] | lines[2][x] | lines[3][x]
                if not combined:
                    continue
                for k in range(4):
                    logit_lines[k] = get_line(outputs, z_indices[k >> 1, z], y_indices[k & 1, y])
                    weights[k] = ((z_fractions[z] if k >> 1 else one - z_fractions[z])
                                  * (y_fractions[y] if k & 1 else one - y_fractions[y]))
                for cell in range(width + 1):
                    left, right, combined = max(cell - 1, 0), min(cell, width - 1), 0
                    for k in range(4):
                        corners[k], corners[4 + k] = lines[k][left], lines[k][right]
                        combined |= corners[k] | corners[4 + k]
                    if not combined:
                        continue
                    highest, is_mixed, is_shared = 0, False, False
                    for k in range(8):
                        highest = max(highest, corners[k])
                    for k in range(8):
                        is_mixed |= corners[k] != highest
                        is_shared |= (corners[k] != highest) & (corners[k] != 0)
                    if is_mixed:
                        left_logit = right_logit = 0
                        for k in range(4):
                            left_logit += weights[k] * clip(get_voxel(logit_lines[k], left)[LOGIT], max_logit)
                            right_logit += weights[k] * clip(get_voxel(logit_lines[k], right)[LOGIT], max_logit)
                    for x in range(x_starts[cell], x_starts[cell + 1]):
                        fraction = x_fractions[x]
                        label = choose_label(corners, weights, fraction) if is_shared else highest
                        if is_mixed:
                            value = clip(edges[label, 1] * (read_median(image, mix, z, y, x) - edges[label, 0]), max_evidence)
                            if left_logit + fraction * (right_logit - left_logit) + value <= edges[label, 2]:
                                continue
                        if numbers[label] < 0:
                            count += 1
                            numbers[label] = count
                        out[x] = numbers[label]
