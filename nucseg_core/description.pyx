"""What the classifiers see of a region, and of a pair of adjacent regions, beside the image's typical nucleus.

A population is the means and then the spreads of the first RELATIVE measurements. Stored classifiers depend on the
meaning and order of all features.
"""

from libc.math cimport M_PI, copysignf, fabsf, sqrt, sqrtf
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from columns cimport *
from scratch cimport allocate_zeros, release

cdef enum:
    # Measurements. Chroma varies too much between laboratories to be used by itself.
    FIRST_ABSOLUTE = 4
    LOG_AREA = 4
    MEAN_ERROR = 11
    MEAN_CERTAINTY = 12
    BORDER_FRACTION = 13
    RELATIVE = 13
    MEASUREMENTS = 24
    ABSOLUTE = MEASUREMENTS - FIRST_ABSOLUTE
    CONTEXT = RELATIVE - FIRST_ABSOLUTE

log_area_index, population_size = LOG_AREA, 2 * RELATIVE
region_feature_count, pair_feature_count = ABSOLUTE + 2 * RELATIVE + 2 * CONTEXT, 3 * ABSOLUTE + 14

cdef double PRIOR_WEIGHT = 30  # in working pixels: one or two nuclei say little about the spread
cdef double PRIOR_SPREAD = 0.3


cdef inline float compute_log(float value) noexcept nogil:
    """For a positive `value`. Unlike the C library's logarithm, this vectorises and is the same on every system."""
    cdef int32_t bits, exponent
    cdef float mantissa, ratio, square, one = 1
    memcpy(&bits, &value, 4)
    exponent = (bits - 0x3F3504F3) >> 23  # the mantissa is from sqrt(1 / 2) to sqrt(2)
    bits -= exponent * (1 << 23)
    memcpy(&mantissa, &bits, 4)
    ratio = (mantissa - one) / (mantissa + one)
    square = ratio * ratio
    return <float>0.69314718 * exponent + ratio * (<float>2 + square * (<float>(2.0 / 3) + square * (<float>0.4 + square * <float>0.293)))


cdef inline float compute_arcsinh(float value) noexcept nogil:
    return copysignf(compute_log(fabsf(value) + sqrtf(value * value + <float>1)), value)


cdef void measure_region(const double* sums, double contact_length, float* out) noexcept nogil:
    cdef double[REGION_COLUMNS] means
    cdef float[16] logs
    cdef double area = max(sums[AREA], 1), inverse = 1 / area, inverse_edge = 1 / (sums[FREE_EDGE] + 1)
    cdef Py_ssize_t k
    for k in range(REGION_COLUMNS):
        means[k] = sums[k] * (inverse if k < FREE_EDGE else inverse_edge)
    cdef double y = means[SUM_Y], x = means[SUM_X], vote_y = means[VOTE_Y], vote_x = means[VOTE_X]
    cdef double yy = means[SUM_YY] - y * y + 1.0 / 12, xy = means[SUM_XY] - x * y, xx = means[SUM_XX] - x * x + 1.0 / 12
    cdef double ellipse = sqrt(yy * xx - xy * xy), side = sqrt(area), deviation = means[DEVIATION] + 1e-6
    cdef double perimeter = sums[BORDER] + sums[FREE_EDGE] + contact_length + 1e-6
    logs[:] = [
        area,
        max(means[STAIN], 0) + 0.1,
        sqrt(max(means[STAIN_SQUARE] - means[STAIN] * means[STAIN], 0)) / deviation + 0.1,
        max(means[EDGE_STEP] / deviation, 0) + 0.2,
        max(means[SUM_LOGIT], 0) + 0.3,
        (yy + xx) / (2 * ellipse),
        4 * M_PI * ellipse * inverse,
        perimeter / (4 * side),
        max(means[VOTE_SQUARE] - vote_y * vote_y - vote_x * vote_x, 0) + 0.05,
        sqrt((vote_y - y) * (vote_y - y) + (vote_x - x) * (vote_x - x)) / side + 0.02,
        deviation + 0.01,
        means[EDGE_DROP] + 0.3,
        1, 1, 1, 1,
    ]
    for k in range(16):
        logs[k] = compute_log(logs[k])
    out[0], out[1], out[2], out[3] = means[CHROMA_1], means[CHROMA_2], 3 * means[EDGE_CHROMA_1], 3 * means[EDGE_CHROMA_2]
    memcpy(out + LOG_AREA, logs, 5 * sizeof(float))
    out[9], out[10] = means[LOCAL], means[EDGE_STEP] / sqrt(means[EDGE_STEP_SQUARE] + 1e-12)
    out[MEAN_ERROR], out[MEAN_CERTAINTY], out[BORDER_FRACTION] = means[SUM_LOG_ERROR], means[CERTAINTY], sums[BORDER] / perimeter
    out[14], out[15], out[16] = contact_length / perimeter, means[SUM_LOG_RADIUS], means[SUM_CONTACT]
    memcpy(out + 17, &logs[5], 7 * sizeof(float))


