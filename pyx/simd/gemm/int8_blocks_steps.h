/* How each instruction set multiplies bit-packed weights by activations from -127 to 127, exactly.
 *
 * A `plane` is what one multiplication takes of a vector of words: one weight of each byte, which makes four rows of VL
 * columns. A `partial` accumulates the products of a chunk, in 16 bits where that is quicker. Each instruction set gives:
 *
 *   p_plane(words, index, bits)                plane number `index` of a vector of words
 *   p_store_run(to, run)                       stores RUN activations as they are multiplied by 8-bit weights
 *   p_four(run, word)                          a word of the activations at `run`
 *   p_dot(sum, first, plane, four, word, bits) sum + the plane times that word; with `first`, sum is known to be 0
 *   p_dot_two(sum, words, fours)               takes p_dot's place at 8 bits on plain NEON: two words, by two vectors
 *   p_start(end, bits)                         the sum to begin with
 *   p_total(sum, end, bits)                    each column's sum, of weights less 2^(bits - 1), times the activations' scale
 *
 * `end` is what `end_chunk` made of that scale, and of the `offset` that the subtraction adds to a sum. An instruction
 * set that has SIGNED_BYTES has no use for the offset at 8 bits.
 */
#ifndef WB_INT8_BLOCKS_STEPS_H
#define WB_INT8_BLOCKS_STEPS_H

#include "row.h"

enum { RUN = 16 };

/* A tile has ROWS rows, as many as leave registers for a row of B and what is held of A. */
#if defined(WB_VNNI)
enum { ROWS = VREGS == 32 ? 8 : 6, SIGNED_BYTES = 0, HAS_DOT = 1, WIDENS = 0 };
#elif defined(WB_DOT)
enum { ROWS = 8, SIGNED_BYTES = 1, HAS_DOT = 1, WIDENS = 0 };
#elif defined(WB_AVX2)
enum { ROWS = 4, SIGNED_BYTES = 0, HAS_DOT = 0, WIDENS = 1 };
#else
enum { ROWS = VREGS == 32 ? 4 : 2, SIGNED_BYTES = 1, HAS_DOT = 0, WIDENS = 0 };
#endif

/* AVX2 cannot add two products of full bytes without saturating, so for 8-bit weights it takes activations of 16 bits. */
INLINE int value_bytes(int bits) { return WIDENS && bits == 8 ? 2 : 1; }

/* A sum of 256 products stays below 2^22. Without dot products, those of narrower weights are added in 16 bits. */
INLINE int longest_chunk(int bits) { return HAS_DOT || bits == 8 ? 256 : 2 * RUN; }

INLINE void p_store_run(int8_t *to, const int8_t *run) {
#if defined(WB_AVX2) && !defined(WB_VNNI)
    const __m128i order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
    _mm256_storeu_si256((__m256i_u *)to, _mm256_cvtepi8_epi16(_mm_shuffle_epi8(_mm_loadu_si128((const __m128i_u *)run), order)));
#else
    memcpy(to, run, RUN);
#endif
}

#if defined(WB_DOT)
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
#if defined(WB_DOT)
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

INLINE ivec p_plane(ivec words, int index, int bits) {
#if defined(WB_AVX2) && !defined(WB_VNNI)
    /* The even bytes are one plane of 16-bit numbers, and the odd bytes another. */
    if (bits == 8) return index ? _mm256_srli_epi16(words, 8) : i_and(words, i_splat(0x00ff00ff));
#endif
    if (bits == 8) return words;
#if defined(WB_NEON)
    if ((index + 1) * bits == 8) return (ivec)((uint8x16_t)words >> (8 - bits));
#endif
    return i_and(index ? u_shift_right(words, index * bits) : words, i_splat(((1 << bits) - 1) * 0x01010101));
}

#if defined(WB_VNNI)
typedef ivec partial;
INLINE partial p_start(const struct chunk_end *end, int bits) { return p_four((const int8_t *)&end->offset, 0); }
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    VNNI(dpbusd, sum, plane, four);
#if !defined(WB_EMULATED)
    __asm__ volatile("" : "+v"(sum)); /* keeps the order written */
#endif
    return sum;
}
INLINE vec p_total(partial sum, const struct chunk_end *end, int bits) { return scaled(sum, end); }

