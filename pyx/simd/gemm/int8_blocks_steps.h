/* How each instruction set multiplies packed codes by activations from -127 to 127, exactly.
 *
 * A `plane` is one code of each byte of a vector of words: four rows of VL columns. A `partial` holds the sums of up to
 * eight planes, in 16 bits where that is quicker. Each set gives:
 *
 *   p_plane(words, index, bits)                the plane of each byte's code number `index`
 *   p_four(run, word)                          a word of the 16 activations at `run`
 *   p_dot(sum, first, plane, four, word, bits) sum, unless this is the `first`, + the plane times that word
 *   p_start(end, bits)                         the sum to begin with
 *   p_total(sum, end, bits)                    each column's sum, of codes less 2^(bits - 1), times the activations' scale
 *
 * `end` is what `end_chunk` made of that scale, and of the `offset` that the subtraction adds to a sum. A set that makes
 * 8-bit codes signed has no use for the offset with those.
 */
#ifndef WB_PLANES_H
#define WB_PLANES_H

#include "bytes.h"

#if defined(__ARM_FEATURE_DOTPROD)
/* The vector units are the limit here, and loads are free. A sum starts as the bits of a float whose last place is 1.
 * One multiply-add then converts and scales it, exactly, because the scale's last two bits are 0. */
struct chunk_end {
    int32_t start[VL];
    float shift[VL], scale, scaled_offset;
};
INLINE void end_chunk(struct chunk_end *end, int32_t offset, float scale, int bits) {
    end->scale = wb_float(wb_bits(scale) & ~3u), end->scaled_offset = end->scale * offset;
    vst1q_s32(end->start, i_splat(wb_bits(0x1.8p23f) + (bits == 8 ? 0 : offset)));
    v_store(end->shift, v_splat(end->scale * -0x1.8p23f));
}
#else
struct chunk_end {
    int32_t offset;
    float scale, scaled_offset;
};
INLINE void end_chunk(struct chunk_end *end, int32_t offset, float scale, int bits) {
    *end = (struct chunk_end){offset, scale, scale * offset};
}
INLINE vec scaled(ivec sum, const struct chunk_end *end) { return v_mul(i_to_float(sum), v_splat(end->scale)); }
#endif

INLINE ivec p_four(const int8_t *run, int word) {
#if defined(__ARM_FEATURE_DOTPROD)
    return (ivec)vld1q_s8(run); /* the product takes a lane */
#elif defined(__aarch64__)
    ivec x;
    __asm__("ld1r {%0.4s}, %1" : "=w"(x) : "Q"(*(const int8_t(*)[4])(run + 4 * word)));
    return x;
#else
    float x; /* on AMD CPUs a float's broadcast is only a load */
    memcpy(&x, run + 4 * word, sizeof x);
    return v_bits(v_splat(x));
#endif
}

INLINE ivec unsigned_plane(ivec words, int index, int bits) {
    if (bits == 8) return words;
#if defined(WB_NEON)
    if ((index + 1) * bits == 8) return (ivec)((uint8x16_t)words >> (8 - bits));
#endif
    return i_and(index ? u_shift_right(words, index * bits) : words, i_splat(((1 << bits) - 1) * 0x01010101));
}

#if defined(WB_VNNI)
typedef ivec partial;
INLINE ivec p_plane(ivec words, int index, int bits) { return unsigned_plane(words, index, bits); }
INLINE partial p_start(const struct chunk_end *end, int bits) { return p_four((const int8_t *)&end->offset, 0); }
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    VNNI(dpbusd, sum, plane, four);
    return sum;
}
INLINE vec p_total(partial sum, const struct chunk_end *end, int bits) { return scaled(sum, end); }

#else
INLINE ivec p_plane(ivec words, int index, int bits) {
    return bits == 8 ? i_xor(words, i_splat(0x80808080)) : unsigned_plane(words, index, bits);
}

#if defined(__ARM_FEATURE_DOTPROD)
typedef ivec partial;
/* Or the compiler would load once, and copy. */
INLINE ivec load_again(const void *p) {
    typedef ivec __attribute__((aligned(4), may_alias)) unaligned;
    return *(const volatile unaligned *)p;
}
INLINE partial p_start(const struct chunk_end *end, int bits) { return load_again(end->start); }
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    const int8x16_t w = (int8x16_t)plane, a = (int8x16_t)four;
    return word == 0   ? vdotq_laneq_s32(sum, w, a, 0)
           : word == 1 ? vdotq_laneq_s32(sum, w, a, 1)
           : word == 2 ? vdotq_laneq_s32(sum, w, a, 2)
                       : vdotq_laneq_s32(sum, w, a, 3);
}
INLINE vec p_total(partial sum, const struct chunk_end *end, int bits) {
    return v_fma(i_as_float(sum), v_splat(end->scale), i_as_float(load_again(end->shift)));
}

