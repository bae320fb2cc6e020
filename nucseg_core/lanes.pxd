from libc.stdint cimport int16_t, int32_t

cdef extern from "lanes.h" nogil:
    enum: LANES
    ctypedef struct shorts:
        pass
    ctypedef struct ints:
        pass
    ctypedef struct products:
        pass

    shorts load_shorts(const int16_t*)
    void store_shorts(int16_t*, shorts)
    shorts fill_shorts(int16_t)
    shorts repeat_pair(const int16_t*)
    shorts add_shorts(shorts, shorts)
    shorts subtract_shorts(shorts, shorts)
    shorts clamp_shorts(shorts, shorts low, shorts high)

    ints load_ints(const int32_t*)
    ints add_ints(ints, ints)
    ints subtract_ints(ints, ints)
    # Shift right and saturate. Each 128 bits of the result have four values of `a` and then four of `b`.
    shorts narrow_ints(ints a, ints b, int shift)

    products multiply_pairs(shorts, shorts)
    products add_products(products, shorts, shorts)
    ints finish_products(products)
