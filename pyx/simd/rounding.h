/* The last part of an epilogue whose result is int8: from floats in registers to bytes, alike on every instruction set. */
#ifndef WB_ROUNDING_H
#define WB_ROUNDING_H

/* An int8 tensor is held as the dot products want it: each quantized value, from 0 to 255, less INT8_OFFSET. */
#include <stdint.h>
#if defined(__x86_64__)
typedef uint8_t qint8;
enum { INT8_OFFSET = 0 };
#else
typedef int8_t qint8;
enum { INT8_OFFSET = 128 };
#endif

/* x becomes round(x * reciprocal) + zero, with ties to even, and at least `least` and at most `most`. */
struct rounding {
    float reciprocal;
    int zero, least, most; /* from 0 to 255 */
};

#ifdef WB_BYTES_H
/* Adding this rounds to a whole number, which then stands in the low bits. armv7 has no other way to round to even. */
#define ROUNDER 0x1.8p23f

/* Each instruction set gives:
 *
 *   limits_of(rounding)       what round_to_int8 keeps in registers
 *   round_to_int8(limits, y)  the bytes of four vectors that have been multiplied by the reciprocal, in order
 *   c_max(a, b)               the greater of each two bytes
 */
struct limits {
    ivec zero, least, most;
};

#if defined(__x86_64__)
#include <immintrin.h>
#if defined(WB_AVX512)
#define MM(name) _mm512_##name
typedef __m512i mm;
#elif defined(WB_AVX2)
#define MM(name) _mm256_##name
typedef __m256i mm;
#else
#define MM(name) _mm_##name
typedef __m128i mm;
#endif

INLINE ivec c_max(ivec a, ivec b) { return (ivec)MM(max_epu8)((mm)a, (mm)b); }
INLINE struct limits limits_of(const struct rounding *r) {
    return (struct limits){i_splat(r->zero * 0x10001), i_splat(r->least * 0x1010101u), v_bits(v_splat(r->most - r->zero))};
}
INLINE ivec round_to_int8(const struct limits *l, const vec y[4]) {
    mm whole[4], pairs[2];
    UNROLL for (int i = 0; i < 4; i++) whole[i] = MM(cvtps_epi32)(MM(min_ps)(i_as_float(l->most), y[i]));
    UNROLL for (int i = 0; i < 2; i++)
        pairs[i] = MM(adds_epi16)(MM(packs_epi32)(whole[2 * i], whole[2 * i + 1]), (mm)l->zero);
    ivec bytes = c_max((ivec)MM(packus_epi16)(pairs[0], pairs[1]), l->least);
#if defined(WB_AVX512)
    bytes = _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), bytes);
#elif defined(WB_AVX2)
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
#endif
    return bytes;
}

#elif defined(WB_NEON)
INLINE ivec c_max(ivec a, ivec b) { return (ivec)vmaxq_s8((int8x16_t)a, (int8x16_t)b); }
INLINE struct limits limits_of(const struct rounding *r) {
    return (struct limits){i_splat(wb_bits(ROUNDER) + INT8_OFFSET - r->zero), (ivec)vdupq_n_s8(r->least - INT8_OFFSET),
                           (ivec)vdupq_n_s8(r->most - INT8_OFFSET)};
}
INLINE ivec round_to_int8(const struct limits *l, const vec y[4]) {
    vec sum[4];
    ivec whole[4];
    UNROLL for (int i = 0; i < 4; i++) sum[i] = v_add(y[i], v_splat(ROUNDER));
    UNROLL for (int i = 0; i < 4; i++) whole[i] = vqsubq_s32(v_bits(sum[i]), l->zero);
    int16x4_t first = vqmovn_s32(whole[0]), third = vqmovn_s32(whole[2]);
    int16x8_t low = vcombine_s16(first, vqmovn_s32(whole[1])), high = vcombine_s16(third, vqmovn_s32(whole[3]));
    return c_max((ivec)vminq_s8(vcombine_s8(vqmovn_s16(low), vqmovn_s16(high)), (int8x16_t)l->most), l->least);
}

#else
INLINE ivec c_max(ivec a, ivec b) {
    typedef qint8 bytes __attribute__((vector_size(16)));
    return u_select((ivec)((bytes)a > (bytes)b), a, b);
}
INLINE struct limits limits_of(const struct rounding *r) {
    return (struct limits){i_splat(r->zero - wb_bits(ROUNDER)), v_bits(v_splat(r->least - r->zero)),
                           v_bits(v_splat(r->most - r->zero))};
}
INLINE ivec round_to_int8(const struct limits *l, const vec y[4]) {
    ivec whole[4];
    UNROLL for (int i = 0; i < 4; i++) {
        vec clamped = v_clamp(y[i], i_as_float(l->least), i_as_float(l->most));
        whole[i] = i_add(v_bits(v_add(clamped, v_splat(ROUNDER))), l->zero);
    }
    return i_xor(b_narrow(whole), i_splat(INT8_OFFSET * 0x1010101u));
}
#endif
#endif

#endif
