"""From labels at the working resolution to labels with sub-pixel edges at full resolution.

A cell is the square between the centres of four working pixels, and a band is a row of cells. Only cells with
different corners need arithmetic, so the result is first listed as runs. A run is (x, candidate), and lasts until the
next; each row of pixels begins with a run at x = 0.
"""

from libc.math cimport floor
from libc.stdint cimport int32_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

from compression cimport compress
from prefetch cimport prefetch, prefetch_range
from corners cimport select_heaviest_label
from proposals cimport GAIN, LOGIT, OUTPUTS
from rows cimport clamp, const_row, pixel, row
from scratch cimport allocate_zeros, release

import numpy as np

cdef enum:  # the fields of a band's samples, each an array
    UPPER_LOGIT, LOWER_LOGIT, UPPER_GAIN, LOWER_GAIN, UPPER_LEVEL, LOWER_LEVEL, UPPER_DETAIL, LOWER_DETAIL, THRESHOLD
    FIELD_COUNT


cdef struct Tap:
    int32_t low, high
    float fraction


cdef struct WorkingRow:
    const int32_t* candidates
    const float* logits
    const float* gains
    const float* levels
    const float* deviations


cdef struct Band:
    # A sample is a column of pixels in a cell with different corners, or the first of a stretch of uniform cells.
    Py_ssize_t count, shared_count, width, pitch, output_pitch
    WorkingRow upper, lower
    const int32_t* starts  # each cell's first column of pixels
    const Tap* columns
    const float* edge_logits
    uint8_t* is_mixed
    float* fields
    int32_t* xs
    int32_t* labels
    int32_t* shared  # the samples between two candidates


cdef inline Tap locate(Py_ssize_t index, double step, Py_ssize_t size) noexcept nogil:
    """The two samples, `step` pixels apart, between which pixel `index` lies."""
    cdef double position = (index + 0.5) / step - 0.5
    cdef Py_ssize_t low = <Py_ssize_t>floor(position)
    return Tap(<int32_t>clamp(low, size), <int32_t>clamp(low + 1, size), <float>(position - low))


cdef inline float blend(float low, float high, float fraction) noexcept nogil:
    return low + fraction * (high - low)


cdef inline int32_t choose_label(const int32_t* corners, float dy, float dx) noexcept nogil:
    """The non-zero label with the largest total bilinear weight."""
    cdef float one = 1
    cdef float[4] weights = [(one - dy) * (one - dx), (one - dy) * dx, dy * (one - dx), dy * dx]
    return select_heaviest_label(corners, weights, 4)


cdef inline void read_corners(const Band* band, Py_ssize_t left, Py_ssize_t right, int32_t* corners) noexcept nogil:
    corners[0], corners[1] = band.upper.candidates[left], band.upper.candidates[right]
    corners[2], corners[3] = band.lower.candidates[left], band.lower.candidates[right]


cdef inline void read_fields(const Band* band, Py_ssize_t x, float* values) noexcept nogil:
    cdef Py_ssize_t block = (x >> 1) * OUTPUTS
    values[UPPER_LOGIT], values[LOWER_LOGIT] = band.upper.logits[block + (x & 1)], band.lower.logits[block + (x & 1)]
    values[UPPER_GAIN] = band.upper.gains[block] / band.upper.deviations[x]
    values[LOWER_GAIN] = band.lower.gains[block] / band.lower.deviations[x]
    values[UPPER_LEVEL], values[LOWER_LEVEL] = band.upper.levels[x], band.lower.levels[x]


cdef inline void mark_mixed_cells(uint8_t* out, const int32_t* upper, const int32_t* lower, Py_ssize_t width) noexcept nogil:
    """Cell k lies between the working columns k - 1 and k."""
    cdef Py_ssize_t k
    for k in range(1, width):
        out[k] = ((upper[k - 1] ^ upper[k]) | (upper[k] ^ lower[k]) | (lower[k - 1] ^ lower[k])) != 0
    out[0], out[width] = upper[0] != lower[0], upper[width - 1] != lower[width - 1]


