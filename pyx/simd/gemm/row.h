/* What the microkernels for one row of A, and those for block-scaled weights, share. Their C is float32. */
#include "bytes.h"

#include "../gemm.h"

/* How far ahead weights are prefetched, in bytes. From further away, that slows down the CPU's own prefetching. */
enum { WEIGHTS_AHEAD = 384 };

/* Has a vector computed here, in a register of its own. GCC would otherwise compute it just before its use, for which
 * an in-order ARM core then waits. */
#if defined(WB_NEON)
#define HOLD(x) __asm__ volatile("" : "+w"(x))
#else
#define HOLD(x) (void)0
#endif

/* The first column of a row's stream. One that would start past the end repeats the first, and is not stored. */
INLINE ptrdiff_t stream_column(const struct gemm_call *g, int stream, ptrdiff_t apart) {
    return stream * apart < g->columns ? stream * apart : 0;
}

INLINE const uint8_t *panel_at(const struct gemm_call *g, ptrdiff_t column) {
    return (const uint8_t *)g->b + column * g->b_column_bytes;
}

/* The zero points of a vector of columns, `at` elements into the call's. */
INLINE vec zeros_at(const struct gemm_call *g, ptrdiff_t at, int bits) {
    if (!g->b_zeros) return v_splat(1 << (bits - 1));
    if (g->b_zero_bytes == 1) return u_to_float(u_unpack((const uint8_t *)g->b_zeros + at, VL, 8));
    return v_load((const float *)g->b_zeros + at);
}

INLINE vec bias_at(const struct gemm_call *g, ptrdiff_t column) {
    return g->bias && column < g->columns ? v_load_upto((const float *)g->bias + column, g->columns - column) : v_zero();
}

/* Finishes `nv` vectors of C, from accumulators that have the bias in them. */
INLINE void store_row(const struct gemm_call *g, ptrdiff_t row, ptrdiff_t column, vec *acc, const int nv) {
    const ptrdiff_t left = g->columns - column;
    if (g->addend) {
        const float *addend = (const float *)g->addend + row * g->addend_stride + column;
        UNROLL for (int v = 0; v < nv; v++)
            if (v * VL < left) acc[v] = v_add(acc[v], v_load_upto(addend + v * VL, left - v * VL));
    }
    finish(&g->epilogue, acc, nv);
    float *c = (float *)g->c + row * g->c_stride + column;
    UNROLL for (int v = 0; v < nv; v++)
        if (v * VL < left) v_store_upto(c + v * VL, acc[v], left - v * VL);
}
