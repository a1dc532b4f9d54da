#include "vec.h"

#include "gemm.h"

/* Rows of a tile by its width. The sums, a row of B and what is held of A must fit in the registers. */
#if defined(V_LANES) && VREGS == 32
enum { ROWS_1 = 8, ROWS_2 = 8, ROWS_3 = 6 };
#elif defined(V_LANES)
enum { ROWS_1 = 4, ROWS_2 = 4, ROWS_3 = 2 };
#elif VREGS == 32
enum { ROWS_1 = 8, ROWS_2 = 8, ROWS_3 = 8 };
#else
enum { ROWS_1 = 8, ROWS_2 = 6, ROWS_3 = 4 };
#endif
enum { MOST_ROWS = 8, LINE = 64, LINES_AHEAD = VL == 16 ? 2 : 1 };

struct prefetch {
    uintptr_t next, step;
};

/* `mr` rows from `row` on, by `nv` vectors. Rows past the last repeat it, so that edges need no code of their own. */
INLINE void tile(const struct gemm_call *g, ptrdiff_t row, struct prefetch *prefetch, const int mr, const int nv) {
    const ptrdiff_t last = g->rows - 1, tail = g->columns - (nv - 1) * VL;
    vec sum[MOST_ROWS * GEMM_VECTORS];
    UNROLL for (int v = 0; v < nv; v++) {
        vec bias = g->bias ? v_load_upto(g->bias + v * VL, v < nv - 1 ? VL : tail) : v_zero();
        UNROLL for (int r = 0; r < mr; r++) sum[r * nv + v] = bias;
    }
    const float *a[MOST_ROWS];
    UNROLL for (int r = 0; r < mr; r++) {
        ptrdiff_t i = row + r < last ? row + r : last;
        a[r] = g->a + (g->a_rows ? g->a_rows[i] : i * g->a_stride);
    }

    const float *b = g->b;
    const ptrdiff_t b_stride = g->b_stride;
    uintptr_t ahead = prefetch->next;
    ptrdiff_t tap = 0;
    do {
        ptrdiff_t k = g->taps ? g->taps[tap] : 0;
        const ptrdiff_t end = k + g->depth;
        ROLLED for (; k < end - 3; k += 4) {
            quad four[MOST_ROWS];
            UNROLL for (int r = 0; r < mr; r++) four[r] = q_load(a[r] + k);
            UNROLL for (int i = 0; i < LINES_AHEAD; i++) __builtin_prefetch((const void *)(ahead + i * LINE), 0, 2);
            ahead += prefetch->step;
            UNROLL for (int lane = 0; lane < 4; lane++, b += b_stride) {
                vec w[GEMM_VECTORS];
                UNROLL for (int v = 0; v < nv; v++) w[v] = v_load(b + v * VL);
                UNROLL for (int r = 0; r < mr; r++)
                    UNROLL for (int v = 0; v < nv; v++)
                        sum[r * nv + v] = v_fma_lane(w[v], four[r], lane, sum[r * nv + v]);
            }
        }
        ROLLED for (; k < end; k++, b += b_stride) {
            vec w[GEMM_VECTORS];
            UNROLL for (int v = 0; v < nv; v++) w[v] = v_load(b + v * VL);
            UNROLL for (int r = 0; r < mr; r++)
                UNROLL for (int v = 0; v < nv; v++) sum[r * nv + v] = v_fma(w[v], v_splat(a[r][k]), sum[r * nv + v]);
        }
    } while (++tap < g->tap_count);
    prefetch->next = ahead;

    if (g->addend) {
        UNROLL for (int r = 0; r < mr; r++) {
            const float *addend = g->addend + (row + r < last ? row + r : last) * g->addend_stride;
            UNROLL for (int v = 0; v < nv; v++)
                sum[r * nv + v] = v_add(sum[r * nv + v], v_load_upto(addend + v * VL, v < nv - 1 ? VL : tail));
        }
    }
    finish(&g->epilogue, sum, mr * nv);
    float *const base = g->c;
    const int32_t *const c_rows = g->c_rows;
    const ptrdiff_t c_stride = g->c_stride;
    UNROLL for (int r = 0; r < mr; r++) {
        if (r && row + r > last) break;
        float *c = base + (c_rows ? c_rows[row + r] : (row + r) * c_stride);
        UNROLL for (int v = 0; v < nv; v++) v_store_upto(c + v * VL, sum[r * nv + v], v < nv - 1 ? VL : tail);
    }
}

/* Spreads the lines to fetch ahead evenly over the panel's inner loops. */
INLINE struct prefetch plan_prefetch(const struct gemm_call *g, int mr) {
    if (!g->ahead || g->depth < 4) return (struct prefetch){(uintptr_t)g->b, 0};
    size_t turns = (size_t)((g->rows + mr - 1) / mr) * (g->taps ? g->tap_count : 1) * (g->depth / 4);
    size_t step = g->ahead_bytes / turns + 1;
    return (struct prefetch){(uintptr_t)g->ahead, step < LINES_AHEAD * LINE ? step : LINES_AHEAD * LINE};
}

#define PANEL(nv, mr)                                                              \
    NOINLINE void panel_##nv(const struct gemm_call *g) {                          \
        struct prefetch prefetch = plan_prefetch(g, mr);                           \
        ptrdiff_t row = 0;                                                         \
        for (; g->rows - row > mr / 2; row += mr) tile(g, row, &prefetch, mr, nv); \
        if (mr > 3 && g->rows - row > 1)                                           \
            tile(g, row, &prefetch, mr / 2, nv);                                   \
        else if (row < g->rows)                                                    \
            tile(g, row, &prefetch, 1, nv);                                        \
    }
PANEL(1, ROWS_1)
PANEL(2, ROWS_2)
PANEL(3, ROWS_3)

static void panel(const struct gemm_call *g) {
    if (g->rows > 0) (g->columns > 2 * VL ? panel_3 : g->columns > VL ? panel_2 : panel_1)(g);
}

TILES(gemm) = {VL, {ROWS_1, ROWS_2, ROWS_3}, panel};
