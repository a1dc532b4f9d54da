#include "vec.h"

#include "gemm.h"

/* Rows of a tile by its width. The sums, a row of B and what is held of A must fit in the registers. */
#if defined(V_LANES) && VREGS == 32
enum { ROWS_1 = 8, ROWS_2 = 8, ROWS_3 = 6 };
#elif defined(V_LANES)
enum { ROWS_1 = 4, ROWS_2 = 4, ROWS_3 = 3 };
#elif defined(__arm__) /* no NEON: a vector is four of the 32 scalar registers */
enum { ROWS_1 = 2, ROWS_2 = 2, ROWS_3 = 1 };
#elif VREGS == 32
enum { ROWS_1 = 8, ROWS_2 = 8, ROWS_3 = 8 };
#else
enum { ROWS_1 = 8, ROWS_2 = 6, ROWS_3 = 4 };
#endif
enum { MOST_ROWS = 8, LINE = 64, LINES_AHEAD = VL == 16 ? 2 : 1 };

struct prefetch {
    uintptr_t next, step;
};

/* Where the next row of a matrix starts, and how many are left in its line. */
struct cursor {
    ptrdiff_t next, left;
};

/* The offsets of the next `mr` rows, of which `valid` exist. */
INLINE void advance(struct cursor *cursor, ptrdiff_t *at, const int mr, ptrdiff_t valid, ptrdiff_t stride,
                    ptrdiff_t line_stride, ptrdiff_t line) {
    ptrdiff_t next = cursor->next, left = cursor->left;
    if (__builtin_expect(left >= mr && valid >= mr, 1)) {
        UNROLL for (int r = 0; r < mr; r++, next += stride) at[r] = next;
        if (!(left -= mr)) left = line, next += line_stride - line * stride;
    } else {
        UNROLL for (int r = 0; r < mr; r++) {
            at[r] = r == 0 || r < valid ? next : at[0];
            next += stride;
            if (!--left) left = line, next += line_stride - line * stride;
        }
    }
    *cursor = (struct cursor){next, left};
}

struct progress {
    struct cursor a, c;
    struct prefetch prefetch;
};

/* `mr` rows from `row` on, by `nv` vectors. Rows past the last are computed from the first, and not stored. */
INLINE void tile(const struct gemm_call *g, ptrdiff_t row, struct progress *p, const int mr, const int nv) {
    const ptrdiff_t last = g->rows - 1, tail = g->columns - (nv - 1) * VL;
    vec sum[MOST_ROWS * GEMM_VECTORS];
    UNROLL for (int v = 0; v < nv; v++) {
        vec bias = g->bias ? v_load_upto(g->bias + v * VL, v < nv - 1 ? VL : tail) : v_zero();
        UNROLL for (int r = 0; r < mr; r++) sum[r * nv + v] = bias;
    }
    const float *a[MOST_ROWS];
    ptrdiff_t at[MOST_ROWS];
    advance(&p->a, at, mr, g->rows - row, g->a_stride, g->a_line_stride, g->line);
    UNROLL for (int r = 0; r < mr; r++) a[r] = g->a + at[r];

    const float *b = g->b;
    const ptrdiff_t b_stride = g->b_stride;
    uintptr_t ahead = p->prefetch.next;
    ptrdiff_t tap = 0;
    do {
        ptrdiff_t k = g->taps ? g->taps[tap] : 0;
        const ptrdiff_t end = k + g->depth;
        ROLLED for (; k < end - 3; k += 4) {
            quad four[MOST_ROWS];
            UNROLL for (int r = 0; r < mr; r++) four[r] = q_load(a[r] + k);
            UNROLL for (int i = 0; i < LINES_AHEAD; i++) __builtin_prefetch((const void *)(ahead + i * LINE), 0, 2);
            ahead += p->prefetch.step;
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
    p->prefetch.next = ahead;

    if (g->addend) {
        UNROLL for (int r = 0; r < mr; r++) {
            const float *addend = g->addend + (row + r < last ? row + r : last) * g->addend_stride;
            UNROLL for (int v = 0; v < nv; v++)
                sum[r * nv + v] = v_add(sum[r * nv + v], v_load_upto(addend + v * VL, v < nv - 1 ? VL : tail));
        }
    }
    finish(&g->epilogue, sum, mr * nv);
    float *const base = g->c;
    advance(&p->c, at, mr, g->rows - row, g->c_stride, g->c_line_stride, g->line);
    UNROLL for (int r = 0; r < mr; r++) {
        if (r && row + r > last) break;
        float *c = base + at[r];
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

#define PANEL(nv, mr)                                                       \
    NOINLINE void panel_##nv(const struct gemm_call *g) {                   \
        struct cursor start = {0, g->line ? g->line : PTRDIFF_MAX};         \
        struct progress p = {start, start, plan_prefetch(g, mr)};           \
        ptrdiff_t row = 0;                                                  \
        for (; g->rows - row > mr / 2; row += mr) tile(g, row, &p, mr, nv); \
        if (mr > 3 && g->rows - row > 1)                                    \
            tile(g, row, &p, mr / 2, nv);                                   \
        else if (row < g->rows)                                             \
            tile(g, row, &p, 1, nv);                                        \
    }
PANEL(1, ROWS_1)
PANEL(2, ROWS_2)
PANEL(3, ROWS_3)

static void panel(const struct gemm_call *g) {
    if (g->rows > 0) (g->columns > 2 * VL ? panel_3 : g->columns > VL ? panel_2 : panel_1)(g);
}

TILES(gemm) = {VL, {ROWS_1, ROWS_2, ROWS_3}, panel};