cdef struct Measured:
    double contact_length
    float[MEASUREMENTS] values


cdef Measured* measure_regions(const double[:, ::1] sums, const int32_t[:, ::1] pairs,
                               const double[:, ::1] contacts) except NULL nogil:
    """Return the measurements of the regions 1..n, at those indices. Pass them to `release`."""
    cdef Measured* regions = <Measured*>allocate_zeros(sums.shape[0] * sizeof(Measured))
    cdef Py_ssize_t index
    for index in range(pairs.shape[0]):
        regions[pairs[index, 0]].contact_length += contacts[index, CONTACT_LENGTH]
        regions[pairs[index, 1]].contact_length += contacts[index, CONTACT_LENGTH]
    for index in range(1, sums.shape[0]):
        measure_region(&sums[index, 0], regions[index].contact_length, regions[index].values)
    return regions


def measure_population(const double[:, ::1] sums, const int32_t[:, ::1] pairs, const double[:, ::1] contacts,
                       double[::1] population):
    """Fill zeroed `population` from the large, confident, whole regions."""
    cdef Measured* regions
    cdef const float* values
    cdef double total = 1e-9, weight, certainty, scatter
    cdef Py_ssize_t index, k
    with nogil:
        regions = measure_regions(sums, pairs, contacts)
        for index in range(1, sums.shape[0]):
            values = regions[index].values
            certainty = max(<double>values[MEAN_CERTAINTY], 0.05)
            weight = sums[index, AREA] * certainty * certainty * certainty / (1 + 30 * <double>values[BORDER_FRACTION])
            total += weight
            for k in range(RELATIVE):
                population[k] += weight * values[k]
                population[RELATIVE + k] += weight * values[k] * values[k]
        for k in range(RELATIVE):
            population[k] /= total
            scatter = population[RELATIVE + k] - total * population[k] * population[k]
            population[RELATIVE + k] = sqrt((scatter + PRIOR_WEIGHT * PRIOR_SPREAD * PRIOR_SPREAD) / (total + PRIOR_WEIGHT))
        release(regions)


