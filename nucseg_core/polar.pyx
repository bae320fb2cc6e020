"""Sample regions along rays from their centres, and draw them again from logits on those rays.

A frame is a region's centre (y, x) and the entries (yy, xy, xx) of the symmetric matrix that maps the unit circle
to an ellipse of its shape.
"""

from libc.math cimport ceil, fabsf, floor, floorf, sqrt, sqrtf
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from compression cimport compress
from proposals cimport LOGIT, OUTPUTS
from quads cimport add_quads, load_quad, quad, scale_quad, store_quad
from scratch cimport allocate_zeros, release

import numpy as np

cdef enum:
    RAYS = 16
    RADII = 12
    POINTS = RAYS * RADII
    WRAP = 4  # rays that training repeats at each end, so that an ordinary convolution is circular
    FLOOR_LOGIT = -2  # of the pixels that a region gives up
    GROUP = 24  # pixels of a row that are listed together
    CHUNK = 256  # pixels whose polar coordinates are computed together
    # A ray has RADII values of each of these, after the four input planes.
    OWN_LOGIT = 4
    OTHERS = 5
    OWN = 6
    MEAN_STAIN = 7
    CONTEXT = 8 * RADII  # then come four values of the whole region

ray_count, radius_count, wrap_count, input_count = RAYS, RADII, WRAP, CONTEXT + 4
own_logit_index, own_index = OWN_LOGIT * RADII, OWN * RADII
radius_step = 0.16

cdef float STEP = radius_step
cdef float[RAYS] SINES = np.sin(np.arange(RAYS) * 2 * np.pi / RAYS).round(5)
cdef float[RAYS] COSINES = np.cos(np.arange(RAYS) * 2 * np.pi / RAYS).round(5)


cdef struct Axis:
    # For each point: the two pixels between which it lies, and their weights, which are 0 outside the image.
    int32_t[POINTS] low, high
    float[POINTS] low_weight, high_weight


cdef struct Corners:
    # The flat indices of the four pixels round each point.
    int32_t[4][POINTS] labels, planes, logits


cdef struct Pixels:
    Py_ssize_t count
    float[CHUNK] dy, dx, logits
    int32_t[CHUNK] label_indices, logit_indices


cdef struct Box:
    Py_ssize_t top, bottom, left, right


def compute_frames(const double[:, ::1] sums, double[:, ::1] frames):
    """From each region's area and sums of y, x, yy, xy and xx. Frames are rounded, so that tiles agree."""
    cdef Py_ssize_t index, k
    cdef double y, x, yy, xy, xx, root, gain
    with nogil:
        for index in range(sums.shape[0]):
            y, x = sums[index, 1] / sums[index, 0], sums[index, 2] / sums[index, 0]
            yy, xx = sums[index, 3] / sums[index, 0] - y * y + 0.6, sums[index, 5] / sums[index, 0] - x * x + 0.6
            xy = sums[index, 4] / sums[index, 0] - x * y
            root = sqrt(yy * xx - xy * xy)
            # Three quarters of the way from the circle of equal area to the ellipse of equal moments.
            gain = 1.5 / sqrt(yy + xx + 2 * root)
            frames[index, 0], frames[index, 1], frames[index, 3] = y, x, gain * xy
            frames[index, 2] = gain * (yy + root) + 0.5 * sqrt(root)
            frames[index, 4] = gain * (xx + root) + 0.5 * sqrt(root)
            for k in range(5):
                frames[index, k] = floor(64 * frames[index, k] + 0.5001) / 64


cdef inline void locate_points(Axis* axis, double centre, double sine_gain, double cosine_gain, int32_t size) noexcept nogil:
    cdef float[POINTS] offsets
    cdef int32_t whole = <int32_t>centre, index, ray, radius, point
    cdef float half = 0.5, one = 1, zero = 0, start = <float>(centre - whole), step, low, fraction
    cdef bint is_inside
    for ray in range(RAYS):
        step = STEP * <float>(sine_gain * SINES[ray] + cosine_gain * COSINES[ray])
        for radius in range(RADII):
            offsets[ray * RADII + radius] = start + (radius + half) * step
    for point in range(POINTS):
        low = floorf(offsets[point])
        index, fraction = whole + <int32_t>low, offsets[point] - low
        is_inside = <unsigned int>(index + (fraction > half)) < <unsigned int>size
        axis.low[point], axis.high[point] = min(max(index, 0), size - 1), min(max(index + 1, 0), size - 1)
        axis.low_weight[point], axis.high_weight[point] = one - fraction if is_inside else zero, fraction if is_inside else zero


