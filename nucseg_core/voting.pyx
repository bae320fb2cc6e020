"""Group foreground pixels by the centre that their offsets vote for."""

from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from proposals cimport LOGIT, OFFSET_UNIT, OFFSET_X, OFFSET_Y, OUTPUTS
from scratch cimport allocate_zeros, release
from union_find cimport find_root

import numpy as np

cdef enum:
    FRACTION_BITS = 6  # of a vote's position: all that the network gives
    ONE = 1 << FRACTION_BITS
    MAX_OFFSET = 64  # pixels; it also keeps the smoothed density within 32 bits
    CHUNK = 128
    MARGIN = 4  # round the votes, for smoothing and climbing without bounds checks

min_band_height = 2 * MAX_OFFSET + 2  # so that the votes of every second band are apart


cdef inline int32_t locate(int32_t index, float offset, int32_t size, int32_t* fraction) noexcept nogil:
    """The vote's index along one axis. The fraction does not depend on `index`, so tiles agree."""
    cdef float bound = MAX_OFFSET * ONE
    cdef int32_t position = <int32_t>min(bound, max(-bound, <float>(OFFSET_UNIT * ONE) * offset))
    fraction[0] = position & (ONE - 1)
    return min(max(index + (position >> FRACTION_BITS), -1), size - 1) + MARGIN


