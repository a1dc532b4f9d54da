/* How each instruction set multiplies quantized 8-bit values, exactly.
 *
 * A packed activation is its value, from 0 to 255, less PACKED_OFFSET. GROUP of them make a 32-bit word. Weights are
 * int8, GROUP rows of a column together. An instruction set that cannot multiply bytes exactly packs activations in
 * 16 bits. The file of each gives:
 *
 *   w_load(p)               VL columns of GROUP weights
 *   a_run(p), a_one(p)      RUN words of activations, or one
 *   i_dot(acc, a, word, w)  acc + the products of one word of `a` with each column of `w`; plain NEON
 *                           takes several steps for that, which gemm/int8_steps.h interleaves
 *   h_narrow(a, b)          the lanes of two vectors as 16-bit numbers, where activations are packed so
 *
 * All but NEON take the taps of a depthwise convolution in pairs of 16-bit numbers:
 *
 *   c_widen(p)              VL values, from 0 to 255, one to a lane
 *   c_pairs(p, q)           the same, with those at q in the upper halves
 *   w_pairs(p)              VL pairs of weights
 *   i_dot_pairs(acc, a, w)  acc + both products of each lane
 */
#ifndef WB_DOT_H
#define WB_DOT_H

#include "bytes.h"

#include "../rounding.h"

INLINE ivec i_load(const void *p) {
    ivec x;
    memcpy(&x, p, sizeof x);
    return x;
}

INLINE int32_t word_at(const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

#if defined(WB_AVX2) || defined(WB_AVX512)
INLINE ivec c_widen(const qint8 *p) { return u_unpack(p, VL, 8); }
#endif
#if defined(WB_AVX512)
INLINE ivec c_pairs(const qint8 *p, const qint8 *q) { return i_or(c_widen(p), i_shift_left(c_widen(q), 16)); }
INLINE ivec w_pairs(const int8_t *p) { return _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i_u *)p)); }
#elif defined(WB_AVX2)
/* The broadcasts are only loads, and the shuffle stays within the halves. */
INLINE ivec c_pairs(const qint8 *p, const qint8 *q) {
    const ivec order = _mm256_setr_epi32(0x80088000, 0x80098001, 0x800a8002, 0x800b8003, 0x800c8004, 0x800d8005,
                                         0x800e8006, 0x800f8007);
    vec both = _mm256_blend_ps(v_splat_2((const void *)p), v_splat_2((const void *)q), 0xcc);
    return _mm256_shuffle_epi8(v_bits(both), order);
}
INLINE ivec w_pairs(const int8_t *p) { return _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)p)); }
#endif

#if defined(WB_VNNI)
#include "dot_vnni.h"
#elif defined(WB_REDUCED_RANGE)
#include "dot_reduced.h"
#elif defined(WB_AVX2)
#include "dot_avx2.h"
#elif defined(WB_DOT)
#include "dot_neondot.h"
#elif defined(WB_NEON)
#include "dot_neon.h"
#else
#include "dot_generic.h"
#endif

#if !defined(WB_DOT)
INLINE activations a_run(const packed_value *p) { return a_one(p); }
#endif

enum { GROUP = 4 / sizeof(packed_value) };

#endif
