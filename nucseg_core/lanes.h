/* Vectors of 16-bit values and of their 32-bit sums, for AVX2, SSE2, NEON and plain C. All give the same bits.
 *
 * shorts    2 * LANES values of int16_t
 * ints      LANES values of int32_t; arithmetic wraps
 * products  LANES running sums of products of pairs of shorts
 */
#ifndef NUCSEG_LANES_H
#define NUCSEG_LANES_H

#include <stdint.h>
#include <string.h>

/* Arrays of vectors stay in registers only where their sizes are constants, so `cdef inline` must always inline. */
#undef CYTHON_INLINE
#if defined(_MSC_VER) && !defined(__clang__)
#define CYTHON_INLINE __forceinline
#else
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

static CYTHON_INLINE int32_t read_pair(const int16_t* values) {
    int32_t pair;
    memcpy(&pair, values, sizeof pair);
    return pair;
}

#if !defined(NUCSEG_PLAIN_C) && (defined(__SSE2__) || defined(_M_X64))

#ifdef __AVX2__
#include <immintrin.h>
#define LANES 8
#define X86(name) _mm256_##name
#define X86_WHOLE(name) _mm256_##name##_si256
typedef __m256i shorts;
#else
#include <emmintrin.h>
#define LANES 4
#define X86(name) _mm_##name
#define X86_WHOLE(name) _mm_##name##_si128
typedef __m128i shorts;
#endif
typedef shorts ints;

#define load_shorts(values) X86_WHOLE(loadu)((const shorts*)(values))
#define store_shorts(values, a) X86_WHOLE(storeu)((shorts*)(values), a)
#define fill_shorts X86(set1_epi16)
#define repeat_pair(values) X86(set1_epi32)(read_pair(values))
#define add_shorts X86(add_epi16)
#define subtract_shorts X86(sub_epi16)
#define clamp_shorts(a, low, high) X86(min_epi16)(X86(max_epi16)(a, low), high)
#define load_ints load_shorts
#define add_ints X86(add_epi32)
#define subtract_ints X86(sub_epi32)
#define multiply_pairs(a, b) TO_PRODUCTS(X86(madd_epi16)(a, b))

#ifdef __GNUC__
/* GCC copies a sum on each iteration unless its type has the lanes that are added. */
typedef uint32_t products __attribute__((vector_size(4 * LANES)));
#define TO_PRODUCTS(a) ((products)(a))
#define finish_products(sum) ((ints)(sum))

static CYTHON_INLINE products add_products(products sum, shorts a, shorts b) {
    sum += multiply_pairs(a, b);
    __asm__("" : "+x"(sum)); /* Reordering these additions would spill registers. */
    return sum;
}
#else
typedef ints products;
#define TO_PRODUCTS(a) (a)
#define finish_products(sum) (sum)
#define add_products(sum, a, b) add_ints(sum, multiply_pairs(a, b))
#endif

static CYTHON_INLINE shorts narrow_ints(ints a, ints b, int shift) {
    __m128i count = _mm_cvtsi32_si128(shift);
    return X86(packs_epi32)(X86(sra_epi32)(a, count), X86(sra_epi32)(b, count));
}

#elif !defined(NUCSEG_PLAIN_C) && (defined(__aarch64__) || defined(_M_ARM64))

#include <arm_neon.h>
#define LANES 4
typedef int16x8_t shorts;
typedef int32x4_t ints;
typedef struct { int32x4_t low, high; } products;

#define load_shorts vld1q_s16
#define store_shorts vst1q_s16
#define fill_shorts vdupq_n_s16
#define repeat_pair(values) vreinterpretq_s16_s32(vdupq_n_s32(read_pair(values)))
#define add_shorts vaddq_s16
#define subtract_shorts vsubq_s16
#define clamp_shorts(a, low, high) vminq_s16(vmaxq_s16(a, low), high)
#define load_ints vld1q_s32
#define add_ints(a, b) vreinterpretq_s32_u32(vaddq_u32(vreinterpretq_u32_s32(a), vreinterpretq_u32_s32(b)))
#define subtract_ints(a, b) vreinterpretq_s32_u32(vsubq_u32(vreinterpretq_u32_s32(a), vreinterpretq_u32_s32(b)))

static CYTHON_INLINE products multiply_pairs(shorts a, shorts b) {
    products sum = {vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)};
    return sum;
}

static CYTHON_INLINE products add_products(products sum, shorts a, shorts b) {
    sum.low = vmlal_s16(sum.low, vget_low_s16(a), vget_low_s16(b));
    sum.high = vmlal_high_s16(sum.high, a, b);
    return sum;
}

static CYTHON_INLINE ints finish_products(products sum) { return vpaddq_s32(sum.low, sum.high); }

static CYTHON_INLINE shorts narrow_ints(ints a, ints b, int shift) {
    int32x4_t count = vdupq_n_s32(-shift);
    return vqmovn_high_s32(vqmovn_s32(vshlq_s32(a, count)), vshlq_s32(b, count));
}

#else

#define LANES 4
typedef struct { int16_t at[2 * LANES]; } shorts;
typedef struct { uint32_t at[LANES]; } ints, products;

#define RETURN_LANES(type, value) \
    type out; \
    for (size_t i = 0; i < sizeof out.at / sizeof *out.at; i++) out.at[i] = (value); \
    return out

static CYTHON_INLINE int16_t clamp_value(int32_t a, int low, int high) { return a < low ? low : a > high ? high : a; }
static CYTHON_INLINE int16_t saturate_value(int32_t a) { return clamp_value(a, INT16_MIN, INT16_MAX); }
static CYTHON_INLINE shorts load_shorts(const int16_t* values) { RETURN_LANES(shorts, values[i]); }
static CYTHON_INLINE void store_shorts(int16_t* values, shorts a) { memcpy(values, &a, sizeof a); }
static CYTHON_INLINE shorts fill_shorts(int16_t value) { RETURN_LANES(shorts, value); }
static CYTHON_INLINE shorts repeat_pair(const int16_t* values) { RETURN_LANES(shorts, values[i % 2]); }
static CYTHON_INLINE shorts add_shorts(shorts a, shorts b) { RETURN_LANES(shorts, a.at[i] + b.at[i]); }
static CYTHON_INLINE shorts subtract_shorts(shorts a, shorts b) { RETURN_LANES(shorts, a.at[i] - b.at[i]); }
static CYTHON_INLINE shorts clamp_shorts(shorts a, shorts low, shorts high) {
    RETURN_LANES(shorts, clamp_value(a.at[i], low.at[i], high.at[i]));
}
static CYTHON_INLINE ints load_ints(const int32_t* values) { RETURN_LANES(ints, values[i]); }
static CYTHON_INLINE ints add_ints(ints a, ints b) { RETURN_LANES(ints, a.at[i] + b.at[i]); }
static CYTHON_INLINE ints subtract_ints(ints a, ints b) { RETURN_LANES(ints, a.at[i] - b.at[i]); }
static CYTHON_INLINE products multiply_pairs(shorts a, shorts b) {
    RETURN_LANES(products, a.at[2 * i] * b.at[2 * i] + a.at[2 * i + 1] * b.at[2 * i + 1]);
}
static CYTHON_INLINE products add_products(products sum, shorts a, shorts b) { return add_ints(sum, multiply_pairs(a, b)); }
static CYTHON_INLINE ints finish_products(products sum) { return sum; }
static CYTHON_INLINE shorts narrow_ints(ints a, ints b, int shift) {
    RETURN_LANES(shorts, saturate_value((int32_t)(i < LANES ? a.at[i] : b.at[i - LANES]) >> shift));
}

#endif
#endif