cdef inline void add_uniform_sample(Band* band, Py_ssize_t x, int32_t label) noexcept nogil:
    """Its other fields keep earlier, finite values."""
    band.count -= band.count > 0 and band.xs[band.count - 1] == x
    band.xs[band.count], band.labels[band.count], band.fields[THRESHOLD * band.pitch + band.count] = <int32_t>x, label, -1e30
    band.count += 1


cdef inline void add_mixed_samples(Band* band, Py_ssize_t cell) noexcept nogil:
    cdef Py_ssize_t left = max(cell - 1, 0), right = min(cell, band.width - 1), count = band.count, x, k
    cdef float[UPPER_DETAIL] first, second
    cdef int32_t[4] corners
    cdef bint is_shared = False
    # Outlines continue in the rows below.
    prefetch(band.lower.gains + (right >> 1) * OUTPUTS + 2 * band.output_pitch)
    prefetch(band.lower.levels + right + 3 * band.width)
    prefetch(band.lower.deviations + right + 3 * band.width)
    read_corners(band, left, right, corners)
    read_fields(band, left, first)
    read_fields(band, right, second)
    cdef int32_t highest = max(corners[0], corners[1], corners[2], corners[3])
    for k in range(4):
        is_shared |= (corners[k] != 0) & (corners[k] != highest)
    count -= count > 0 and band.xs[count - 1] == band.starts[cell]
    for x in range(band.starts[cell], band.starts[cell + 1]):
        for k in range(UPPER_DETAIL):
            band.fields[k * band.pitch + count] = blend(first[k], second[k], band.columns[x].fraction)
        band.xs[count], band.labels[count], band.fields[THRESHOLD * band.pitch + count] = <int32_t>x, highest, band.edge_logits[highest]
        band.shared[band.shared_count] = <int32_t>count
        band.shared_count += is_shared
        count += 1
    band.count = count


cdef void list_samples(Band* band) noexcept nogil:
    cdef Py_ssize_t cell = 0
    cdef uint64_t flags
    mark_mixed_cells(band.is_mixed, band.upper.candidates, band.lower.candidates, band.width)
    band.count = band.shared_count = 0
    while cell <= band.width and band.starts[cell] < band.starts[band.width + 1]:
        if band.is_mixed[cell]:
            add_mixed_samples(band, cell)
            cell += 1
            continue
        add_uniform_sample(band, band.starts[cell], band.upper.candidates[min(cell, band.width - 1)])
        # The flag after the last cell is set, and ends both loops.
        memcpy(&flags, band.is_mixed + cell, 8)
        while not flags:
            cell += 8
            memcpy(&flags, band.is_mixed + cell, 8)
        while not band.is_mixed[cell]:
            cell += 1


cdef inline float mix_channels(const pixel* values, const float* weights, Py_ssize_t channels) noexcept nogil:
    cdef float total = weights[0] * values[0]
    cdef Py_ssize_t channel
    for channel in range(1, channels):
        total += weights[channel] * values[channel]
    return total


cdef inline void sample_detail(row out, const Band* band, const pixel* line, const float* weights, Py_ssize_t channels,
                               const Tap* taps) noexcept nogil:
    """The stain in one row of the detail at each sample. `taps` is NULL if the detail has the full resolution."""
    cdef Py_ssize_t i
    cdef Tap tap
    if taps:
        for i in range(band.count):
            tap = taps[band.xs[i]]
            out[i] = blend(mix_channels(line + tap.low * channels, weights, channels),
                           mix_channels(line + tap.high * channels, weights, channels), tap.fraction)
    elif channels == 3:
        for i in range(band.count):
            out[i] = mix_channels(line + band.xs[i] * 3, weights, 3)
    else:
        for i in range(band.count):
            out[i] = mix_channels(line + band.xs[i] * channels, weights, channels)


cdef inline void choose_shared_labels(Band* band, float fraction) noexcept nogil:
    cdef int32_t[4] corners
    cdef Py_ssize_t i, sample
    cdef Tap tap
    for i in range(band.shared_count):
        sample = band.shared[i]
        tap = band.columns[band.xs[sample]]
        read_corners(band, tap.low, tap.high, corners)
        band.labels[sample] = choose_label(corners, fraction, tap.fraction)
        band.fields[THRESHOLD * band.pitch + sample] = band.edge_logits[band.labels[sample]]