#elif defined(WB_DOT)
typedef ivec partial;
/* Without this the compiler would load once, and copy. */
INLINE ivec load_again(const void *p) {
    typedef ivec __attribute__((aligned(4), may_alias)) unaligned;
    return *(const volatile unaligned *)p;
}
INLINE partial p_start(const struct chunk_end *end, int bits) { return load_again(end->start); }
/* With the intrinsic, GCC copies accumulators from register to register. */
#define DOT_WORD(n) __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[" #n "]" : "+w"(sum) : "w"(plane), "w"(four))
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    if (word == 0) DOT_WORD(0);
    else if (word == 1) DOT_WORD(1);
    else if (word == 2) DOT_WORD(2);
    else DOT_WORD(3);
    return sum;
}
INLINE vec p_total(partial sum, const struct chunk_end *end, int bits) {
    return v_fma(i_as_float(sum), v_splat(end->scale), i_as_float(load_again(end->shift)));
}

#elif defined(WB_NEON)
/* Two columns in each half: four sums of 16 bits for each, or two of 32 for 8-bit weights. */
typedef struct {
    int16x8_t low, high;
} partial;
INLINE partial p_start(const struct chunk_end *end, int bits) { return (partial){vdupq_n_s16(0), vdupq_n_s16(0)}; }
/* With the intrinsics, GCC copies accumulators from register to register, and changes the order. */
#if defined(__aarch64__)
#define WIDEN(name, use, y, w, a)                                                  \
    __asm__ volatile("s" name " %0.8h, %1.8b, %2.8b" : use(y.low) : "w"(w), "w"(a)); \
    __asm__ volatile("s" name "2 %0.8h, %1.16b, %2.16b" : use(y.high) : "w"(w), "w"(a))
#define ADD_PAIRS(y, x) __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(y) : "w"(x))
#else
#define WIDEN(name, use, y, w, a)                                                       \
    __asm__ volatile("v" name ".s8 %q0, %e1, %e2" : use(y.low) : "w"(w), "w"(a)); \
    __asm__ volatile("v" name ".s8 %q0, %f1, %e2" : use(y.high) : "w"(w), "w"(a))
#define ADD_PAIRS(y, x) __asm__ volatile("vpadal.s16 %q0, %q1" : "+w"(y) : "w"(x))
#endif
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    if (first) {
        WIDEN("mull", "=w", sum, plane, four);
    } else {
        WIDEN("mlal", "+w", sum, plane, four);
    }
    return sum;
}
/* Two products of an activation and a weight fit in 16 bits, since no activation is -128. */
#define HAS_DOT_TWO
INLINE void p_dot_two(partial *sum, ivec words[2][2], const ivec *fours) {
    enum { TOGETHER = VREGS == 32 ? 2 : 1 };
    partial products[2];
    UNROLL for (int first = 0; first < 2; first += TOGETHER) {
        UNROLL for (int word = 0; word < 2; word++)
            UNROLL for (int v = first; v < first + TOGETHER; v++)
                products[v] = p_dot(word ? products[v] : sum[v], !word, words[word][v], fours[word], word, 8);
        UNROLL for (int v = first; v < first + TOGETHER; v++) {
            ADD_PAIRS(sum[v].low, products[v].low);
            ADD_PAIRS(sum[v].high, products[v].high);
        }
    }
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
/* Two sums of 16 bits for each column; or, for 8-bit weights, one of 32. */
typedef ivec partial;
#if defined(WB_AVX2)
INLINE ivec add_halves(ivec x) { return _mm256_madd_epi16(x, _mm256_set1_epi16(1)); }
/* These keep the order written, or GCC takes all the products first, and spills them. */
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    ivec product;
    if (first) return _mm256_maddubs_epi16(plane, four);
    if (bits == 8) __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(plane), "x"(four));
    else __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+x"(sum), "=&x"(product) : "x"(plane), "x"(four));
    return sum;
}
#else
typedef int16_t shorts __attribute__((vector_size(16)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(16)));
INLINE ivec add_halves(ivec x) { return (i_shift_left(x, 16) >> 16) + (x >> 16); }
INLINE shorts even_bytes(ivec x) { return (shorts)((unsigned_shorts)x << 8) >> 8; }
INLINE partial p_dot(partial sum, int first, ivec plane, ivec four, int word, int bits) {
    const shorts even = bits == 8 ? even_bytes(plane) : (shorts)plane & 255;
    const shorts pairs = even * even_bytes(four) + ((shorts)plane >> 8) * ((shorts)four >> 8);
    return bits == 8 ? i_add(sum, add_halves((ivec)pairs)) : (ivec)((shorts)sum + pairs);
}
#endif
INLINE partial p_start(const struct chunk_end *end, int bits) {
    return bits == 8 && !SIGNED_BYTES ? p_four((const int8_t *)&end->offset, 0) : i_splat(0);
}
INLINE vec p_total(partial sum, const struct chunk_end *end, int bits) {
    return scaled(bits == 8 ? sum : i_add(add_halves(sum), p_four((const int8_t *)&end->offset, 0)), end);
}
#endif

#endif
