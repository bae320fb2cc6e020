"""The loops of sliding-window NCC: window norms, and the best of a low-rank bank."""

from cython cimport floating
from libc.math cimport fabsf, sqrtf
from libc.stdint cimport uint8_t, uint16_t
from libc.string cimport memcpy, memset

from rows cimport const_row, row

cdef enum:
    SIDE = 8  # of the blocks in which a bank is pruned
    BLOCK = 64
    LANES = 8

ctypedef fused source:
    uint8_t
    uint16_t
    float
    double


def subtract_offset(const source[:, :] tile, double offset, floating[:, ::1] out):
    """Fill `out` with ``tile - offset``, and return its sum of squares. The pixels of a row must be adjacent."""
    cdef Py_ssize_t columns = out.shape[1], y, block, x
    cdef floating[LANES] squares
    cdef const source* line
    cdef floating* values
    cdef double energy = 0
    with nogil:
        for y in range(out.shape[0]):
            line, values = &tile[y, 0], &out[y, 0]
            memset(squares, 0, sizeof(squares))
            for x in range(columns):
                values[x] = <floating>(line[x] - offset)
            for block in range(columns // LANES):
                for x in range(LANES):
                    squares[x] += values[block * LANES + x] * values[block * LANES + x]
            for x in range(columns - columns % LANES, columns):
                energy += values[x] * values[x]
            for x in range(LANES):
                energy += squares[x]
    return energy


def compute_inverse_norms(
    const floating[:, ::1] tile,
    Py_ssize_t height,
    Py_ssize_t width,
    bint centre,
    double min_variance,
    float[:, ::1] out,
    double[:, ::1] scratch,
):
    """1 / norm of every `height` x `width` window, centred if `centre`; 0 where norm ** 2 <= `min_variance`.

    `scratch` is 4 x the tile's width. Sums are float64, because a variance is a difference of two large ones.
    """
    cdef Py_ssize_t columns = out.shape[1] + width - 1, y, x
    cdef double* column_sums = &scratch[0, 0]
    cdef double* column_squares = &scratch[1, 0]
    cdef double* sums = &scratch[2, 0]
    cdef double* squares = &scratch[3, 0]
    cdef double inverse_size = 1.0 / (height * width) if centre else 0, total, square, new, old
    cdef float energy, min_energy = <float>min_variance, one = 1, zero = 0
    with nogil:
        memset(column_sums, 0, 2 * scratch.shape[1] * sizeof(double))
        for y in range(out.shape[0] + height - 1):
            if y < height:
                for x in range(columns):
                    new = tile[y, x]
                    column_sums[x] += new
                    column_squares[x] += new * new
                if y < height - 1:
                    continue
            else:
                for x in range(columns):
                    new = tile[y, x]
                    old = tile[y - height, x]
                    column_sums[x] += new - old
                    column_squares[x] += new * new - old * old
            total = square = 0
            for x in range(width):
                total += column_sums[x]
                square += column_squares[x]
            sums[0] = total
            squares[0] = square
            for x in range(1, out.shape[1]):
                total += column_sums[x + width - 1] - column_sums[x - 1]
                square += column_squares[x + width - 1] - column_squares[x - 1]
                sums[x] = total
                squares[x] = square
            for x in range(out.shape[1]):
                energy = <float>(squares[x] - inverse_size * sums[x] * sums[x])
                out[y - height + 1, x] = one / sqrtf(energy) if energy > min_energy else zero


cdef inline void combine_rows(
    row out, const_row start, const_row values, Py_ssize_t stride, const_row weights, Py_ssize_t rank, Py_ssize_t length
) noexcept nogil:
    """`start` plus `rank` rows of `values` by `weights`, over at most 64 columns, which then stay in registers."""
    cdef float[BLOCK] sums
    cdef Py_ssize_t component, at
    for at in range(length):
        sums[at] = start[at]
    for component in range(rank):
        for at in range(length):
            sums[at] += weights[component] * values[component * stride + at]
    for at in range(length):
        out[at] = sums[at]


cdef inline void compute_tail_norms(
    row out, const_row values, Py_ssize_t first, Py_ssize_t rank, Py_ssize_t length
) noexcept nogil:
    """The norm of each column of (rank, length) `values`, over the rows from `first`."""
    cdef Py_ssize_t component, at
    memset(out, 0, length * sizeof(float))
    for component in range(first, rank):
        for at in range(length):
            out[at] += values[component * length + at] * values[component * length + at]
    for at in range(length):
        out[at] = sqrtf(out[at])


cdef inline void fit_plane(const_row block, float* plane, row residuals) noexcept nogil:
    """The least-squares plane through a block: its level and two slopes. Adds the squared residuals to `residuals`."""
    cdef float[SIDE] sums, moments
    cdef float middle = 3.5, residual
    cdef int y, x
    for x in range(SIDE):
        sums[x] = moments[x] = 0
    for y in range(SIDE):
        for x in range(SIDE):
            sums[x] += block[y * SIDE + x]
            moments[x] += (y - middle) * block[y * SIDE + x]
    cdef float level = 0, down = 0, across = 0
    for x in range(SIDE):
        level += sums[x]
        down += moments[x]
        across += (x - middle) * sums[x]
    level /= BLOCK
    down /= 336  # the sum of (y - middle) ** 2 over a block
    across /= 336
    for y in range(SIDE):
        for x in range(SIDE):
            residual = block[y * SIDE + x] - level - (y - middle) * down - (x - middle) * across
            residuals[y * SIDE + x] += residual * residual
    plane[0], plane[1], plane[2] = level, down * middle, across * middle


cdef void gather_blocks(const float[:, :, ::1] responses, Py_ssize_t top, float[:, :, ::1] blocks) noexcept nogil:
    """A row of blocks, read along whole rows so that memory streams. Past the edge, the last pixel repeats."""
    cdef Py_ssize_t columns = responses.shape[2], full_blocks = columns // SIDE, component, y, block, x
    cdef const float* line
    for component in range(responses.shape[0]):
        for y in range(SIDE):
            line = &responses[component, min(top + y, responses.shape[1] - 1), 0]
            for block in range(full_blocks):
                memcpy(&blocks[block, component, y * SIDE], line + block * SIDE, SIDE * sizeof(float))
            if columns % SIDE:
                for x in range(SIDE):
                    blocks[full_blocks, component, y * SIDE + x] = line[min(full_blocks * SIDE + x, columns - 1)]


def match_bank(
    const float[:, :, ::1] responses,
    const float[:, ::1] coefficients,
    const float[:, ::1] transposed,
    const float[:, ::1] distances,
    float[:, :] best,
    int[:, :] index,
    int first_index,
    float margin,
    float[:, :, ::1] blocks,
    float[:, ::1] fits,
    float[:, ::1] planes,
):
    """Raise `best` to the highest of ``coefficients.T @ responses`` at each pixel, and record the template in `index`.

    `responses` is (rank, Y, X) and `coefficients` (rank, templates); `transposed` is a copy of the transpose, and
    `distances` holds the distances between its rows. Scratch: `blocks` is (X / 8 rounded up, rank, 64),
    `fits` (3, rank) and `planes` (4, templates).

    Responses are nearly planar over 8 x 8 pixels. The planes and their residuals bound each template's score
    relative to the best one at the block's centre, and only those that can exceed it by `margin` are scored at every
    pixel. That starts with the leading fifth of the components, and ends there if the norms of the rest show that
    the template cannot win.
    """
    cdef Py_ssize_t rank = coefficients.shape[0], count = coefficients.shape[1]
    cdef Py_ssize_t rows = best.shape[0], columns = best.shape[1]
    cdef Py_ssize_t block_row, block_column, top, left, y, x, component, term, run, template, leader, at, index_in_order
    cdef Py_ssize_t head = (rank + 4) // 5
    cdef const float* block
    cdef int can_win
    cdef float[BLOCK] residuals, zeros, head_scores, scores, max_scores, tail_norms
    cdef int[BLOCK] best_indices
    cdef float[3] plane
    cdef float max_residual, advantage
    with nogil:
        memset(zeros, 0, sizeof(zeros))
        compute_tail_norms(&planes[3, 0], &coefficients[0, 0], head, rank, count)
        for block_row in range((rows + SIDE - 1) // SIDE):
            gather_blocks(responses, block_row * SIDE, blocks)
            for block_column in range((columns + SIDE - 1) // SIDE):
                top, left = block_row * SIDE, block_column * SIDE
                memset(residuals, 0, sizeof(residuals))
                for component in range(rank):
                    fit_plane(&blocks[block_column, component, 0], plane, residuals)
                    for term in range(3):
                        fits[term, component] = plane[term]
                for run in range((count + BLOCK - 1) // BLOCK):
                    for term in range(3):
                        if count < BLOCK:
                            combine_rows(&planes[term, 0], zeros, &coefficients[0, 0], count, &fits[term, 0], rank, count)
                        else:
                            at = min(run * BLOCK, count - BLOCK)
                            combine_rows(
                                &planes[term, at], zeros, &coefficients[0, at], count, &fits[term, 0], rank, BLOCK
                            )
                max_residual = 0
                for at in range(BLOCK):
                    max_residual = max(max_residual, residuals[at])
                    max_scores[at] = -2
                    best_indices[at] = 0
                max_residual = sqrtf(max_residual)
                leader = 0
                for template in range(count):
                    if planes[0, template] > planes[0, leader]:
                        leader = template
                block = &blocks[block_column, 0, 0]
                compute_tail_norms(tail_norms, block, head, rank, BLOCK)
                for index_in_order in range(count):
                    template = leader + index_in_order - (count if leader + index_in_order >= count else 0)
                    advantage = (
                        planes[0, leader] - planes[0, template]
                        - fabsf(planes[1, template] - planes[1, leader])
                        - fabsf(planes[2, template] - planes[2, leader])
                    )
                    if advantage + margin >= max_residual * distances[leader, template] and template != leader:
                        continue
                    combine_rows(head_scores, zeros, block, BLOCK, &transposed[template, 0], head, BLOCK)
                    can_win = 0
                    for at in range(BLOCK):
                        can_win |= head_scores[at] + planes[3, template] * tail_norms[at] > max_scores[at] + margin
                    if not can_win:
                        continue
                    combine_rows(
                        scores, head_scores, block + head * BLOCK, BLOCK, &transposed[template, 0] + head, rank - head,
                        BLOCK,
                    )
                    for at in range(BLOCK):
                        best_indices[at] = <int>template if scores[at] > max_scores[at] else best_indices[at]
                        max_scores[at] = max(scores[at], max_scores[at])
                for y in range(min(SIDE, rows - top)):
                    for x in range(min(SIDE, columns - left)):
                        if max_scores[y * SIDE + x] > best[top + y, left + x]:
                            best[top + y, left + x] = max_scores[y * SIDE + x]
                            index[top + y, left + x] = first_index + best_indices[y * SIDE + x]
