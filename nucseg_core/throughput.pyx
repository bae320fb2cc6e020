"""A loop that only multiplies and adds, in registers. The benchmarks measure the peak of the processor with it."""

from libc.stdint cimport int16_t

from lanes cimport *

cdef enum:
    SUMS = 12  # vectors: enough to hide the latency
    STEPS = 32


def multiply_integers(const int16_t[::1] values, Py_ssize_t repeats, int16_t[::1] out):
    """Read 512 `values` and write 16 to `out`. Return the count of 16-bit multiply-adds."""
    cdef products[SUMS] sums
    cdef shorts pair, low = load_shorts(&values[0]), high = load_shorts(&values[16])
    cdef Py_ssize_t repeat, step
    cdef int k
    for k in range(SUMS):
        sums[k] = multiply_pairs(low, load_shorts(&values[k]))
    for repeat in range(repeats):
        for step in range(STEPS):
            for k in range(SUMS // 2):
                pair = repeat_pair(&values[16 * step + 2 * k])
                sums[2 * k], sums[2 * k + 1] = add_products(sums[2 * k], pair, low), add_products(sums[2 * k + 1], pair, high)
    for k in range(SUMS):
        low = add_shorts(low, narrow_ints(finish_products(sums[k]), finish_products(sums[k]), 0))
    store_shorts(&out[0], low)
    return repeats * STEPS * SUMS * 2 * LANES
