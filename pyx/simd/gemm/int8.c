/* The "int8" GEMM on the dot products of isa/dot.h, and the depthwise convolution that shares its epilogue.
 *
 * With WB_REDUCED_RANGE it is AVX2's faster form for weights that are WEIGHTS_REDUCED_RANGE.
 */
#include "dot.h"

/* The accumulators, a row of B and what is held of A must fit in the registers. */
#if defined(WB_AVX512)
enum { ROWS = 8, VECTORS = 3 };
#elif VREGS == 32
enum { ROWS = 4, VECTORS = 4 };
#elif defined(WB_AVX2)
enum { ROWS = 6, VECTORS = 2 };
#else
enum { ROWS = 4, VECTORS = 2 };
#endif
#ifdef WB_REDUCED_RANGE
enum { HAS_DEPTHWISE = 0 };
#else
enum { HAS_DEPTHWISE = 1 };
#endif
enum { KR = GROUP, STREAMS = 4 };

/* A Cortex-A76 takes four times as long to convert a vector as to subtract. So there a sum of so few products that it
 * stays below 2^22 starts from the bits of ROUNDER, and a subtraction converts it. */
#if defined(WB_DOT)
enum { SHORT_SUM = (1 << 22) / (255 * 128) };
#else
enum { SHORT_SUM = 0 };
#endif

#if defined(WB_DOT)
#define IN_ORDER_TILE
#endif
#include "int8_panel.h"

#if defined(WB_AVX512)
/* With fewer terms than this, adding up the lanes costs what multiply_halves has saved. */
enum { LEAST_TERMS_FOR_HALVES = 48 };

/* The products for 8 or 24 columns, which would leave half a vector idle. Each column gets two lanes, which take two
 * words of A at once and are added at the end. The depth must be a multiple of two words. */
INLINE void multiply_halves(const struct gemm_call *g, ivec *products, const void *const *rows, const int nv) {
    const ivec low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const ivec even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const ivec high = i_add(low, i_splat(VL / 2)), odd = i_add(even, i_splat(1));
    const int mr = ROWS, halves = 2 * nv - 1;
    const ptrdiff_t b_stride = g->b_stride * GROUP;
    const int8_t *b = g->b;
    ivec pairs[ROWS][3];
    UNROLL for (int i = 0; i < mr * halves; i++) pairs[i / halves][i % halves] = i_splat(0);
    for (ptrdiff_t tap = 0; tap < g->tap_count; tap++) {
        ROLLED for (ptrdiff_t k = g->taps[tap], end = k + g->depth; k < end; k += 2 * GROUP, b += 2 * b_stride) {
            weights w[3];
            UNROLL for (int h = 0; h < halves; h++) {
                const int8_t *first = b + h / 2 * VL * GROUP;
                w[h] = _mm512_permutex2var_epi32(w_load(first), h % 2 ? high : low, w_load(first + b_stride));
            }
            UNROLL for (int r = 0; r < mr; r++) {
                const activations x = v_bits(v_splat_2((const void *)((const packed_value *)rows[r] + k)));
                UNROLL for (int h = 0; h < halves; h++) pairs[r][h] = i_dot(pairs[r][h], x, 0, w[h]);
            }
        }
    }
    UNROLL for (int i = 0; i < mr * nv; i++) {
        const int h = i % nv * 2;
        const ivec first = pairs[i / nv][h], second = pairs[i / nv][h + 1 < halves ? h + 1 : h];
        products[i] = i_add(_mm512_permutex2var_epi32(first, even, second), _mm512_permutex2var_epi32(first, odd, second));
    }
}

/* It is not inlined, since GCC would keep the caller's accumulators in registers and spill these. */
NOINLINE void half_panel(const struct gemm_call *g, ivec *products, const void *const *rows) {
    if (g->columns > VL) multiply_halves(g, products, rows, 2);
    else multiply_halves(g, products, rows, 1);
}
#endif

