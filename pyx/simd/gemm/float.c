/* The "float32" GEMM; and with WB_FLOAT16 the "float16" one, in which all the operands are float16. */
#include "vec.h"

#include "../gemm.h"

/* Rows of a tile by its width. The accumulators, a row of B and what is held of A must fit in the registers. */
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
enum { VECTORS = 3, MOST_ROWS = 8, LINE = 64, LINES_AHEAD = VL == 16 ? 2 : 1 };

struct prefetch {
    uintptr_t next, step;
};

/* Where the next rows of A, C and the addend start, and how many are left in their line. */
struct progress {
    const real *a;
    real *c;
    const real *addend;
    ptrdiff_t left;
    struct prefetch prefetch;
};

/* Adds the products of `fold` columns of A, from k on, and as many interleaved rows of B. */
INLINE void step(vec *acc, const real **a, ptrdiff_t k, const real *b, const int mr, const int nv, const int fold) {
    vec w[VECTORS], x[MOST_ROWS];
    UNROLL for (int v = 0; v < nv; v++) w[v] = v_load(b + v * VL);
    UNROLL for (int r = -LOADS_AHEAD, next = 0; r < mr; r++, next++) {
        if (next < mr)
            x[next] = fold == 4 ? v_splat_4(a[next] + k) : fold == 2 ? v_splat_2(a[next] + k) : v_splat(a[next][k]);
        if (r >= 0) UNROLL for (int v = 0; v < nv; v++) acc[r * nv + v] = v_accumulate(w[v], x[r], acc[r * nv + v]);
    }
}

#if defined(WB_NEON) && defined(__aarch64__) && !defined(WB_FLOAT16)
#define IN_ORDER_LOOP
#include "cores.h"
#include "float_in_order.h"
#endif

/* Adds the products of `mr` rows of A and `nv` vectors of B. */
INLINE void accumulate(const struct gemm_call *g, vec *acc, const real **a, struct prefetch *prefetch, const int mr,
                       const int nv, const int fold, const int in_order) {
    const real *b = g->b;
    const ptrdiff_t b_stride = fold > 1 ? nv * VL : g->b_stride;
    uintptr_t ahead = prefetch->next;
    ptrdiff_t tap = 0;
    do {
        ptrdiff_t k = g->taps ? g->taps[tap] : 0;
        const ptrdiff_t end = k + g->depth;
#ifdef IN_ORDER_LOOP
        if (in_order && k < end - 3) {
            b = accumulate_in_order(acc, a, k, g->depth / 4, b, b_stride, &ahead, prefetch->step);
            k = end - g->depth % 4;
        }
#endif
        ROLLED for (; k < end - 3; k += 4) {
            if (in_order) break;
            quad four[MOST_ROWS];
            UNROLL for (int i = 0; i < LINES_AHEAD; i++) __builtin_prefetch((const void *)(ahead + i * LINE), 0, 2);
            ahead += prefetch->step;
            if (fold > 1) {
                UNROLL for (int i = 0; i < 4; i += fold, b += b_stride) step(acc, a, k + i, b, mr, nv, fold);
                continue;
            }
            UNROLL for (int r = 0; r < mr; r++) four[r] = q_load(a[r] + k);
            UNROLL for (int lane = 0; lane < 4; lane++, b += b_stride) {
                vec w[VECTORS];
                UNROLL for (int v = 0; v < nv; v++) w[v] = v_load(b + v * VL);
                UNROLL for (int r = 0; r < mr; r++)
                    UNROLL for (int v = 0; v < nv; v++)
                        acc[r * nv + v] = v_fma_lane(w[v], four[r], lane, acc[r * nv + v]);
            }
        }
        ROLLED for (; k < end; k += fold, b += b_stride) step(acc, a, k, b, mr, nv, fold);
    } while (++tap < g->tap_count);
    prefetch->next = ahead;
}

INLINE void next_line(const struct gemm_call *g, struct progress *p) {
    p->left = g->line;
    p->a += g->a_line_stride - g->line * g->a_stride;
    p->c += g->c_line_stride - g->line * g->c_stride;
}

