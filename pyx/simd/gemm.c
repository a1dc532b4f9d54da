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

/* Adds the products of `fold` columns of A, from k on, and as many interleaved rows of B. */
INLINE void step(vec *sum, const float **a, ptrdiff_t k, const float *b, const int mr, const int nv, const int fold) {
    vec w[GEMM_VECTORS];
    UNROLL for (int v = 0; v < nv; v++) w[v] = v_load(b + v * VL);
    UNROLL for (int r = 0; r < mr; r++) {
        vec x = fold == 4 ? v_splat_4(a[r] + k) : fold == 2 ? v_splat_2(a[r] + k) : v_splat(a[r][k]);
        UNROLL for (int v = 0; v < nv; v++) sum[r * nv + v] = v_accumulate(w[v], x, sum[r * nv + v]);
    }
}

/* Adds the products of the next `mr` rows of A, of which `valid` exist, and `nv` vectors of B. */
INLINE void accumulate(const struct gemm_call *g, vec *sum, ptrdiff_t valid, struct progress *p, const int mr,
                       const int nv, const int fold) {
    const float *a[MOST_ROWS];
    ptrdiff_t at[MOST_ROWS];
    advance(&p->a, at, mr, valid, g->a_stride, g->a_line_stride, g->line);
    UNROLL for (int r = 0; r < mr; r++) a[r] = g->a + at[r];

    const float *b = g->b;
    const ptrdiff_t b_stride = fold > 1 ? nv * VL : g->b_stride;
    uintptr_t ahead = p->prefetch.next;
    ptrdiff_t tap = 0;
    do {
        ptrdiff_t k = g->taps ? g->taps[tap] : 0;
        const ptrdiff_t end = k + g->depth;
        ROLLED for (; k < end - 3; k += 4) {
            quad four[MOST_ROWS];
            UNROLL for (int i = 0; i < LINES_AHEAD; i++) __builtin_prefetch((const void *)(ahead + i * LINE), 0, 2);
            ahead += p->prefetch.step;
            if (fold > 1) {
                UNROLL for (int i = 0; i < 4; i += fold, b += b_stride) step(sum, a, k + i, b, mr, nv, fold);
                continue;
            }
            UNROLL for (int r = 0; r < mr; r++) four[r] = q_load(a[r] + k);
            UNROLL for (int lane = 0; lane < 4; lane++, b += b_stride) {
                vec w[GEMM_VECTORS];
                UNROLL for (int v = 0; v < nv; v++) w[v] = v_load(b + v * VL);
                UNROLL for (int r = 0; r < mr; r++)
                    UNROLL for (int v = 0; v < nv; v++)
                        sum[r * nv + v] = v_fma_lane(w[v], four[r], lane, sum[r * nv + v]);
            }
        }
        ROLLED for (; k < end; k += fold, b += b_stride) step(sum, a, k, b, mr, nv, fold);
    } while (++tap < g->tap_count);
    p->prefetch.next = ahead;
}

