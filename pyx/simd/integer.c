#include "dot.h"

#include "integer.h"

/* The sums, a row of B and what is held of A must fit in the registers. */
#if defined(WB_VNNI)
enum { ROWS = 8, VECTORS = 3 };
#elif VREGS == 32
enum { ROWS = 6, VECTORS = 3 };
#elif defined(WB_AVX2)
enum { ROWS = 6, VECTORS = 2 };
#else
enum { ROWS = 4, VECTORS = 2 };
#endif
enum { LINE = 64 };

/* What a vector of columns starts from, and how it ends. */
struct columns {
    ivec start, zero;
    vec scale, bias;
};

INLINE struct columns columns_at(const struct integer_call *g, ptrdiff_t first) {
    struct columns c = {i_splat(0), i_splat(0), v_zero(), v_zero()};
    const ptrdiff_t count = g->columns - first;
    if (g->b_zeros) c.zero = v_bits(v_load_upto((const float *)g->b_zeros + first, count));
    if (g->b_scales) c.scale = v_mul(v_splat(g->a_scale), v_load_upto(g->b_scales + first, count));
    if (g->bias) c.bias = v_load_upto(g->bias + first, count);
    return c;
}

/* Where the next rows of A and C start, how many are left in their line, and the next address to fetch. */
struct cursor {
    ptrdiff_t a, c, left;
    uintptr_t ahead, step;
};

/* The sum of the codes in up to RUN_VECTORS vectors of cells. Each half of a lane adds its own, and cannot overflow. */
enum { RUN_VECTORS = 128 };
INLINE int32_t code_total(const cell *a, ptrdiff_t vectors) {
    const ivec even = i_splat(0x00ff00ff);
    ivec halves = i_splat(0);
    for (ptrdiff_t v = 0; v < vectors; v++) {
        ivec x = i_xor(i_load(a + v * VL * GROUP), i_splat(CELL_OFFSET * 0x01010101u));
        halves = i_add(halves, GROUP == 2 ? x : i_add(i_and(x, even), i_and(u_shift_right(x, 8), even)));
    }
    return v_total(i_to_float(i_add(i_and(halves, i_splat(0xffff)), u_shift_right(halves, 16))));
}

/* Minus the sum of a row of A, less its zero point: each unit of B's zero point adds this much to a product. */
NOINLINE int32_t row_correction(const struct integer_call *g, const cell *a) {
    uint32_t total = (uint32_t)g->a_zero * GROUP * g->depth * g->tap_count;
    for (ptrdiff_t tap = 0; tap < g->tap_count; tap++) {
        const cell *from = a + g->taps[tap] * GROUP, *const end = from + g->depth * GROUP;
        for (size_t left = (size_t)g->depth / VL, run; left; left -= run, from += run * VL * GROUP)
            total -= code_total(from, run = left < RUN_VECTORS ? left : RUN_VECTORS);
        ROLLED for (; from < end; from++) total -= *from + CELL_OFFSET;
    }
    return total;
}

/* `mr` rows from `row` on, by `nv` vectors. Rows past the last are computed from the first, and not stored. */
INLINE void tile(const struct integer_call *g, const struct columns *columns, ptrdiff_t row, struct cursor *next,
                 const int mr, const int nv) {
    const ptrdiff_t valid = g->rows - row, tail = g->columns - (nv - 1) * VL;
    const cell *a[ROWS];
    ptrdiff_t c_at[ROWS];
    UNROLL for (int r = 0; r < mr; r++) {
        a[r] = r == 0 || r < valid ? (const cell *)(g->a + next->a) : a[0];
        c_at[r] = next->c;
        next->a += g->a_stride, next->c += g->c_stride;
        if (__builtin_expect(!--next->left, 0)) {
            next->a += g->a_line_stride - g->line * g->a_stride;
            next->c += g->c_line_stride - g->line * g->c_stride;
            next->left = g->line;
        }
    }
    int32_t corrections[ROWS] = {0};
    if (g->b_zeros) {
        UNROLL for (int r = 0; r < mr; r++) corrections[r] = row_correction(g, a[r]);
    }
    ivec sum[ROWS * VECTORS];
    UNROLL for (int i = 0; i < mr * nv; i++) sum[i] = columns[i % nv].start;

    const int8_t *b = g->b;
    const ptrdiff_t b_stride = g->width * GROUP;
    uintptr_t ahead = next->ahead;
    for (ptrdiff_t tap = 0; tap < g->tap_count; tap++) {
        ptrdiff_t k = g->taps[tap] * GROUP;
        const ptrdiff_t end = k + g->depth * GROUP;
        ROLLED for (; k < end - (RUN - 1) * GROUP; k += RUN * GROUP) {
            activations run[ROWS];
            UNROLL for (int r = 0; RUN > 1 && r < mr; r++) run[r] = a_run(a[r] + k);
            __builtin_prefetch((const void *)ahead, 0, 2);
            ahead += next->step;
            UNROLL for (int word = 0; word < RUN; word++, b += b_stride) {
                weights w[VECTORS];
                UNROLL for (int v = 0; v < nv; v++) w[v] = w_load(b + v * VL * GROUP);
                UNROLL for (int r = 0; r < mr; r++) {
                    activations x = RUN > 1 ? run[r] : a_one(a[r] + k);
                    UNROLL for (int v = 0; v < nv; v++) sum[r * nv + v] = i_dot(sum[r * nv + v], x, word, w[v]);
                }
            }
        }
        ROLLED for (; RUN > 1 && k < end; k += GROUP, b += b_stride) {
            UNROLL for (int i = 0; i < mr * nv; i++)
                sum[i] = i_dot(sum[i], a_one(a[i / nv] + k), 0, w_load(b + i % nv * VL * GROUP));
        }
    }
    next->ahead = ahead;

    if (g->b_zeros) {
        UNROLL for (int i = 0; i < mr * nv; i++)
            sum[i] = i_add(sum[i], u_mul(i_splat(corrections[i / nv]), columns[i % nv].zero));
    }
    vec y[ROWS * VECTORS];
    UNROLL for (int i = 0; i < mr * nv; i++) y[i] = i_as_float(sum[i]);
    if (g->b_scales) {
        UNROLL for (int i = 0; i < mr * nv; i++)
            y[i] = v_fma(i_to_float(v_bits(y[i])), columns[i % nv].scale, columns[i % nv].bias);
    }
    if (g->addend) {
        UNROLL for (int r = 0; r < mr; r++) {
            const float *addend = g->addend + (r < valid ? row + r : row) * g->addend_stride;
            UNROLL for (int v = 0; v < nv; v++)
                y[r * nv + v] = v_add(y[r * nv + v], v_load_upto(addend + v * VL, v < nv - 1 ? VL : tail));
        }
    }
    finish(&g->epilogue, y, mr * nv);
    float *const c = g->c;
    UNROLL for (int r = 0; r < mr; r++) {
        if (r && r >= valid) break;
        UNROLL for (int v = 0; v < nv; v++) v_store_upto(c + c_at[r] + v * VL, y[r * nv + v], v < nv - 1 ? VL : tail);
    }
}