cdef inline void locate_corners(Corners* out, const Axis* rows, const Axis* columns, int32_t label_width,
                                int32_t plane_width, int32_t output_width) noexcept nogil:
    cdef Py_ssize_t point, k
    cdef int32_t y, x
    for point in range(POINTS):
        for k in range(4):
            y, x = rows.high[point] if k // 2 else rows.low[point], columns.high[point] if k % 2 else columns.low[point]
            out.labels[k][point], out.planes[k][point] = y * label_width + x, y * plane_width + x
            out.logits[k][point] = ((y >> 1) * output_width + (x >> 1)) * OUTPUTS + 2 * (y & 1) + (x & 1)


def sample_rays(const int32_t[:, ::1] labels, const int64_t[::1] regions, const double[:, ::1] frames,
                const float[:, :, ::1] planes, const float[:, :, ::1] outputs, const float[::1] confidence,
                float[:, :, ::1] out):
    """Fill `out`, of shape (regions, RAYS, input_count). Points outside the image give zeros.

    The values are: the input `planes`, less the region's own stain and chroma; the compressed logit, negated in other
    regions; the `confidence` of other regions; membership; and the stain's mean over the rays. The last four are the
    region's size, stain, confidence and compressed odds.
    """
    cdef Py_ssize_t index, point, ray, radius, k
    cdef const int32_t* label_values = &labels[0, 0]
    cdef const float* plane_values = &planes[0, 0, 0]
    cdef const float* logits = &outputs[0, 0, LOGIT]
    cdef const float* confidences = &confidence[0]
    cdef Corners corners
    cdef Axis rows, columns
    cdef float[4][POINTS] weights, corner_logits, corner_confidences
    cdef int32_t[4][POINTS] corner_labels
    cdef float[POINTS][4] inputs
    cdef float[MEAN_STAIN][POINTS] values
    cdef float[POINTS] is_inside
    cdef float[4] means, context
    cdef float[RADII] profile
    cdef float* line
    cdef quad total, term
    cdef float area, logit, others, membership, weight, one = 1, zero = 0, half = 0.5, chroma_gain = 3
    cdef int32_t own, label
    with nogil:
        for index in range(regions.shape[0]):
            own = <int32_t>regions[index]
            locate_points(&rows, frames[index, 0], frames[index, 2], frames[index, 3], <int32_t>labels.shape[0])
            locate_points(&columns, frames[index, 1], frames[index, 3], frames[index, 4], <int32_t>labels.shape[1])
            for point in range(POINTS):
                weights[0][point], weights[1][point] = rows.low_weight[point] * columns.low_weight[point], rows.low_weight[point] * columns.high_weight[point]
                weights[2][point], weights[3][point] = rows.high_weight[point] * columns.low_weight[point], rows.high_weight[point] * columns.high_weight[point]
                is_inside[point] = one if weights[0][point] + weights[1][point] + weights[2][point] + weights[3][point] > half else zero
            locate_corners(&corners, &rows, &columns, <int32_t>labels.shape[1], <int32_t>planes.shape[1], <int32_t>outputs.shape[1])
            for point in range(POINTS):
                for k in range(4):
                    term = scale_quad(load_quad(plane_values + 4 * <Py_ssize_t>corners.planes[k][point]), weights[k][point])
                    total = add_quads(total, term) if k else term
                store_quad(inputs[point], total)
            for k in range(4):
                for point in range(POINTS):
                    label = corner_labels[k][point] = label_values[corners.labels[k][point]]
                    corner_confidences[k][point], corner_logits[k][point] = confidences[label], logits[corners.logits[k][point]]
            for point in range(POINTS):
                logit = others = membership = 0
                for k in range(4):
                    weight = weights[k][point] if corner_labels[k][point] == own else zero
                    logit += weight * corner_logits[k][point] - (weights[k][point] - weight) * fabsf(corner_logits[k][point])
                    others += (weights[k][point] - weight) * corner_confidences[k][point]
                    membership += weight
                values[OWN_LOGIT][point], values[OTHERS][point], values[OWN][point] = half * compress(logit), others, membership
            total, area = scale_quad(total, 0), 1e-3
            for point in range(POINTS):
                total, area = add_quads(total, scale_quad(load_quad(inputs[point]), values[OWN][point])), area + values[OWN][point]
            store_quad(means, scale_quad(total, one / area))
            for point in range(POINTS):
                values[0][point], values[1][point] = inputs[point][0] - is_inside[point] * means[0], inputs[point][1]
                for k in range(2, 4):
                    values[k][point] = chroma_gain * (inputs[point][k] - is_inside[point] * means[k])
            memset(profile, 0, sizeof(profile))
            for ray in range(RAYS):
                for radius in range(RADII):
                    profile[radius] += values[0][ray * RADII + radius] / RAYS
            context[0], context[1] = <float>(sqrt(frames[index, 2] + frames[index, 4]) - 4), means[0] - one
            context[2], context[3] = 2 * confidence[own] - one, sqrtf(confidence[own]) - sqrtf(one - confidence[own])
            for ray in range(RAYS):
                line = &out[index, ray, 0]
                for k in range(MEAN_STAIN):
                    memcpy(line + k * RADII, &values[k][ray * RADII], sizeof(profile))
                memcpy(line + MEAN_STAIN * RADII, profile, sizeof(profile))
                memcpy(line + CONTEXT, context, sizeof(context))