/* The next `mr` rows, by `nv` vectors of B. Those past `valid` are computed from the first, and not stored.
 * An `even` tile has all its rows in one line and fills its vectors: it asks far fewer questions. */
INLINE void multiply_tile(const struct gemm_call *g, const real *bias, ptrdiff_t valid, struct progress *p,
                          const int mr, const int nv, const int fold, const int even, const int in_order) {
    const int wide = (nv + fold - 1) / fold; /* vectors of C */
    const ptrdiff_t tail = !even ? g->columns - (wide - 1) * VL : fold == 1 ? VL : VL / fold;
    const real *a[MOST_ROWS];
    real *c[MOST_ROWS];
    UNROLL for (int r = 0; r < mr; r++) {
        a[r] = r == 0 || r < valid ? p->a : a[0];
        p->a += g->a_stride;
        if (even) continue;
        c[r] = r == 0 || r < valid ? p->c : c[0];
        p->c += g->c_stride;
        if (!--p->left) next_line(g, p);
    }

    vec acc[MOST_ROWS * VECTORS];
    UNROLL for (int i = 0; i < mr * nv; i++) acc[i] = fold > 1 ? v_zero() : v_load(bias + i % nv * VL);
    if (fold == 1 && sizeof(real) == sizeof(float) && __builtin_expect(g->resume, 0)) {
        const real *from = p->c;
        UNROLL for (int r = 0; r < mr; r++, from += g->c_stride)
            UNROLL for (int v = 0; v < nv; v++)
                acc[r * nv + v] = v_load_upto((even ? from : c[r]) + v * VL, v < nv - 1 ? VL : tail);
    }
    accumulate(g, acc, a, &p->prefetch, mr, nv, fold, in_order);
    if (fold > 1)
        UNROLL for (int r = 0; r < mr; r++)
            UNROLL for (int v = 0; v < wide; v++) {
                vec x = v_add_pairs(acc[r * nv + 2 * v], acc[r * nv + (2 * v + 1 < nv ? 2 * v + 1 : 2 * v)]);
                acc[r * wide + v] = v_add(v_load(bias + v * VL), fold == 4 ? v_add_pairs(x, x) : x);
            }

    if (p->addend)
        UNROLL for (int r = 0; r < mr; r++, p->addend += g->addend_stride) {
            if (r && r >= valid) break;
            UNROLL for (int v = 0; v < wide; v++)
                acc[r * wide + v] = v_add(acc[r * wide + v], v_load_upto(p->addend + v * VL, v < wide - 1 ? VL : tail));
        }
    finish(&g->epilogue, acc, mr * wide);
    const ptrdiff_t c_stride = g->c_stride;
    UNROLL for (int r = 0; r < mr; r++) {
        if (r && r >= valid) break;
        if (even) c[r] = p->c, p->c += c_stride;
        UNROLL for (int v = 0; v < wide; v++) v_store_upto(c[r] + v * VL, acc[r * wide + v], v < wide - 1 ? VL : tail);
    }
}

/* Spreads the lines to fetch ahead evenly over the panel's inner loops. */
INLINE struct prefetch plan_prefetch(const struct gemm_call *g, int mr) {
    if (!g->ahead || g->depth < 4) return (struct prefetch){(uintptr_t)g->b, 0};
    size_t turns = (size_t)((g->rows + mr - 1) / mr) * (g->taps ? g->tap_count : 1) * (g->depth / 4);
    size_t step = g->ahead_bytes / turns + 1;
    return (struct prefetch){(uintptr_t)g->ahead, step < LINES_AHEAD * LINE ? step : LINES_AHEAD * LINE};
}

typedef void even_tiles(const struct gemm_call *g, const real *bias, struct progress *p, ptrdiff_t count);