def describe_regions(const double[:, ::1] sums, const int32_t[:, ::1] pairs, const double[:, ::1] contacts,
                     const double[::1] population, float[:, ::1] features):
    """Fill a row of `features` for each of the regions 1..n."""
    cdef Measured* regions
    cdef float[16] means, inverse_spreads, differences, scores
    cdef float[2 * CONTEXT] context
    cdef float* out
    cdef Py_ssize_t index, k
    with nogil:
        for k in range(16):
            means[k], inverse_spreads[k] = population[k % RELATIVE], 1 / population[RELATIVE + k % RELATIVE]
        for k in range(CONTEXT):
            context[k], context[CONTEXT + k] = means[FIRST_ABSOLUTE + k], -compute_log(inverse_spreads[FIRST_ABSOLUTE + k])
        regions = measure_regions(sums, pairs, contacts)
        for index in range(1, sums.shape[0]):
            for k in range(16):
                differences[k] = regions[index].values[k] - means[k]
                scores[k] = compute_arcsinh(differences[k] * inverse_spreads[k])
            out = &features[index - 1, 0]
            memcpy(out, &regions[index].values[FIRST_ABSOLUTE], ABSOLUTE * sizeof(float))
            memcpy(out + ABSOLUTE, differences, RELATIVE * sizeof(float))
            memcpy(out + ABSOLUTE + RELATIVE, scores, RELATIVE * sizeof(float))
            memcpy(out + ABSOLUTE + 2 * RELATIVE, context, sizeof(context))
        release(regions)


cdef inline void describe_contact(const double* contact, const double* smaller, const double* larger, float* out) noexcept nogil:
    cdef double length = contact[CONTACT_LENGTH]
    cdef double dy = smaller[VOTE_Y] / smaller[AREA] - larger[VOTE_Y] / larger[AREA]
    cdef double dx = smaller[VOTE_X] / smaller[AREA] - larger[VOTE_X] / larger[AREA]
    cdef double dip = min(smaller[STAIN] / smaller[AREA], larger[STAIN] / larger[AREA]) - contact[CONTACT_STAIN] / length
    out[0], out[1] = compute_log(length), compute_log(contact[CONTACT_JUMP] / length + 0.1)
    out[2], out[3] = compute_log(sqrt(dy * dy + dx * dx) + 0.5), compute_arcsinh(contact[CONTACT_LOGIT] / length)
    out[4], out[5] = contact[CONTACT_OUTPUT] / length, compute_arcsinh(dip * larger[AREA] / larger[DEVIATION])


def describe_pairs(const double[:, ::1] sums, const int32_t[:, ::1] pairs, const double[:, ::1] contacts,
                   const double[::1] population, int32_t[:, ::1] ordered, float[:, ::1] features):
    """Fill `ordered` with each pair's (smaller, larger) region, and `features` of both, their union and their edge."""
    cdef Measured* regions
    cdef double[REGION_COLUMNS] union_sums
    cdef float[MEASUREMENTS] union_values
    cdef const float* parts[3]
    cdef float* out
    cdef int32_t smaller, larger
    cdef Py_ssize_t index, k, part
    with nogil:
        regions = measure_regions(sums, pairs, contacts)
        for index in range(pairs.shape[0]):
            k = sums[pairs[index, 0], AREA] > sums[pairs[index, 1], AREA]
            smaller, larger = pairs[index, k], pairs[index, 1 - k]
            ordered[index, 0], ordered[index, 1], out = smaller, larger, &features[index, 0]
            for k in range(REGION_COLUMNS):
                union_sums[k] = sums[smaller, k] + sums[larger, k]
            measure_region(union_sums, regions[smaller].contact_length + regions[larger].contact_length
                           - 2 * contacts[index, CONTACT_LENGTH], union_values)
            parts[0], parts[1], parts[2] = regions[smaller].values, regions[larger].values, union_values
            for part in range(3):
                for k in range(ABSOLUTE):
                    out[3 * k + part] = parts[part][FIRST_ABSOLUTE + k]
                out[3 * ABSOLUTE + part] = parts[part][LOG_AREA] - population[LOG_AREA]
                out[3 * ABSOLUTE + 3 + part] = compute_arcsinh(out[3 * ABSOLUTE + part] / population[RELATIVE + LOG_AREA])
            describe_contact(&contacts[index, 0], &sums[smaller, 0], &sums[larger, 0], out + 3 * ABSOLUTE + 6)
            out[3 * ABSOLUTE + 12], out[3 * ABSOLUTE + 13] = population[MEAN_ERROR], population[MEAN_CERTAINTY]
        release(regions)
