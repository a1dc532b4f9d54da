/* The "int8" GEMM on Arm's i8mm extension. Its smmla multiplies two rows of eight values by two columns, which is
 * twice the work of an sdot. So kr is 8, and an accumulator holds a block of 2x2: both columns of each row in turn. */
#include "dot.h"

enum { ROWS = 4, VECTORS = 4, KR = 8, STREAMS = 2, SHORT_SUM = 0, HAS_DEPTHWISE = 0 };

#include "int8_panel.h"

/* Turns a vector of columns of each of two rows into two blocks of 2x2, or back. */
INLINE void swap_halves(ivec *first, ivec *second) {
    const int64x2_t x = (int64x2_t)*first, y = (int64x2_t)*second;
    *first = (ivec)vzip1q_s64(x, y), *second = (ivec)vzip2q_s64(x, y);
}

/* Adds the products of two rows and one vector of columns. With the intrinsic, GCC copies the accumulators around. */
INLINE void multiply_pair(ivec *left, ivec *right, int8x16_t rows, const int8_t *b) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(*left) : "w"(rows), "w"(vld1q_s8(b)));
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(*right) : "w"(rows), "w"(vld1q_s8(b + 2 * KR)));
}

INLINE void multiply_rows(const struct gemm_call *g, ivec *acc, const void *const *rows, struct cursor *next,
                          const int mr, const int nv, const int narrow, const int in_order) {
    const int8_t *b = g->b;
    const ptrdiff_t b_stride = g->b_stride * KR;
    UNROLL for (int r = 0; r < mr; r += 2)
        UNROLL for (int v = 0; v < nv; v++) swap_halves(&acc[r * nv + v], &acc[(r + 1) * nv + v]);
    for (ptrdiff_t tap = 0; tap < g->tap_count; tap++)
        ROLLED for (ptrdiff_t k = g->taps[tap], end = k + g->depth; k < end; k += KR, b += b_stride) {
            __builtin_prefetch((const void *)next->ahead, 0, 2);
            next->ahead += next->step / 2;
            UNROLL for (int r = 0; r < mr; r += 2) {
                const int8x16_t pair = vcombine_s8(vld1_s8((const int8_t *)rows[r] + k), vld1_s8((const int8_t *)rows[r + 1] + k));
                UNROLL for (int v = 0; v < nv; v++)
                    multiply_pair(&acc[r * nv + v], &acc[(r + 1) * nv + v], pair, b + v * VL * KR);
            }
        }
    UNROLL for (int r = 0; r < mr; r += 2)
        UNROLL for (int v = 0; v < nv; v++) swap_halves(&acc[r * nv + v], &acc[(r + 1) * nv + v]);
}

/* The one row stands for both of a pair. */
INLINE void multiply_streams(const struct gemm_call *g, ivec *products, const int8_t *const *b) {
    enum { COUNT = STREAMS * VECTORS, NR = VECTORS * VL };
    ivec left[COUNT], right[COUNT];
    UNROLL for (int i = 0; i < COUNT; i++) left[i] = right[i] = i_splat(0);
    ROLLED for (ptrdiff_t k = 0, depth = g->depth; k < depth; k += KR) {
        const int8x8_t row = vld1_s8((const int8_t *)g->a + k);
        UNROLL for (int s = 0; s < STREAMS; s++) fetch_near(b[s] + k * NR, WEIGHTS_AHEAD, NR * KR);
        UNROLL for (int i = 0; i < COUNT; i++)
            multiply_pair(&left[i], &right[i], vcombine_s8(row, row), b[i / VECTORS] + k * NR + i % VECTORS * VL * KR);
    }
    UNROLL for (int i = 0; i < COUNT; i++) swap_halves(&left[i], &right[i]), products[i] = left[i];
}

GEMM(int8) = {INT8_GEMM};
