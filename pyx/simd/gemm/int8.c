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

#include "int8_panel.h"

INLINE void multiply_rows(const struct gemm_call *g, ivec *acc, const void *const *rows, struct cursor *next,
                          const int mr, const int nv, const int narrow) {
    const int8_t *b = g->b;
    const ptrdiff_t b_stride = g->b_stride * GROUP;
    uintptr_t ahead = next->ahead;
    for (ptrdiff_t tap = 0; tap < g->tap_count; tap++) {
        const packed_value *a[ROWS];
        UNROLL for (int r = 0; r < mr; r++) a[r] = (const packed_value *)rows[r] + (HALVED ? g->taps[tap] : 0);
        ptrdiff_t k = HALVED ? 0 : g->taps[tap];
        const ptrdiff_t end = k + g->depth;
        ROLLED for (; k < end - (RUN - 1) * GROUP; k += RUN * GROUP) {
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

INLINE void multiply_streams(const struct gemm_call *g, ivec *products, const int8_t *const *b) {
    enum { NR = VECTORS * VL };
    const packed_value *a = g->a;
    ivec acc[STREAMS * VECTORS];
    UNROLL for (int i = 0; i < STREAMS * VECTORS; i++) acc[i] = i_splat(0);
    ROLLED for (ptrdiff_t k = 0, depth = g->depth; k < depth; k += KR) {
        const activations x = a_one(a + k);
        UNROLL for (int s = 0; s < STREAMS; s++) {
            const int8_t *from = b[s] + k * NR;
            weights w[VECTORS];
            UNROLL for (int v = 0; v < VECTORS; v++) w[v] = w_load(from + v * VL * KR);
            fetch_near(from, WEIGHTS_AHEAD, NR * KR);
            UNROLL for (int v = 0; v < VECTORS; v++) acc[s * VECTORS + v] = i_dot(acc[s * VECTORS + v], x, 0, w[v]);
        }
    }
    UNROLL for (int i = 0; i < STREAMS * VECTORS; i++) products[i] = acc[i];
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