cdef inline float compute_ray_position(float y, float x) noexcept nogil:
    """The angle of (y, x) in units of rays, to within 0.01. The C library's arctangent differs between systems."""
    cdef float tiny = 1e-20, one = 1, zero = 0, bend = 0.3476
    cdef float ratio = min(fabsf(y), fabsf(x)) / (max(fabsf(y), fabsf(x)) + tiny)
    cdef float position = (RAYS // 8) * ratio * (one + bend * (one - ratio))
    position = RAYS // 4 - position if fabsf(y) > fabsf(x) else position
    position = RAYS // 2 - position if x < zero else position
    return RAYS - position if y < zero else position


cdef inline Box find_box(const double* frame, float radius, Py_ssize_t height, Py_ssize_t width) noexcept nogil:
    """The pixels that may be within `radius` steps of the frame's centre."""
    cdef Py_ssize_t y = <Py_ssize_t>frame[0], span_y = <Py_ssize_t>ceil(radius * STEP * sqrt(frame[2] * frame[2] + frame[3] * frame[3]))
    cdef Py_ssize_t x = <Py_ssize_t>frame[1], span_x = <Py_ssize_t>ceil(radius * STEP * sqrt(frame[4] * frame[4] + frame[3] * frame[3]))
    return Box(max(y - span_y + 1, 0), min(y + span_y + 1, height), max(x - span_x + 1, 0), min(x + span_x + 1, width))


cdef inline int32_t find_outer_radius(const float* logits) noexcept nogil:
    """The first radius beyond which no ray's logit matters."""
    cdef int32_t radius = 0, ray, k
    for ray in range(RAYS):
        for k in range(RADII):
            radius = max(radius, k if logits[ray * RADII + k] > <float>FLOOR_LOGIT else 0)
    return min(radius + 1, RADII - 1)


cdef inline void interpolate_rays(Pixels* pixels, const float* logits, const float* inverse, float limit) noexcept nogil:
    """Fill the `pixels`' logits; those beyond the radius `limit` are very low. `logits` repeat two rays."""
    cdef float[CHUNK] across, along, distances
    cdef float[4][CHUNK] corners
    cdef int32_t[CHUNK] points
    cdef float v, u, position, low, half = 0.5, zero = 0, outside = -1e30
    cdef Py_ssize_t count = pixels.count, i, k
    cdef int32_t inner
    for i in range(count):
        v, u = inverse[0] * pixels.dy[i] + inverse[1] * pixels.dx[i], inverse[1] * pixels.dy[i] + inverse[2] * pixels.dx[i]
        position, distances[i] = compute_ray_position(v, u), max(sqrtf(v * v + u * u) - half, zero)
        inner = min(<int32_t>distances[i], RADII - 2)
        points[i], across[i], along[i] = <int32_t>position * RADII + inner, position - <int32_t>position, distances[i] - inner
    for i in range(count):
        for k in range(4):
            corners[k][i] = logits[points[i] + k // 2 * RADII + k % 2]
    for i in range(count):
        low = corners[0][i] + along[i] * (corners[1][i] - corners[0][i])
        low += across[i] * (corners[2][i] + along[i] * (corners[3][i] - corners[2][i]) - low)
        pixels.logits[i] = low if distances[i] < limit else outside


cdef inline void append_pixels(Pixels* pixels, const double* frame, int32_t y, int32_t left, int32_t count,
                               int32_t label_width, int32_t output_width) noexcept nogil:
    """Append `count` pixels of a row, at most GROUP, from `left`."""
    cdef float dy = <float>(y - frame[0]), dx = <float>(left - frame[1])
    cdef int32_t row = (y >> 1) * output_width * OUTPUTS + 2 * (y & 1), i
    cdef Py_ssize_t at = pixels.count
    for i in range(GROUP):
        pixels.dy[at + i], pixels.dx[at + i] = dy, dx + i
        pixels.label_indices[at + i] = y * label_width + left + i
        pixels.logit_indices[at + i] = row + ((left + i) >> 1) * OUTPUTS + ((left + i) & 1)
    pixels.count += count


cdef inline void clear_row(int32_t* labels, float* logits, Py_ssize_t width, const float* priorities) noexcept nogil:
    cdef Py_ssize_t x
    for x in range(width):
        if priorities[labels[x]] < <float>1e30:
            labels[x], logits[(x >> 1) * OUTPUTS + (x & 1)] = 0, FLOOR_LOGIT


cdef inline void claim_pixels(Pixels* pixels, int32_t* labels, float* logits, int32_t own, float min_logit,
                              const float* priorities, int32_t* claimed, int32_t* kept) noexcept nogil:
    """Draw `pixels` with the label `own`, and empty the list."""
    cdef int32_t claim_count = 0, kept_count = 0, is_inside
    cdef int32_t* label
    cdef float* current
    cdef float[2] choices
    cdef float logit
    cdef Py_ssize_t i
    for i in range(pixels.count):
        label, current, logit = labels + pixels.label_indices[i], logits + pixels.logit_indices[i], pixels.logits[i]
        is_inside = logit > min_logit
        claim_count += is_inside
        if not label[0]:
            choices[0], choices[1] = max(current[0], logit), logit  # avoids a branch
            label[0], current[0] = own & -is_inside, choices[is_inside]
            kept_count += is_inside
        elif is_inside & (logit + priorities[own] > current[0] + priorities[label[0]]):
            kept[label[0]] -= 1
            label[0], current[0], kept_count = own, logit, kept_count + 1
    claimed[own] += claim_count
    kept[own] += kept_count
    pixels.count = 0


def redraw_regions(int32_t[:, ::1] labels, float[:, :, ::1] outputs, const int64_t[::1] regions,
                   const double[:, ::1] frames, const float[:, :, ::1] logits, const float[::1] priorities,
                   float min_logit, int32_t[::1] claimed, int32_t[::1] kept, Py_ssize_t start, Py_ssize_t stop):
    """Replace `regions` in rows start..stop of `labels`, and their logits in `outputs`, by where `logits` exceed `min_logit`.

    A pixel goes to the label with the highest sum of logit and priority; the other labels and 0 need a priority of
    infinity. Adds to `claimed` and `kept` the number of pixels that each label claims, and that it keeps.
    """
    cdef Py_ssize_t width = labels.shape[1], index, y, left, right
    cdef float[POINTS + 2 * RADII] wrapped
    cdef float[3] inverse
    cdef double gain, radius, slope, square, half_width, dy
    cdef const double* frame
    cdef Pixels pixels
    cdef Box box
    pixels.count = 0
    with nogil:
        for y in range(start, stop):
            clear_row(&labels[y, 0], &outputs[y >> 1, 0, LOGIT + 2 * (y & 1)], width, &priorities[0])
        for index in range(regions.shape[0]):
            frame, radius = &frames[index, 0], find_outer_radius(&logits[index, 0, 0])
            box = find_box(frame, <float>(radius + 0.5), stop, width)
            memcpy(wrapped, &logits[index, 0, 0], POINTS * sizeof(float))
            memcpy(&wrapped[POINTS], wrapped, 2 * RADII * sizeof(float))
            gain = 1 / (STEP * (frame[2] * frame[4] - frame[3] * frame[3]))
            inverse[0], inverse[1], inverse[2] = gain * frame[4], -gain * frame[3], gain * frame[2]
            square = frame[2] * frame[2] + frame[3] * frame[3]
            slope = frame[3] * (frame[2] + frame[4]) / square
            for y in range(max(box.top, start), box.bottom):
                # The row's chord of a slightly larger ellipse.
                dy = y - frame[0]
                half_width = sqrt(max(square * STEP * STEP * (radius + 0.51) * (radius + 0.51) - dy * dy, 0)) / (gain * STEP * square)
                left = max(<Py_ssize_t>ceil(frame[1] + slope * dy - half_width), 0)
                right = min(<Py_ssize_t>floor(frame[1] + slope * dy + half_width) + 1, width)
                while left < right or (pixels.count and y == box.bottom - 1):
                    if left < right:
                        append_pixels(&pixels, frame, <int32_t>y, <int32_t>left, <int32_t>min(right - left, GROUP),
                                      <int32_t>width, <int32_t>outputs.shape[1])
                        left += GROUP
                    if pixels.count > CHUNK - GROUP or (left >= right and y == box.bottom - 1):
                        interpolate_rays(&pixels, wrapped, inverse, <float>radius)
                        claim_pixels(&pixels, &labels[0, 0], &outputs[0, 0, LOGIT], <int32_t>regions[index], min_logit,
                                     &priorities[0], &claimed[0], &kept[0])


cdef inline Py_ssize_t collect_part(int32_t[:, ::1] labels, Py_ssize_t y, Py_ssize_t x, int32_t* runs) noexcept nogil:
    """Negate the label of the 4-connected part at (`y`, `x`). List its runs as (y, left, right); return their count."""
    cdef Py_ssize_t count = 0, index = -1, left = x, right = x + 1, top = y, bottom = y + 1, first
    cdef int32_t own = labels[y, x]
    cdef int32_t* line
    while True:
        for y in range(max(top, 0), min(bottom, labels.shape[0])):
            line = &labels[y, 0]
            for x in range(left, right):
                if line[x] != own:
                    continue
                first = x
                while first and line[first - 1] == own:
                    first -= 1
                runs[3 * count], runs[3 * count + 1] = <int32_t>y, <int32_t>first
                while first < labels.shape[1] and line[first] == own:
                    line[first] = -own
                    first += 1
                runs[3 * count + 2] = <int32_t>first
                count += 1
        index += 1
        if index == count:
            return count
        top, bottom, left, right = runs[3 * index] - 1, runs[3 * index] + 2, runs[3 * index + 1], runs[3 * index + 2]


def keep_largest_parts(int32_t[:, ::1] labels, float[:, :, ::1] outputs, const int64_t[::1] regions,
                       const double[:, ::1] frames, const int32_t[::1] areas):
    """Clear all but the largest connected part of each of `regions`, whose pixel counts are in `areas` by label."""
    cdef Py_ssize_t index, y, x, k, count, added, area, remaining, best_area, best_start, best_stop, max_area = 0
    cdef int32_t own
    cdef Box box
    for index in range(regions.shape[0]):
        max_area = max(max_area, areas[regions[index]])
    cdef int32_t* runs = <int32_t*>allocate_zeros(3 * max_area * sizeof(int32_t))
    with nogil:
        for index in range(regions.shape[0]):
            own, remaining = <int32_t>regions[index], areas[regions[index]]
            box, count, best_area, best_start, best_stop = find_box(&frames[index, 0], RADII, labels.shape[0], labels.shape[1]), 0, 0, 0, 0
            for y in range(box.top, box.bottom):
                for x in range(box.left, box.right if remaining else 0):
                    if labels[y, x] == own:
                        added, area = collect_part(labels, y, x, runs + 3 * count), 0
                        for k in range(count, count + added):
                            area += runs[3 * k + 2] - runs[3 * k + 1]
                        if area > best_area:
                            best_area, best_start, best_stop = area, count, count + added
                        count, remaining = count + added, remaining - area
            for k in range(count):
                y = runs[3 * k]
                for x in range(runs[3 * k + 1], runs[3 * k + 2]):
                    if best_start <= k < best_stop:
                        labels[y, x] = own
                    else:
                        labels[y, x], outputs[y >> 1, x >> 1, LOGIT + 2 * (y & 1) + (x & 1)] = 0, FLOOR_LOGIT
    release(runs)