cdef inline void compute_margins(row out, const_row fields, Py_ssize_t pitch, Py_ssize_t count, float fraction,
                                 const_row upper_detail, const_row lower_detail, float detail_fraction,
                                 float background, float inverse_contrast) noexcept nogil:
    """How far each sample's logit is above its threshold."""
    cdef float bound = 6, value
    cdef Py_ssize_t i
    for i in range(count):
        value = compress((blend(upper_detail[i], lower_detail[i], detail_fraction) - background) * inverse_contrast)
        value -= blend(fields[UPPER_LEVEL * pitch + i], fields[LOWER_LEVEL * pitch + i], fraction)
        value *= blend(fields[UPPER_GAIN * pitch + i], fields[LOWER_GAIN * pitch + i], fraction)
        value = min(bound, max(-bound, value)) + blend(fields[UPPER_LOGIT * pitch + i], fields[LOWER_LOGIT * pitch + i], fraction)
        out[i] = value - fields[THRESHOLD * pitch + i]


cdef inline Py_ssize_t append_runs(int32_t* runs, const Band* band, const float* margins) noexcept nogil:
    cdef Py_ssize_t count = 0, i
    cdef int32_t previous = -1, label
    for i in range(band.count):
        label = band.labels[i] & -<int32_t>(margins[i] > 0)
        runs[2 * count], runs[2 * count + 1] = band.xs[i], label
        count += label != previous
        previous = label
    return count


