/* The microkernel for one row of float32 times weights of float32 or float16, in panels of three vectors. */
#include "row.h"

enum { ROW_VECTORS = 3, ROW_STREAMS = 4, STRIDED_ROWS_AHEAD = 4 };

/* It adds the products in the order of the microkernel for many rows, and so gives the same bits. */
INLINE void row_of_floats(const struct gemm_call *g, ptrdiff_t apart, const int bits) {
    enum { NV = ROW_VECTORS, COUNT = ROW_STREAMS * NV, TOGETHER = LOADS_AHEAD ? COUNT : NV };
    /* A B that is not prepacked has its rows further apart, and each is asked for some rows ahead. */
    const ptrdiff_t step = g->b_stride * (bits / 8), ahead = g->b_stride == NV * VL ? WEIGHTS_AHEAD : STRIDED_ROWS_AHEAD * step;
    vec held[COUNT], acc[COUNT];
    const uint8_t *b[ROW_STREAMS];
    ROLLED for (int i = 0; i < COUNT; i++) held[i] = bias_at(g, i / NV * apart + i % NV * VL);
    UNROLL for (int i = 0; i < COUNT; i++) acc[i] = held[i];
    UNROLL for (int s = 0; s < ROW_STREAMS; s++) b[s] = panel_at(g, stream_column(g, s, apart));
    for (const float *a = g->a, *const end = a + g->depth; a < end; a++) {
        const vec x = v_splat(*a);
        UNROLL for (int first = 0; first < COUNT; first += TOGETHER) {
            vec w[TOGETHER];
            UNROLL for (int i = 0; i < TOGETHER; i++) {
                const uint8_t *from = b[(first + i) / NV] + i % NV * bits / 8 * VL;
                w[i] = bits == 16 ? v_load_halves((const uint16_t *)from) : v_load((const float *)from);
                HOLD(w[i]);
            }
            UNROLL for (int s = first / NV; s < (first + TOGETHER) / NV; s++) fetch_near(b[s], ahead, bits / 8 * NV * VL), b[s] += step;
            UNROLL for (int i = 0; i < TOGETHER; i++) acc[first + i] = v_accumulate(w[i], x, acc[first + i]);
        }
    }
    UNROLL for (int i = 0; i < COUNT; i++) held[i] = acc[i];
    ROLLED for (int s = 0; s < ROW_STREAMS; s++) {
        if (s * apart >= g->columns) break;
        UNROLL for (int v = 0; v < NV; v++) acc[v] = held[s * NV + v];
        store_row(g, 0, s * apart, acc, NV);
    }
}