#elif defined(WB_NEON)
/* Two columns in each half: four sums of 16 bits for each, or two of 32 for 8-bit codes. */
typedef struct {
    int16x8_t low, high;
} partial;
INLINE partial p_start(const struct chunk_end *end, int bits) { return (partial){vdupq_n_s16(0), vdupq_n_s16(0)}; }
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    const int8x16_t w = (int8x16_t)plane, a = (int8x16_t)four;
    const int8x8_t low = vget_low_s8(w), a_low = vget_low_s8(a);
#if defined(__aarch64__)
    if (bits < 8 && !first) {
        /* With the intrinsics, GCC copies the sums from register to register. */
        __asm__ volatile("smlal %0.8h, %1.8b, %2.8b" : "+w"(sum.low) : "w"(w), "w"(a));
        __asm__ volatile("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(sum.high) : "w"(w), "w"(a));
        return sum;
    }
    const partial x = {vmull_s8(low, a_low), vmull_high_s8(w, a)};
#else
    if (bits < 8 && !first) return (partial){vmlal_s8(sum.low, low, a_low), vmlal_s8(sum.high, vget_high_s8(w), a_low)};
    const partial x = {vmull_s8(low, a_low), vmull_s8(vget_high_s8(w), a_low)};
#endif
    if (bits < 8) return x;
    return (partial){(int16x8_t)vpadalq_s16((ivec)sum.low, x.low), (int16x8_t)vpadalq_s16((ivec)sum.high, x.high)};
}
INLINE ivec add_up(partial sum, const struct chunk_end *end, int bits) {
    const ivec low = (ivec)sum.low, high = (ivec)sum.high;
#if defined(__aarch64__)
    return bits == 8 ? vpaddq_s32(low, high) : vpadalq_s16(i_splat(end->offset), vpaddq_s16(sum.low, sum.high));
#else
    if (bits == 8)
        return vcombine_s32(vpadd_s32(vget_low_s32(low), vget_high_s32(low)),
                            vpadd_s32(vget_low_s32(high), vget_high_s32(high)));
    return vpadalq_s16(i_splat(end->offset), vcombine_s16(vpadd_s16(vget_low_s16(sum.low), vget_high_s16(sum.low)),
                                                           vpadd_s16(vget_low_s16(sum.high), vget_high_s16(sum.high))));
#endif
}
INLINE vec p_total(partial sum, const struct chunk_end *end, int bits) { return scaled(add_up(sum, end, bits), end); }

#else
/* Two sums of 16 bits for each column; or, for 8-bit codes, one of 32. */
typedef ivec partial;
#if defined(WB_AVX2)
INLINE ivec add_halves(ivec x) { return _mm256_madd_epi16(x, _mm256_set1_epi16(1)); }
INLINE ivec pair_products(ivec plane, ivec a, int bits) {
    if (bits == 8) return _mm256_maddubs_epi16(_mm256_abs_epi8(plane), _mm256_sign_epi8(a, plane));
    return _mm256_maddubs_epi16(plane, a);
}
/* In the order written, or GCC takes all the products first, and spills them. */
INLINE ivec add_pairs(ivec sum, ivec pairs, int bits) {
    if (bits == 8) __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(add_halves(pairs)));
    else __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(pairs));
    return sum;
}
#else
typedef int16_t shorts __attribute__((vector_size(16)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(16)));
INLINE ivec add_halves(ivec x) { return (i_shift_left(x, 16) >> 16) + (x >> 16); }
INLINE shorts even_bytes(ivec x) { return (shorts)((unsigned_shorts)x << 8) >> 8; }
INLINE ivec pair_products(ivec plane, ivec a, int bits) {
    const shorts even = bits == 8 ? even_bytes(plane) : (shorts)plane & 255;
    return (ivec)(even * even_bytes(a) + ((shorts)plane >> 8) * ((shorts)a >> 8));
}
INLINE ivec add_pairs(ivec sum, ivec pairs, int bits) {
    return bits == 8 ? i_add(sum, add_halves(pairs)) : (ivec)((shorts)sum + (shorts)pairs);
}
#endif
INLINE partial p_start(const struct chunk_end *end, int bits) { return i_splat(0); }
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    const ivec pairs = pair_products(plane, four, bits);
    return !first ? add_pairs(sum, pairs, bits) : bits == 8 ? add_halves(pairs) : pairs;
}
INLINE vec p_total(partial sum, const struct chunk_end *end, int bits) {
    return scaled(bits == 8 ? sum : i_add(add_halves(sum), p_four((const int8_t *)&end->offset, 0)), end);
}
#endif
#endif

#endif