def trace_runs(const int32_t[:, ::1] candidates, const float[:, :, ::1] outputs, const float[:, ::1] compressed,
               const float[:, ::1] deviation, double step, const pixel[:, :, ::1] detail, const float[::1] weights,
               double detail_step, float background, float contrast, const float[::1] edge_logits, Py_ssize_t width,
               Py_ssize_t start, Py_ssize_t stop):
    """Return the runs of rows start..stop, `width` pixels long, whose pixels are 1 / `step` of those of `candidates`.

    A pixel between different candidates is foreground if the interpolated logit, plus the network's gain times what
    the stain of `detail` adds to the `compressed` one, exceeds its `edge_logits`. `weights` mix the stain.
    """
    cdef Band band
    cdef Py_ssize_t height = candidates.shape[0], pitch = (width + 31) // 32 * 32 + 16, count = 0, y, x, cell, side
    cdef int32_t[:, ::1] runs = np.empty((2 * width + candidates.shape[1] * (stop - start) // 4, 2), np.int32)
    band.width, band.pitch, band.edge_logits = candidates.shape[1], pitch, &edge_logits[0]
    band.output_pitch = outputs.shape[1] * OUTPUTS
    band.fields = <float*>allocate_zeros(4 * (FIELD_COUNT + 4) * pitch + 2 * pitch * sizeof(Tap) + 5 * (band.width + 16))
    cdef float* margins = band.fields + FIELD_COUNT * pitch
    band.xs = <int32_t*>(margins + pitch)
    band.labels, band.shared = band.xs + pitch, band.xs + 2 * pitch
    cdef Tap* columns = <Tap*>(band.xs + 3 * pitch)
    cdef Tap* detail_columns = NULL if detail_step == 1 else columns + pitch
    cdef int32_t* starts = <int32_t*>(columns + 2 * pitch)
    band.columns, band.starts, band.is_mixed = columns, starts, <uint8_t*>(starts + band.width + 2)
    band.is_mixed[band.width + 1] = 1
    cdef float* upper_detail = band.fields + UPPER_DETAIL * pitch
    cdef float* lower_detail = band.fields + LOWER_DETAIL * pitch
    cdef Tap tap, detail_tap, previous = Tap(-1, -1, 0)
    cdef Py_ssize_t upper_row = -1, lower_row = -1
    cdef WorkingRow* working
    try:
        with nogil:
            for cell in range(band.width + 2):
                starts[cell] = <int32_t>width
            for x in range(width - 1, -1, -1):
                columns[x] = locate(x, step, band.width)
                starts[min(<Py_ssize_t>floor((x + 0.5) / step - 0.5) + 1, band.width)] = <int32_t>x
                if detail_columns:
                    detail_columns[x] = locate(x, detail_step, detail.shape[1])
            for cell in range(band.width, -1, -1):
                starts[cell] = min(starts[cell], starts[cell + 1])
            for y in range(start, stop):
                tap, detail_tap = locate(y, step, height), locate(y, detail_step, detail.shape[0])
                if tap.low != previous.low or tap.high != previous.high:
                    for side in range(2):
                        working, x = (&band.lower if side else &band.upper), (tap.high if side else tap.low)
                        working[0] = WorkingRow(&candidates[x, 0], &outputs[x >> 1, 0, LOGIT + 2 * (x & 1)],
                                                &outputs[x >> 1, 0, GAIN], &compressed[x, 0], &deviation[x, 0])
                    prefetch_range(band.lower.candidates + 2 * band.width, band.width * sizeof(int32_t))
                    list_samples(&band)
                    previous, upper_row, lower_row = tap, -1, -1
                if detail_tap.low == lower_row != upper_row:
                    upper_detail, lower_detail, upper_row, lower_row = lower_detail, upper_detail, lower_row, upper_row
                if detail_tap.low != upper_row:
                    upper_row = detail_tap.low
                    sample_detail(upper_detail, &band, &detail[upper_row, 0, 0], &weights[0], detail.shape[2], detail_columns)
                if detail_columns and detail_tap.high != lower_row:
                    lower_row = detail_tap.high
                    sample_detail(lower_detail, &band, &detail[lower_row, 0, 0], &weights[0], detail.shape[2], detail_columns)
                choose_shared_labels(&band, tap.fraction)
                compute_margins(margins, band.fields, pitch, band.count, tap.fraction, upper_detail, lower_detail,
                                detail_tap.fraction, background, 1 / contrast)
                if count + band.count > runs.shape[0]:
                    with gil:
                        runs = np.concatenate([runs, np.empty_like(runs)])
                count += append_runs(&runs[count, 0], &band, margins)
    finally:
        release(band.fields)
    return np.asarray(runs[:count])


def number_candidates(const int32_t[:, ::1] runs, int32_t[::1] numbers, int32_t count):
    """Give each candidate whose `numbers` is -1 the next label after `count` at its first run. Return the last label."""
    cdef Py_ssize_t i
    with nogil:
        for i in range(runs.shape[0]):
            if numbers[runs[i, 1]] < 0:
                count += 1
                numbers[runs[i, 1]] = count
    return count


def fill_runs(const int32_t[:, ::1] runs, const int32_t[::1] numbers, int32_t[:, ::1] labels):
    """Fill all of `labels` with the `numbers` of the candidates in `runs`."""
    cdef Py_ssize_t width = labels.shape[1], y = -1, i, x, stop
    cdef int32_t* line
    cdef int32_t label
    with nogil:
        for i in range(runs.shape[0]):
            if runs[i, 0] == 0:
                y += 1
                line = &labels[y, 0]
                memset(line, 0, width * sizeof(int32_t))
            label = numbers[runs[i, 1]]
            if label:
                stop = runs[i + 1, 0] if i + 1 < runs.shape[0] else 0
                for x in range(runs[i, 0], stop or width):
                    line[x] = label


def copy_label_range(const int32_t[:, ::1] source, int32_t first, int32_t last, int32_t offset, int32_t[:, ::1] labels):
    """Copy the labels above `first` and up to `last`, plus `offset`, to where `labels` is 0."""
    cdef Py_ssize_t i
    cdef const int32_t* values = &source[0, 0]
    cdef int32_t* out = &labels[0, 0]
    with nogil:
        for i in range(source.shape[0] * source.shape[1]):
            out[i] |= (values[i] + offset) & -<int32_t>((values[i] > first) & (values[i] <= last) & (out[i] == 0))
