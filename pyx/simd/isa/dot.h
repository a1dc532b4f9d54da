/* How each instruction set multiplies 8-bit codes, exactly.
 *
 * An activation is held as a `cell`: its code, from 0 to 255, less CELL_OFFSET. GROUP cells make a 32-bit word. Weights
 * are int8, GROUP rows of a column together. A set without a dot product of bytes has cells of 16 bits, so that no sum of
 * products ever saturates. Each set gives:
 *
 *   w_load(p)               VL columns of GROUP weights
 *   a_run(p), a_one(p)      RUN words of cells, or one
 *   i_dot(sum, a, word, w)  sum + the products of one word of `a` with each column of `w`
 *   SPEED                   its products in the time of one float multiply-add, lane for lane, on typical cores
 *   h_narrow(a, b)          the lanes of two vectors as 16-bit numbers, where cells are such
 */
#ifndef WB_CELLS_H
#define WB_CELLS_H

#include "codes.h"

INLINE int32_t word_at(const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return word;
}

#if defined(WB_VNNI)
typedef uint8_t cell;
typedef ivec weights, activations;
enum { CELL_OFFSET = 0, RUN = 1 };
#define SPEED 4
INLINE weights w_load(const int8_t *p) { return _mm512_loadu_si512(p); }
INLINE activations a_one(const cell *p) { return v_bits(v_splat(wb_float(word_at(p)))); }
/* With the intrinsic, GCC copies each sum to another register and back. */
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(w));
    return (void)word, sum;
}

#elif defined(WB_PAIRED)
typedef uint8_t cell;
typedef ivec weights, activations;
enum { CELL_OFFSET = 0, RUN = 1 };
#define SPEED 1.8f
INLINE weights w_load(const int8_t *p) { return _mm256_loadu_si256((const __m256i_u *)p); }
INLINE activations a_one(const cell *p) { return v_bits(_mm256_broadcast_ss((const void *)p)); }
/* No register is left for the ones. */
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    static const __v16hi ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    ivec product;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(product)
            : "x"(a), "x"(w), "m"(ones));
    return (void)word, sum;
}

#elif defined(WB_AVX2)
typedef int16_t cell;
typedef ivec weights, activations;
enum { CELL_OFFSET = 0, RUN = 1 };
#define SPEED 1.5f
INLINE weights w_load(const int8_t *p) { return _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)p)); }
/* As a float: on AMD CPUs that is only a load, where the integer broadcast also takes a vector unit. */
INLINE activations a_one(const cell *p) { return v_bits(_mm256_broadcast_ss((const void *)p)); }
/* As one statement, so that only one product is ever waiting for its addition. */
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    ivec product;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(a), "x"(w));
    return (void)word, sum;
}
INLINE ivec h_narrow(ivec a, ivec b) { return _mm256_permute4x64_epi64(_mm256_packs_epi32(a, b), 0xd8); }

#elif defined(WB_DOT)
typedef int8_t cell;
typedef int8x16_t weights, activations;
enum { CELL_OFFSET = 128, RUN = 4 };
#define SPEED 4
INLINE weights w_load(const int8_t *p) { return vld1q_s8(p); }
INLINE activations a_run(const cell *p) { return vld1q_s8(p); }
INLINE activations a_one(const cell *p) { return vreinterpretq_s8_s32(i_splat(word_at(p))); }
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    return word == 0   ? vdotq_laneq_s32(sum, w, a, 0)
           : word == 1 ? vdotq_laneq_s32(sum, w, a, 1)
           : word == 2 ? vdotq_laneq_s32(sum, w, a, 2)
                       : vdotq_laneq_s32(sum, w, a, 3);
}

#elif defined(WB_NEON)
typedef int16_t cell;
typedef int16x4x2_t weights;
typedef int16x4_t activations;
enum { CELL_OFFSET = 0, RUN = 2 };
#define SPEED (VREGS == 32 ? 1 : 2) /* 32-bit cores take floats at half the rate */
/* A column's two weights are the halves of a 16-bit lane. */
INLINE weights w_load(const int8_t *p) {
    int16x4_t pairs = vreinterpret_s16_s8(vld1_s8(p));
    return (weights){{vshr_n_s16(vshl_n_s16(pairs, 8), 8), vshr_n_s16(pairs, 8)}};
}
INLINE activations a_run(const cell *p) { return vld1_s16(p); }
INLINE activations a_one(const cell *p) { return vreinterpret_s16_s32(vdup_n_s32(word_at(p))); }
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    return word ? vmlal_lane_s16(vmlal_lane_s16(sum, w.val[0], a, 2), w.val[1], a, 3)
                : vmlal_lane_s16(vmlal_lane_s16(sum, w.val[0], a, 0), w.val[1], a, 1);
}
INLINE ivec h_narrow(ivec a, ivec b) { return vreinterpretq_s32_s16(vcombine_s16(vmovn_s32(a), vmovn_s32(b))); }

#else
typedef int16_t cell;
typedef int16_t weights __attribute__((vector_size(16)));
typedef weights activations;
enum { CELL_OFFSET = 0, RUN = 1 };
#define SPEED 0.8f
INLINE weights w_load(const int8_t *p) {
    int8_t __attribute__((vector_size(8))) bytes;
    memcpy(&bytes, p, sizeof bytes);
    return __builtin_convertvector(bytes, weights);
}
INLINE activations a_one(const cell *p) { return (activations)i_splat(word_at(p)); }
/* A code times a weight fits in 16 bits; the sum of two does not. */
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    ivec products = (ivec)(a * w);
    return (void)word, i_add(sum, (i_shift_left(products, 16) >> 16) + (products >> 16));
}
INLINE ivec h_narrow(ivec a, ivec b) { return (ivec)(weights){a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]}; }
#endif

#if !defined(WB_NEON)
INLINE activations a_run(const cell *p) { return a_one(p); }
#endif

enum { GROUP = 4 / sizeof(cell) };

/* A family's table in paired.c, where this set has one. */
#if defined(WB_AVX2)
extern const struct grid_tiles wb_grid_paired;
extern const struct integer_tiles wb_integer_paired;
#define PAIRED(family) &wb_##family##_paired
#else
#define PAIRED(family) NULL
#endif

INLINE ivec i_load(const void *p) {
    ivec x;
    memcpy(&x, p, sizeof x);
    return x;
}

/* VL cells, one to a lane. */
INLINE ivec c_widen(const cell *p) {
#if defined(WB_VNNI) || defined(WB_PAIRED)
    return u_load_codes(p, VL, 8);
#elif defined(WB_AVX2)
    return _mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i_u *)p));
#elif defined(WB_DOT)
    return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8(a_one(p)))));
#elif defined(WB_NEON)
    return vmovl_s16(vld1_s16(p));
#else
    return (ivec){p[0], p[1], p[2], p[3]};
#endif
}

/* sum + a * w, where both fit in 16 bits. */
INLINE ivec i_add_product(ivec sum, ivec a, ivec w) {
#if defined(WB_VNNI)
    return _mm512_dpwssd_epi32(sum, a, i_and(w, i_splat(0xffff)));
#elif defined(WB_AVX2)
    return i_add(sum, _mm256_madd_epi16(a, i_and(w, i_splat(0xffff))));
#else
    return i_add(sum, u_mul(a, w));
#endif
}

#endif
