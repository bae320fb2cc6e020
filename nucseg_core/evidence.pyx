"""Pool the scale network's verdicts over the cells of one view."""

from libc.math cimport expf, fabsf

from compression cimport compress

cdef enum:
    CELL = 4
    BINS = 7
    SMALL_BINS = 2

cell_size, bin_count = CELL, BINS
pooled_columns = (*(f"bin_{index}" for index in range(BINS)), "weight", "presence", "peak", "stain", "spread", "count")


def pool_cells(const float[:, :, ::1] logits, const float[:, ::1] stain, float centre, float spread,
               float[:, :, ::1] presence, double[:, ::1] sums):
    """Fill `presence` with each cell's probability of a bright, of a dark and of a small nucleus.

    `logits` are of no nucleus, then of the size bins of bright and of dark nuclei. Row 0 of `sums` receives the
    `pooled_columns` of bright nuclei, and row 1 those of dark ones: sums over cells, of which the bins and the signed,
    compressed stain are weighted by the fourth power of the presence; and the peak presence.
    """
    cdef Py_ssize_t y, x, k, polarity
    cdef float[1 + 2 * BINS] odds
    cdef const float* cell
    cdef double* row
    cdef float top, total, value, weight, own, limit = 4, floor = 1e-3, negligible = -14
    with nogil:
        for y in range(presence.shape[1]):
            for x in range(presence.shape[2]):
                cell, total = &logits[y, x, 0], 0
                top = cell[0]
                for k in range(1, 1 + 2 * BINS):
                    top = max(top, cell[k])
                for k in range(1 + 2 * BINS):
                    odds[k] = expf(cell[k] - top) if cell[k] - top > negligible else 0
                    total += odds[k]
                value = stain[min(CELL * y + 2, stain.shape[0] - 1), min(CELL * x + 2, stain.shape[1] - 1)]
                value = min(max(compress((value - centre) / spread), -limit), limit)
                presence[2, y, x] = 0
                for polarity in range(2):
                    row, cell, own = &sums[polarity, 0], &odds[1 + polarity * BINS], 0
                    for k in range(BINS):
                        own += cell[k]
                    for k in range(SMALL_BINS):
                        presence[2, y, x] += cell[k] / total
                    presence[polarity, y, x] = own = max(own / total, floor)
                    weight = (own * own) * (own * own)
                    for k in range(BINS):
                        row[k] += cell[k] * (weight / total)
                    row[BINS] += weight
                    row[BINS + 1] += own
                    row[BINS + 2] = max(row[BINS + 2], own)
                    row[BINS + 3] += weight * value * (1 - 2 * polarity)
                    row[BINS + 4] += fabsf(value)
                    row[BINS + 5] += 1