cdef inline void sum_three(int32_t* out, const int32_t* before, const int32_t* centre, const int32_t* after,
                           Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = before[i] + 2 * centre[i] + after[i]


cdef int32_t climb(const int32_t* density, int32_t* peaks, Py_ssize_t at, Py_ssize_t pitch) noexcept nogil:
    """The local maximum that steepest ascent reaches from `at`. `peaks` caches it."""
    cdef Py_ssize_t best = at, dy, dx, other
    cdef int32_t highest = density[at]
    for dy in range(-1, 2):
        for dx in range(-1, 2):
            other = at + dy * pitch + dx
            best += (other - best) & -<Py_ssize_t>(density[other] > highest)
            highest = max(highest, density[other])
    peaks[at] = <int32_t>at if best == at else peaks[best] or climb(density, peaks, best, pitch)
    return peaks[at]


cdef inline int32_t join_labels(int32_t* parents, int32_t first, int32_t second, int32_t* count) noexcept nogil:
    """Return the root of the union of two labels, or a new label if both are 0."""
    if not first:
        count[0] += 1
        parents[count[0]] = count[0]
        return count[0]
    first, second = find_root(parents, first), find_root(parents, second)
    parents[max(first, second)] = min(first, second)
    return min(first, second)


cdef inline Py_ssize_t list_foreground(const float* pixels, Py_ssize_t width, float min_logit, int32_t* columns,
                                       float* offsets_y, float* offsets_x) noexcept nogil:
    cdef Py_ssize_t count = 0, block, side, i
    for block in range((width + 1) // 2):
        for side in range(2):
            columns[count] = <int32_t>(2 * block + side)
            count += pixels[block * OUTPUTS + side + LOGIT] > min_logit
    count -= count > 0 and columns[count - 1] == width
    for i in range(count):
        block = (columns[i] >> 1) * OUTPUTS + (columns[i] & 1)
        offsets_y[i], offsets_x[i] = pixels[block + OFFSET_Y], pixels[block + OFFSET_X]
    return count


cdef inline void cast_votes(const int32_t* columns, const float* offsets_y, const float* offsets_x, Py_ssize_t count,
                            int32_t y, int32_t height, int32_t width, int32_t* density, int32_t* targets) noexcept nogil:
    """Add the votes of the pixels in `columns` to `density`, and fill `targets` with the nearest index there."""
    cdef int32_t[CHUNK] corners, nearest
    cdef int32_t[4][CHUNK] weights
    cdef int32_t pitch = width + 2 * MARGIN, dy, dx
    cdef int32_t* cell
    cdef Py_ssize_t part, first, length, i
    for part in range((count + CHUNK - 1) // CHUNK):
        first, length = part * CHUNK, min(count - part * CHUNK, CHUNK)
        for i in range(length):
            corners[i] = locate(y, offsets_y[first + i], height, &dy) * pitch + locate(columns[first + i], offsets_x[first + i], width, &dx)
            nearest[i] = corners[i] + (pitch if dy > ONE // 2 else 0) + (dx > ONE // 2)
            weights[0][i], weights[1][i] = (ONE - dy) * (ONE - dx), (ONE - dy) * dx
            weights[2][i], weights[3][i] = dy * (ONE - dx), dy * dx
        memcpy(targets + first, nearest, length * sizeof(int32_t))
        for i in range(length):
            cell = density + corners[i]
            cell[0] += weights[0][i]
            cell[pitch] += weights[2][i]
            cell[1] += weights[1][i]
            cell[pitch + 1] += weights[3][i]


cdef inline void move_values(int32_t* out, int32_t* values, Py_ssize_t count) noexcept nogil:
    """Add `values` to `out`, and clear them."""
    cdef Py_ssize_t i
    for i in range(count):
        out[i], values[i] = out[i] + values[i], 0


cdef struct Band:
    # The lists have an entry for each foreground pixel; `targets` borrows the band's rows of the label image.
    Py_ssize_t top, bottom, count
    int32_t* columns
    int32_t* targets
    int32_t* labels
    int32_t label_offset, last_label


cdef class Votes:
    """Labels, in raster order, the 4-connected sets of pixels above `min_logit` whose votes climb to one maximum.

    Call `cast_band` for each band of rows, `smooth`, `label_band` for each, `join_bands`, and `write_band` for each.
    Calls for different bands may run at the same time. Bands are at least `min_band_height` high, and the result does
    not depend on their count.
    """

    cdef const float[:, :, ::1] outputs
    cdef int32_t[:, ::1] labels
    cdef float min_logit
    cdef Py_ssize_t height, width, pitch, band_count
    cdef Band* bands
    cdef int32_t[::1] columns, provisional_labels, parents
    cdef int32_t[:, ::1] row_ranges, density, peaks

    def __cinit__(self, const float[:, :, ::1] outputs, float min_logit, int32_t[:, ::1] labels, Py_ssize_t band_count):
        cdef Py_ssize_t index, top
        self.outputs, self.min_logit, self.labels, self.band_count = outputs, min_logit, labels, band_count
        self.height, self.width, self.pitch = labels.shape[0], labels.shape[1], labels.shape[1] + 2 * MARGIN
        self.columns, self.row_ranges = np.empty(self.height * self.pitch, np.int32), np.empty((self.height, 2), np.int32)
        self.density, self.peaks = np.zeros((2, self.height + 2 * MARGIN, self.pitch), np.int32)
        self.bands = <Band*>allocate_zeros(band_count * sizeof(Band))
        for index in range(band_count):
            top = self.height * index // band_count
            self.bands[index] = Band(top, self.height * (index + 1) // band_count, 0, &self.columns[top * self.pitch],
                                     &labels[top, 0], NULL, 0, 0)

    def __dealloc__(self):
        if self.bands:
            release(self.bands)

    def cast_band(self, Py_ssize_t index):
        # Votes cross into the adjacent bands, so odd bands cast theirs into `peaks`, which `smooth` clears.
        cdef int32_t* density = &self.peaks[0, 0] if index % 2 else &self.density[0, 0]
        cdef Band* band = &self.bands[index]
        cdef Py_ssize_t y, count
        cdef float* offsets = <float*>allocate_zeros(2 * self.pitch * sizeof(float))
        with nogil:
            for y in range(band.top, band.bottom):
                count = list_foreground(&self.outputs[y >> 1, 0, 2 * (y & 1)], self.width, self.min_logit,
                                        band.columns + band.count, offsets, offsets + self.pitch)
                cast_votes(band.columns + band.count, offsets, offsets + self.pitch, count, <int32_t>y, <int32_t>self.height,
                           <int32_t>self.width, density, band.targets + band.count)
                self.row_ranges[y, 0], self.row_ranges[y, 1] = <int32_t>band.count, <int32_t>(band.count + count)
                band.count += count
        release(offsets)

    def smooth(self):
        cdef Py_ssize_t pitch = self.pitch, total = 0, index, y
        for index in range(self.band_count):
            self.bands[index].label_offset = self.bands[index].last_label = <int32_t>total
            total += self.bands[index].count
        self.provisional_labels, self.parents = np.empty((2, total + 1), np.int32)
        for index in range(self.band_count):
            self.bands[index].labels = &self.provisional_labels[self.bands[index].label_offset]
        cdef int32_t* lines = <int32_t*>allocate_zeros(3 * pitch * sizeof(int32_t))
        cdef int32_t* below
        with nogil:
            for y in range(1, self.density.shape[0] - 1):
                below = &self.density[y + 1, 0]
                if self.band_count > 1:
                    move_values(below, &self.peaks[y + 1, 0], pitch)
                sum_three(lines + (y + 1) % 3 * pitch + 1, below, below + 1, below + 2, pitch - 2)
                sum_three(below - pitch, lines + (y - 1) % 3 * pitch, lines + y % 3 * pitch, lines + (y + 1) % 3 * pitch, pitch)
        release(lines)

    def label_band(self, Py_ssize_t index):
        """Replace each target by its peak, and give provisional labels. Bands that meet in `peaks` store equal values."""
        cdef int32_t* recent_labels = <int32_t*>allocate_zeros(3 * self.pitch * sizeof(int32_t))
        cdef int32_t* recent_peaks = recent_labels + self.pitch + 1  # of two rows
        cdef int32_t* peaks = &self.peaks[0, 0]
        cdef Band* band = &self.bands[index]
        cdef int32_t* targets = band.targets
        cdef int32_t* labels = band.labels
        cdef const int32_t* columns = band.columns
        cdef int32_t* above
        cdef int32_t* current
        cdef int32_t label = 0, other, peak
        cdef Py_ssize_t y, x, i
        with nogil:
            for y in range(band.top, band.bottom):
                current, above = recent_peaks + (y & 1) * self.pitch, recent_peaks + (~y & 1) * self.pitch
                memset(current, 0, self.width * sizeof(int32_t))
                for i in range(self.row_ranges[y, 0], self.row_ranges[y, 1]):
                    x = columns[i]
                    peak = peaks[targets[i]] or climb(&self.density[0, 0], peaks, targets[i], self.pitch)
                    targets[i] = current[x] = peak
                    label &= -<int32_t>(peak == current[x - 1])
                    other = recent_labels[x] & -<int32_t>(peak == above[x])
                    # One rare branch: neither neighbour has a label, or they have different ones.
                    if (min(label, other) != 0) == (label != other):
                        label = other = join_labels(&self.parents[0], label, other, &band.last_label)
                    label = labels[i] = recent_labels[x] = label | other
        release(recent_labels)

    def join_bands(self):
        """Return the count of labels."""
        cdef int32_t* parents = &self.parents[0]
        cdef int32_t count = 0, label
        cdef Py_ssize_t index, i, j
        cdef Band* upper
        cdef Band* lower
        for index in range(1, self.band_count):
            upper, lower = &self.bands[index - 1], &self.bands[index]
            i = self.row_ranges[lower.top - 1, 0]
            for j in range(self.row_ranges[lower.top, 1]):
                while i < upper.count and upper.columns[i] <= lower.columns[j]:
                    if upper.columns[i] == lower.columns[j] and upper.targets[i] == lower.targets[j]:
                        join_labels(parents, upper.labels[i], lower.labels[j], NULL)
                    i += 1
        for index in range(self.band_count):
            for label in range(self.bands[index].label_offset + 1, self.bands[index].last_label + 1):
                count += parents[label] == label
                parents[label] = count if parents[label] == label else parents[parents[label]]
        return count

    def write_band(self, Py_ssize_t index):
        cdef Band* band = &self.bands[index]
        cdef Py_ssize_t y, i
        cdef int32_t* line
        with nogil:
            for y in range(band.top, band.bottom):
                line = &self.labels[y, 0]
                memset(line, 0, self.width * sizeof(int32_t))
                for i in range(self.row_ranges[y, 0], self.row_ranges[y, 1]):
                    line[band.columns[i]] = self.parents[band.labels[i]]