INLINE void panel_as(const struct integer_call *g, const int nv) {
    struct columns columns[VECTORS];
    UNROLL for (int v = 0; v < nv; v++) {
        columns[v] = columns_at(g, v * VL);
        if (g->tap_count) columns[v].start = u_mul(i_load(g->b_sums + v * VL), i_splat(CELL_OFFSET - g->a_zero));
    }
    /* The lines to fetch are spread evenly over the inner loops. */
    const size_t words = (size_t)g->tap_count * g->depth;
    const size_t step = g->ahead_bytes / ((g->rows + ROWS - 1) / ROWS * (words / RUN) + 1) + (g->ahead_bytes > 0);
    const uintptr_t end = (uintptr_t)g->b + words * g->width * GROUP;
    struct cursor next = {0, 0, g->line ? g->line : PTRDIFF_MAX, end, step < LINE ? step : LINE};
    ptrdiff_t row = 0;
    for (; g->rows - row > ROWS / 2; row += ROWS) tile(g, columns, row, &next, ROWS, nv);
    for (; row < g->rows; row += 2) tile(g, columns, row, &next, 2, nv);
}

NOINLINE void panel_1(const struct integer_call *g) { panel_as(g, 1); }
NOINLINE void panel_2(const struct integer_call *g) { panel_as(g, 2); }
NOINLINE void panel_widest(const struct integer_call *g) { panel_as(g, VECTORS); }

static void panel(const struct integer_call *g) {
    (g->columns > (VECTORS - 1) * VL ? panel_widest : VECTORS > 2 && g->columns > VL ? panel_2 : panel_1)(g);
}

enum { SPAN = 4 };

/* Up to SPAN pixels of a line, in one vector of channels. */
INLINE void depthwise_tile(const struct integer_call *g, const int32_t *a, float *c, ptrdiff_t valid, ptrdiff_t first) {
    const struct columns columns = columns_at(g, first);
    const ivec sign = i_splat(0x80), offset = u_mul(i_add(columns.zero, sign), i_splat(-1));
    ivec sum[SPAN], start = i_splat(0);
    UNROLL for (int i = 0; i < SPAN; i++) sum[i] = start;
    ROLLED for (ptrdiff_t tap = 0; tap < g->tap_count; tap++) {
        ivec w = i_add(i_xor(u_load_codes((const uint8_t *)g->b + tap * g->width + first, VL, 8), sign), offset);
        start = i_add_product(start, i_splat(CELL_OFFSET - g->a_zero), w);
        UNROLL for (int i = 0; i < SPAN; i++) {
            const cell *from = (const cell *)(a + g->taps[tap] + (i < valid ? i : 0) * g->a_stride);
            sum[i] = i_add_product(sum[i], c_widen(from + first), w);
        }
    }
    vec y[SPAN];
    UNROLL for (int i = 0; i < SPAN; i++) {
        sum[i] = i_add(sum[i], start);
        y[i] = g->b_scales ? v_fma(i_to_float(sum[i]), columns.scale, columns.bias) : i_as_float(sum[i]);
    }
    finish(&g->epilogue, y, SPAN);
    UNROLL for (int i = 0; i < SPAN; i++)
        if (i < valid) v_store_upto(c + i * g->c_stride + first, y[i], g->columns - first);
}

static void depthwise(const struct integer_call *g) {
    for (ptrdiff_t line = 0; line < g->rows / g->line; line++)
        for (ptrdiff_t pixel = 0; pixel < g->line; pixel += SPAN) {
            const int32_t *a = g->a + line * g->a_line_stride + pixel * g->a_stride;
            float *c = g->c + line * g->c_line_stride + pixel * g->c_stride;
            for (ptrdiff_t first = 0; first < g->columns; first += VL) depthwise_tile(g, a, c, g->line - pixel, first);
        }
}

TILES(integer) = {VL, GROUP, ROWS, VECTORS, SPEED, panel, depthwise, PAIRED(integer)};
