/* The microkernel for one row of float32 times weights of float32 or float16, in panels of three vectors. */
#include "row.h"

enum { ROW_VECTORS = 3, ROW_STREAMS = 4 };

/* It adds the products in the order of the microkernel for many rows, and so gives the same bits. */
INLINE void row_of_floats(const struct gemm_call *g, ptrdiff_t apart, const int bits) {
    enum { NV = ROW_VECTORS, COUNT = ROW_STREAMS * NV };
    vec held[COUNT], acc[COUNT];
    const uint8_t *b[ROW_STREAMS];
    ROLLED for (int i = 0; i < COUNT; i++) held[i] = bias_at(g, i / NV * apart + i % NV * VL);
    UNROLL for (int i = 0; i < COUNT; i++) acc[i] = held[i];
    UNROLL for (int s = 0; s < ROW_STREAMS; s++) b[s] = panel_at(g, stream_column(g, s, apart));
    for (const float *a = g->a, *const end = a + g->depth; a < end; a++)
        UNROLL for (int s = 0; s < ROW_STREAMS; s++) {
            fetch_near(b[s], WEIGHTS_AHEAD, bits / 8 * NV * VL);
            UNROLL for (int v = 0; v < NV; v++, b[s] += bits / 8 * VL) {
                const vec w = bits == 16 ? v_load_halves((const uint16_t *)b[s]) : v_load((const float *)b[s]);
                acc[s * NV + v] = v_accumulate(w, v_splat(*a), acc[s * NV + v]);
            }
        }
    UNROLL for (int i = 0; i < COUNT; i++) held[i] = acc[i];
    ROLLED for (int s = 0; s < ROW_STREAMS; s++) {
        if (s * apart >= g->columns) break;
        UNROLL for (int v = 0; v < NV; v++) acc[v] = held[s * NV + v];
        store_row(g, 0, s * apart, acc, NV);
    }
}