/* `mr` rows from `row` on, by `nv` vectors of B. Rows past the last are computed from the first, and not stored. */
INLINE void tile(const struct gemm_call *g, ptrdiff_t row, struct progress *p, const int mr, const int nv,
                 const int fold) {
    const int wide = (nv + fold - 1) / fold; /* vectors of C */
    const ptrdiff_t valid = g->rows - row, tail = g->columns - (wide - 1) * VL;
    float *const c = g->c;
    ptrdiff_t at[MOST_ROWS];
    vec sum[MOST_ROWS * GEMM_VECTORS], bias[GEMM_VECTORS];
    if (fold > 1) {
        UNROLL for (int i = 0; i < mr * nv; i++) sum[i] = v_zero();
        accumulate(g, sum, valid, p, mr, nv, fold);
    }
    UNROLL for (int v = 0; v < wide; v++)
        bias[v] = g->bias ? v_load_upto(g->bias + v * VL, v < wide - 1 ? VL : tail) : v_zero();
    if (fold > 1) {
        UNROLL for (int r = 0; r < mr; r++)
            UNROLL for (int v = 0; v < wide; v++) {
                vec x = v_add_pairs(sum[r * nv + 2 * v], sum[r * nv + (2 * v + 1 < nv ? 2 * v + 1 : 2 * v)]);
                sum[r * wide + v] = v_add(bias[v], fold == 4 ? v_add_pairs(x, x) : x);
            }
    } else {
        UNROLL for (int i = 0; i < mr * nv; i++) sum[i] = bias[i % nv];
        if (g->resume) {
            struct cursor ahead = p->c;
            advance(&ahead, at, mr, valid, g->c_stride, g->c_line_stride, g->line);
            UNROLL for (int i = 0; i < mr * nv; i++)
                sum[i] = v_load_upto(c + at[i / nv] + i % nv * VL, i % nv < nv - 1 ? VL : tail);
        }
        accumulate(g, sum, valid, p, mr, nv, fold);
    }

    if (g->addend) {
        UNROLL for (int r = 0; r < mr; r++) {
            const float *addend = g->addend + (r < valid ? row + r : row) * g->addend_stride;
            UNROLL for (int v = 0; v < wide; v++)
                sum[r * wide + v] = v_add(sum[r * wide + v], v_load_upto(addend + v * VL, v < wide - 1 ? VL : tail));
        }
    }
    finish(&g->epilogue, sum, mr * wide);
    advance(&p->c, at, mr, valid, g->c_stride, g->c_line_stride, g->line);
    UNROLL for (int r = 0; r < mr; r++) {
        if (r && r >= valid) break;
        UNROLL for (int v = 0; v < wide; v++)
            v_store_upto(c + at[r] + v * VL, sum[r * wide + v], v < wide - 1 ? VL : tail);
    }
}

/* Spreads the lines to fetch ahead evenly over the panel's inner loops. */
INLINE struct prefetch plan_prefetch(const struct gemm_call *g, int mr) {
    if (!g->ahead || g->depth < 4) return (struct prefetch){(uintptr_t)g->b, 0};
    size_t turns = (size_t)((g->rows + mr - 1) / mr) * (g->taps ? g->tap_count : 1) * (g->depth / 4);
    size_t step = g->ahead_bytes / turns + 1;
    return (struct prefetch){(uintptr_t)g->ahead, step < LINES_AHEAD * LINE ? step : LINES_AHEAD * LINE};
}

INLINE void tiles(const struct gemm_call *g, const int mr, const int nv, const int fold) {
    struct cursor start = {0, g->line ? g->line : PTRDIFF_MAX};
    struct progress p = {start, start, plan_prefetch(g, mr)};
    ptrdiff_t row = 0;
    for (; g->rows - row > (fold > 1 ? 0 : mr / 2); row += mr) tile(g, row, &p, mr, nv, fold);
    if (fold == 1 && mr > 3 && g->rows - row > 1)
        tile(g, row, &p, mr / 2, nv, fold);
    else if (fold == 1 && row < g->rows)
        tile(g, row, &p, 1, nv, fold);
}

NOINLINE void panel_1(const struct gemm_call *g) { tiles(g, ROWS_1, 1, 1); }
NOINLINE void panel_2(const struct gemm_call *g) { tiles(g, ROWS_2, 2, 1); }
NOINLINE void panel_3(const struct gemm_call *g) { tiles(g, ROWS_3, 3, 1); }
NOINLINE void folded_quarter(const struct gemm_call *g) { tiles(g, ROWS_1, 1, 4); }
NOINLINE void folded_half(const struct gemm_call *g) { tiles(g, ROWS_1, 1, 2); }
NOINLINE void folded_three_halves(const struct gemm_call *g) { tiles(g, ROWS_3, 3, 2); }

static void panel(const struct gemm_call *g) {
    if (g->rows <= 0) return;
    if (g->fold > 1)
        (g->fold == 4 ? folded_quarter : g->b_stride > VL ? folded_three_halves : folded_half)(g);
    else
        (g->columns > 2 * VL ? panel_3 : g->columns > VL ? panel_2 : panel_1)(g);
}

TILES(gemm) = {VL, {ROWS_1, ROWS_2, ROWS_3}, panel};