INLINE void multiply_rows(const struct gemm_call *g, ivec *acc, const void *const *rows, struct cursor *next,
                          const int mr, const int nv, const int narrow, const int in_order) {
#if defined(WB_AVX512)
    if (mr == ROWS && nv < 3 && g->columns <= nv * VL - VL / 2 && g->depth % (2 * GROUP) == 0 &&
        g->tap_count * g->depth >= LEAST_TERMS_FOR_HALVES) {
        ivec products[2 * ROWS];
        const void *copies[ROWS];
        UNROLL for (int r = 0; r < mr; r++) copies[r] = rows[r];
        half_panel(g, products, copies);
        UNROLL for (int i = 0; i < mr * nv; i++) acc[i] = i_add(acc[i], products[i]);
        return;
    }
#endif
    const int8_t *b = g->b;
    const ptrdiff_t b_stride = g->b_stride * GROUP;
    uintptr_t ahead = next->ahead;
    for (ptrdiff_t tap = 0; tap < g->tap_count; tap++) {
        const packed_value *a[ROWS];
        UNROLL for (int r = 0; r < mr; r++) a[r] = (const packed_value *)rows[r] + (HALVED ? g->taps[tap] : 0);
        ptrdiff_t k = HALVED ? 0 : g->taps[tap];
        const ptrdiff_t end = k + g->depth;
#ifdef IN_ORDER_TILE
        if (in_order && g->depth >= 2 * GROUP) b = multiply_in_order(acc, rows, &k, end, b, b_stride, &ahead, next->step / 2);
#endif
        ROLLED for (; k < end - (RUN - 1) * GROUP; k += RUN * GROUP) {
            if (in_order) break;
            activations run[ROWS];
            UNROLL for (int r = 0; RUN > 1 && r < mr; r++) run[r] = a_run(a[r] + k);
            __builtin_prefetch((const void *)ahead, 0, 2);
            ahead += next->step;
            UNROLL for (int word = 0; word < RUN; word++, b += b_stride)
                add_word(acc, a, k, RUN > 1 ? run : NULL, word, b, mr, nv, narrow);
        }
        ROLLED for (; RUN > 1 && k < end; k += GROUP, b += b_stride) add_word(acc, a, k, NULL, 0, b, mr, nv, narrow);
    }
    next->ahead = ahead;
}

INLINE void multiply_streams_as(const struct gemm_call *g, ivec *products, const int8_t *const *b, const int narrow) {
    enum { NR = VECTORS * VL };
    const packed_value *a = g->a;
    ivec acc[STREAMS * VECTORS];
    UNROLL for (int i = 0; i < STREAMS * VECTORS; i++) acc[i] = i_splat(0);
    ROLLED for (ptrdiff_t k = 0, depth = g->depth; k < depth; k += KR) {
        const activations x = a_one(a + k);
        UNROLL for (int first = 0; first < STREAMS * VECTORS; first += ROW_GROUP) {
            const int8_t *from[ROW_GROUP];
            UNROLL for (int i = 0; i < ROW_GROUP; i++) {
                from[i] = b[(first + i) / VECTORS] + k * NR + (first + i) % VECTORS * VL * KR;
                if ((first + i) % VECTORS == 0) fetch_near(from[i], WEIGHTS_AHEAD, NR * KR);
            }
            add_row_word(acc + first, x, from, narrow);
        }
    }
    UNROLL for (int i = 0; i < STREAMS * VECTORS; i++) products[i] = acc[i];
}

INLINE void multiply_streams(const struct gemm_call *g, ivec *products, const int8_t *const *b) {
    if (NEEDS_NARROW && !(g->b_traits & WEIGHTS_NARROW)) multiply_streams_as(g, products, b, 0);
    else multiply_streams_as(g, products, b, 1);
}

#if defined(WB_REDUCED_RANGE)
GEMM(int8_reduced) = {INT8_GEMM};
#else
#if defined(WB_AVX2) && !defined(WB_VNNI)
extern GEMM(int8_reduced);
GEMM(int8) = {INT8_GEMM, .reduced_range = &wb_gemm_int8_reduced_avx2};
#else
GEMM(int8) = {INT8_GEMM};
#endif

/* Column c of C sums only element c of each tap. A holds an image's quantized values, and is read in whole vectors.
 * The rows of B are the taps. */
static void depthwise_panel(const struct gemm_call *g) { any_panel(g, 1); }
GEMM(int8_depthwise) = {INT8_TILE, .a_itemsize = 1, .kr = TAP_GROUP, .panel = depthwise_panel};
#endif