INLINE void tiles(const struct gemm_call *g, even_tiles *even, const int mr, const int nv, const int fold) {
    struct progress p = {g->a, g->c, g->addend, g->line ? g->line : PTRDIFF_MAX, plan_prefetch(g, mr)};
    /* Lines that follow one another without a gap are one. */
    if (g->a_line_stride == g->line * g->a_stride && g->c_line_stride == g->line * g->c_stride) p.left = PTRDIFF_MAX;
    real bias[VECTORS * VL];
    UNROLL for (int v = 0; v * fold < nv; v++)
        v_store(bias + v * VL, g->bias ? v_load_upto((const real *)g->bias + v * VL, g->columns - v * VL) : v_zero());
    const int whole = g->columns * fold >= nv * VL;
    ptrdiff_t rows = g->rows;
    while (rows > (fold > 1 ? 0 : mr / 2)) {
        const ptrdiff_t count = whole ? (rows < p.left ? rows : p.left) / mr : 0;
        if (count) {
            even(g, bias, &p, count);
            if (!(p.left -= count * mr)) next_line(g, &p);
        } else {
            multiply_tile(g, bias, rows, &p, mr, nv, fold, 0, 0);
        }
        rows -= count ? count * mr : mr;
    }
    if (fold == 1 && mr > 3 && rows > 1)
        multiply_tile(g, bias, rows, &p, mr / 2, nv, fold, 0, 0);
    else if (fold == 1 && rows > 0)
        multiply_tile(g, bias, rows, &p, 1, nv, fold, 0, 0);
}

#define EVEN_TILES(name, mr, nv, fold, in_order)                                                             \
    NOINLINE void name(const struct gemm_call *g, const real *bias, struct progress *at, ptrdiff_t count) { \
        struct progress p = *at;                                                                             \
        do multiply_tile(g, bias, mr, &p, mr, nv, fold, 1, in_order);                                        \
        while (--count);                                                                                     \
        *at = p;                                                                                             \
    }
#define PANEL(name, mr, nv, fold)            \
    EVEN_TILES(name##_even, mr, nv, fold, 0) \
    NOINLINE void name(const struct gemm_call *g) { tiles(g, name##_even, mr, nv, fold); }
PANEL(panel_1, ROWS_1, 1, 1)
PANEL(panel_2, ROWS_2, 2, 1)
PANEL(folded_quarter, ROWS_1, 1, 4)
PANEL(folded_half, ROWS_1, 1, 2)
PANEL(folded_three_halves, ROWS_3, 3, 2)

#ifdef IN_ORDER_LOOP
EVEN_TILES(panel_3_even, ROWS_3, 3, 1, 0)
EVEN_TILES(panel_3_in_order, ROWS_3, 3, 1, 1)
static even_tiles *widest;
__attribute__((constructor)) static void choose(void) { widest = wb_runs_in_order() ? panel_3_in_order : panel_3_even; }
NOINLINE void panel_3(const struct gemm_call *g) { tiles(g, widest, ROWS_3, 3, 1); }
#else
PANEL(panel_3, ROWS_3, 3, 1)
#endif

static void panel(const struct gemm_call *g) {
    if (g->rows <= 0) return;
    if (g->fold > 1)
        (VL == 4 || g->fold == 4 ? folded_quarter : g->b_stride > VL ? folded_three_halves : folded_half)(g);
    else
        (g->columns > 2 * VL ? panel_3 : g->columns > VL ? panel_2 : panel_1)(g);
}

/* With four lanes, spreading a pair of A over a vector costs more than a kr of 2 saves. */
#if VL == 4
#define NARROW_PANELS {{1, 4}}
#else
#define NARROW_PANELS {{VL / 4, 4}, {VL / 2, 2}, {3 * VL / 2, 2}}
#endif
#define SHAPE                                                                                            \
    .a_itemsize = sizeof(real), .itemsize = sizeof(real), .lanes = VL, .kr = 1, .mr = {ROWS_1, ROWS_2, ROWS_3}, \
    .narrow = NARROW_PANELS

#ifdef WB_FLOAT16
#include "float16_runs.h"
GEMM(float16) = {SHAPE, .panel = panel_in_runs};
#else
#include "float_row.h"
static void row(const struct gemm_call *g, ptrdiff_t apart) { row_of_floats(g, apart, 32); }
GEMM(float32) = {SHAPE, .panel = panel, .resumes = 1, .streams = ROW_STREAMS, .row = row};
#endif
