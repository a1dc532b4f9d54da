/* All of an "int8" GEMM but its inner loops: the zero points, the scaling and the epilogue.
 *
 * C = epilogue(S * (a_scale * b_scales) + bias + addend), where S is the exact int32 product of A and B, each less its
 * zero point. The includer declares the tile's shape first, as ROWS, VECTORS, KR and STREAMS, with
 * SHORT_SUM and HAS_DEPTHWISE as int8.c has them. It then defines the two inner loops that are declared below, and its
 * configuration from INT8_GEMM.
 */
#include "../quantize_rows.h"
#include "row.h"

enum { LINE = 64, FEW_ROWS = 2 };

#include "int8_steps.h"

/* What each vector of columns starts from, and how it ends. */
struct columns {
    ivec start[VECTORS], zero[VECTORS];
    vec scale[VECTORS], bias[VECTORS], factor[VECTORS];
    struct limits limits;
    int only_rounds; /* there is no function before the rounding, so the scale and the bias hold the factor */
    int is_short, depthwise;
    int8_t zero_taps[VECTORS * VL * TAP_GROUP]; /* depthwise weights that are all the zero point */
};

#ifdef IN_ORDER_TILE
#include "cores.h"
#include "int8_in_order.h"
#endif

INLINE vec load_columns(const struct gemm_call *g, const void *p, int v) {
    return v_load_upto((const float *)p + v * VL, g->columns - v * VL);
}

NOINLINE void prepare(const struct gemm_call *g, struct columns *c, int depthwise, int in_order) {
    c->depthwise = depthwise;
    c->only_rounds = g->rounding && !g->epilogue.kind && !g->epilogue.affine;
    const ptrdiff_t terms = g->tap_count * (depthwise ? 1 : g->depth);
    c->is_short = SHORT_SUM > 0 && !in_order && g->b_scales && !g->b_zeros && terms <= SHORT_SUM;
    if (g->rounding) c->limits = limits_of(g->rounding);
    const int32_t offset = (depthwise ? TAP_OFFSET : PACKED_OFFSET) - g->a_zero;
    ROLLED for (int v = 0; v * VL < g->columns; v++) {
        ivec weight_sums = g->tap_count ? i_load(g->b_sums + v * VL) : i_splat(0);
        vec scale = g->b_scales ? v_mul(v_splat(g->a_scale), load_columns(g, g->b_scales, v)) : v_zero();
        vec bias = g->bias ? load_columns(g, g->bias, v) : v_zero();
        if (g->b_zeros) c->zero[v] = v_bits(load_columns(g, g->b_zeros, v));
        if (g->b_zeros && depthwise) weight_sums = i_add(weight_sums, u_mul(c->zero[v], i_splat(-g->tap_count)));
        if (g->rounding) {
            vec factor = v_splat(g->rounding->reciprocal);
            c->factor[v] = factor = g->c_factors ? v_mul(factor, load_columns(g, g->c_factors, v)) : factor;
            if (c->only_rounds) scale = v_mul(scale, factor), bias = v_mul(bias, factor);
        }
        c->start[v] = i_add(u_mul(weight_sums, i_splat(offset)), i_splat(c->is_short ? wb_bits(ROUNDER) : 0));
        c->scale[v] = scale, c->bias[v] = bias;
    }
    if (g->b_zeros && depthwise) {
        memset(c->zero_taps, 0, sizeof c->zero_taps);
        ROLLED for (ptrdiff_t i = 0; i < g->columns; i++) c->zero_taps[i * TAP_GROUP] = ((const int32_t *)g->b_zeros)[i];
    }
}

/* Where the next rows of A and C start, how many are left in their line, and the next address to fetch. In bytes. */
struct cursor {
    uintptr_t a, c, a_step, c_step, a_wrap, c_wrap;
    ptrdiff_t left;
    uintptr_t ahead, step;
};

/* The sum of the values in up to RUN_VECTORS vectors of A. Each half of a lane adds its own, and cannot overflow. */
enum { RUN_VECTORS = 128 };
INLINE int32_t value_total(const packed_value *a, ptrdiff_t vectors) {
    const ivec even = i_splat(0x00ff00ff);
    ivec halves = i_splat(0);
    for (ptrdiff_t v = 0; v < vectors; v++) {
        ivec x = i_xor(i_load(a + v * VL * GROUP), i_splat(PACKED_OFFSET * 0x01010101u));
        halves = i_add(halves, GROUP == 2 ? x : i_add(i_and(x, even), i_and(u_shift_right(x, 8), even)));
    }
    return v_total(i_to_float(i_add(i_and(halves, i_splat(0xffff)), u_shift_right(halves, 16))));
}

/* Minus the sum of a row of A, less its zero point: each unit of B's zero point adds this much to a product. */
NOINLINE int32_t row_correction(const struct gemm_call *g, const packed_value *a) {
    uint32_t total = (uint32_t)g->a_zero * g->depth * g->tap_count;
    for (ptrdiff_t tap = 0; tap < g->tap_count; tap++) {
        const packed_value *from = a + g->taps[tap], *const end = from + g->depth;
        for (size_t left = (size_t)g->depth / (VL * GROUP), run; left; left -= run, from += run * VL * GROUP)
            total -= value_total(from, run = left < RUN_VECTORS ? left : RUN_VECTORS);
        ROLLED for (; from < end; from++) total -= *from + PACKED_OFFSET;
    }
    return total;
}

/* Adds the products of `mr` rows of A, as they are packed, and `nv` vectors of B. The weights may be `narrow`.
 * An includer that defines IN_ORDER_TILE is asked for `in_order` on whole tiles, where the cores are of that kind. */
INLINE void multiply_rows(const struct gemm_call *g, ivec *acc, const void *const *rows, struct cursor *next,
                          const int mr, const int nv, const int narrow, const int in_order);
/* Gives the products of the one row of A and STREAMS panels of the full width. */
INLINE void multiply_streams(const struct gemm_call *g, ivec *products, const int8_t *const *b);

/* Weights with a zero point take two passes: the products with the zero point, negated, and then their own. */
INLINE void multiply_channels(const struct gemm_call *g, const struct columns *columns, ivec *acc,
                              const void *const *rows, const int mr, const int nv, const int in_order) {
    ptrdiff_t left = g->tap_count;
    const ptrdiff_t *const end = g->taps + left;
    const int8_t *b = g->b;
    if (__builtin_expect(g->b_zeros != NULL, 0)) {
        UNROLL for (int i = 0; i < mr * nv; i++) acc[i] = i_xor(acc[i], i_splat(-1));
        ROLLED for (ptrdiff_t i = 0; i < left; i++) add_taps(acc, rows, g->taps + i, columns->zero_taps, 0, mr, nv, 1);
        UNROLL for (int i = 0; i < mr * nv; i++) acc[i] = i_xor(acc[i], i_splat(-1));
    }
    if (!NEEDS_NARROW_TAPS || g->b_traits & WEIGHTS_NARROW) {
        ROLLED for (; left > (TAP_STEP == 2); left -= TAP_STEP, b += TAP_STEP * g->b_stride) {
            ptrdiff_t taps[TAP_STEP]; /* past the last, they meet weights of 0 */
            UNROLL for (int i = 0; i < TAP_STEP; i++) taps[i] = end[i < left ? i - left : -left];
#ifdef IN_ORDER_TILE
            if (in_order) add_taps_in_order(acc, rows, taps, b);
#endif
            if (!in_order) add_taps(acc, rows, taps, b, g->b_stride, mr, nv, TAP_STEP);
        }
    }
    ROLLED for (; left > 0; left--, b += g->b_stride) add_taps(acc, rows, end - left, b, 0, mr, nv, 1);
}

#if !defined(WB_AVX512)
NOINLINE void copy_quantized(void *y, const ivec *quantized, ptrdiff_t first, ptrdiff_t count) {
    const uint8_t *from = (const uint8_t *)quantized + first;
    UNROLL for (int piece = 2 * VL; piece; piece /= 2)
        if (count & piece) memcpy(y, from, piece), y = (uint8_t *)y + piece, from += piece;
}
#endif

/* Four vectors of accumulators become one of quantized values, which holds as many rows as fit. */
INLINE void store_quantized(const struct gemm_call *g, const struct limits *limits, const vec *y, void *const *c,
                        const int mr, const int nv) {
    const int together = 4 / nv;
    ivec quantized[ROWS];
    UNROLL for (int r = 0; r < mr; r += together) {
        vec four[4];
        UNROLL for (int i = 0; i < 4; i++) four[i] = y[r * nv + (i < together * nv && r * nv + i < mr * nv ? i : 0)];
        quantized[r] = round_to_int8(limits, four);
    }
    if (__builtin_expect(g->columns == nv * VL, 1)) {
        UNROLL for (int r = 0; r < mr; r++) {
            ivec some = quantized[r - r % together];
            if (nv == 3) b_store(c[r], some, nv * VL);
            else memcpy(c[r], (const qint8 *)&some + r % together * nv * VL, nv * VL);
        }
    } else {
#if defined(WB_AVX512)
        UNROLL for (int r = 0; r < mr; r++) {
            const int first = r % together * nv * VL;
            const uint64_t mask = UINT64_MAX >> (64 - g->columns) << first;
            _mm512_mask_storeu_epi8((void *)((uintptr_t)c[r] - first), mask, quantized[r - r % together]);
        }
#else
        ivec held[ROWS];
        UNROLL for (int r = 0; r < mr; r += together) held[r / together] = quantized[r];
        UNROLL for (int r = 0; r < mr; r++) copy_quantized(c[r], held + r / together, r % together * nv * VL, g->columns);
#endif
    }
}

/* Computes `mr` rows from `row` on, by `nv` vectors. Rows past the last repeat the first. */
INLINE void multiply_tile(const struct gemm_call *g, const struct columns *columns, ptrdiff_t row,
                          struct cursor *next, const int mr, const int nv, const int in_order) {
    const ptrdiff_t valid = g->rows - row, tail = g->columns - (nv - 1) * VL;
    const void *a[ROWS];
    void *c[ROWS];
    if (next->left > mr && valid >= mr) {
        UNROLL for (int r = 0; r < mr; r++) {
            a[r] = (const void *)next->a, c[r] = (void *)next->c;
            next->a += next->a_step, next->c += next->c_step;
        }
        next->left -= mr;
    } else {
        UNROLL for (int r = 0; r < mr; r++) {
            const int real = r == 0 || r < valid;
            a[r] = real ? (const void *)next->a : a[0], c[r] = real ? (void *)next->c : c[0];
            next->a += next->a_step, next->c += next->c_step;
            if (!--next->left) next->a += next->a_wrap, next->c += next->c_wrap, next->left = g->line;
        }
    }
    ivec acc[ROWS * VECTORS];
    if (__builtin_expect(g->b_zeros && !columns->depthwise, 0)) {
        int32_t corrections[ROWS];
        UNROLL for (int r = 0; r < mr; r++) corrections[r] = row_correction(g, a[r]);
        UNROLL for (int i = 0; i < mr * nv; i++)
            acc[i] = i_add(columns->start[i % nv], u_mul(i_splat(corrections[i / nv]), columns->zero[i % nv]));
    } else {
        UNROLL for (int i = 0; i < mr * nv; i++) acc[i] = columns->start[i % nv];
    }
    if (HAS_DEPTHWISE && columns->depthwise) multiply_channels(g, columns, acc, a, mr, nv, in_order);
    else if (NEEDS_NARROW && !(g->b_traits & WEIGHTS_NARROW)) multiply_rows(g, acc, a, next, mr, nv, 0, in_order);
    else multiply_rows(g, acc, a, next, mr, nv, 1, in_order);
#ifdef IN_ORDER_TILE
    if (in_order && columns->only_rounds && tail == VL) {
        store_in_order(columns, acc, c);
        return;
    }
#endif

    vec y[ROWS * VECTORS];
    UNROLL for (int i = 0; i < mr * nv; i++) y[i] = i_as_float(acc[i]);
    if (SHORT_SUM > 0 && !in_order && columns->is_short)
        UNROLL for (int i = 0; i < mr * nv; i++) y[i] = v_sub(y[i], v_splat(ROUNDER));
    else if (g->b_scales) UNROLL for (int i = 0; i < mr * nv; i++) y[i] = i_to_float(acc[i]);
    if (columns->only_rounds) {
        /* Not fused, so that instruction sets without that instruction round alike. */
        UNROLL for (int i = 0; i < mr * nv; i++) y[i] = v_mul(y[i], columns->scale[i % nv]);
        UNROLL for (int i = 0; i < mr * nv; i++) y[i] = v_add(y[i], columns->bias[i % nv]);
    } else {
        if (g->b_scales) {
            UNROLL for (int i = 0; i < mr * nv; i++) y[i] = v_fma(y[i], columns->scale[i % nv], columns->bias[i % nv]);
        }
        if (g->addend) {
            UNROLL for (int r = 0; r < mr; r++) {
                const float *addend = (const float *)g->addend + (r < valid ? row + r : row) * g->addend_stride;
                UNROLL for (int v = 0; v < nv; v++)
                    y[r * nv + v] = v_add(y[r * nv + v], v_load_upto(addend + v * VL, v < nv - 1 ? VL : tail));
            }
        }
        finish(&g->epilogue, y, mr * nv);
        if (!g->rounding) {
            UNROLL for (int i = 0; i < mr * nv; i++)
                v_store_upto((float *)c[i / nv] + i % nv * VL, y[i], i % nv < nv - 1 ? VL : tail);
            return;
        }
        UNROLL for (int i = 0; i < mr * nv; i++) y[i] = v_mul(y[i], columns->factor[i % nv]);
    }
    store_quantized(g, &columns->limits, y, c, mr, nv);
}

INLINE void panel_as(const struct gemm_call *g, int depthwise, const int nv, const int in_order) {
    struct columns columns;
    prepare(g, &columns, depthwise, in_order);
    const size_t a_size = depthwise ? sizeof(qint8) : sizeof(packed_value);
    const size_t c_size = g->rounding ? sizeof(qint8) : sizeof(float);
    struct cursor next = {(uintptr_t)g->a,
                          (uintptr_t)g->c,
                          g->a_stride * a_size,
                          g->c_stride * c_size,
                          (g->a_line_stride - g->line * g->a_stride) * a_size,
                          (g->c_line_stride - g->line * g->c_stride) * c_size,
                          g->line,
                          (uintptr_t)g->b,
                          0};
    if (!g->line || !(next.a_wrap | next.c_wrap)) next.left = PTRDIFF_MAX;
    if (g->ahead) {
        /* The lines to prefetch are spread evenly over the inner loops. */
        const size_t words = (size_t)g->tap_count * ((g->depth + GROUP - 1) / GROUP);
        const size_t step = g->ahead_bytes / ((g->rows + ROWS - 1) / ROWS * (words / RUN) + 1) + 1;
        next.ahead = (uintptr_t)g->ahead, next.step = step < LINE ? step : LINE;
    }
    ptrdiff_t row = 0;
    for (; g->rows - row > (nv > 1 ? ROWS / 2 : 0); row += ROWS)
        multiply_tile(g, &columns, row, &next, ROWS, nv, in_order);
    for (; nv > 1 && row < g->rows; row += FEW_ROWS) multiply_tile(g, &columns, row, &next, FEW_ROWS, nv, 0);
}

NOINLINE void panel_1(const struct gemm_call *g, int depthwise) { panel_as(g, depthwise, 1, 0); }
NOINLINE void panel_2(const struct gemm_call *g, int depthwise) { panel_as(g, depthwise, 2, 0); }
NOINLINE void panel_3(const struct gemm_call *g, int depthwise) { panel_as(g, depthwise, VECTORS < 3 ? VECTORS : 3, 0); }
NOINLINE void panel_widest(const struct gemm_call *g, int depthwise) { panel_as(g, depthwise, VECTORS, 0); }

#ifdef IN_ORDER_TILE
NOINLINE void panel_in_order(const struct gemm_call *g, int depthwise) { panel_as(g, depthwise, VECTORS, 1); }
static void (*widest)(const struct gemm_call *g, int depthwise);
__attribute__((constructor)) static void choose(void) { widest = wb_runs_in_order() ? panel_in_order : panel_widest; }
#else
#define widest panel_widest
#endif

INLINE void any_panel(const struct gemm_call *g, int depthwise) {
    if (g->columns > (VECTORS - 1) * VL) widest(g, depthwise);
    else if (VECTORS > 3 && g->columns > 2 * VL) panel_3(g, depthwise);
    else if (VECTORS > 2 && g->columns > VL) panel_2(g, depthwise);
    else panel_1(g, depthwise);
}

static void panel(const struct gemm_call *g) { any_panel(g, 0); }

static void row(const struct gemm_call *g, ptrdiff_t apart) {
    const int8_t *b[STREAMS];
    ivec products[STREAMS * VECTORS];
    UNROLL for (int s = 0; s < STREAMS; s++) b[s] = (const int8_t *)panel_at(g, stream_column(g, s, apart));
    multiply_streams(g, products, b);

    const ivec offset = i_splat(PACKED_OFFSET - g->a_zero), correction = i_splat(g->b_zeros ? row_correction(g, g->a) : 0);
    ROLLED for (int i = 0; i < STREAMS * VECTORS; i++) {
        const ptrdiff_t column = i / VECTORS * apart + i % VECTORS * VL, left = g->columns - column;
        if (left <= 0) break;
        ivec total = i_add(products[i], u_mul(i_load(g->b_sums + column), offset));
        if (g->b_zeros) total = i_add(total, u_mul(correction, v_bits(v_load_upto((const float *)g->b_zeros + column, left))));
        vec y = i_as_float(total);
        if (g->b_scales) {
            const vec scale = v_mul(v_splat(g->a_scale), v_load_upto((const float *)g->b_scales + column, left));
            y = v_fma(i_to_float(total), scale, bias_at(g, column));
        }
        store_row(g, 0, column, &y, 1);
    }
}

static ptrdiff_t packed_row_bytes(ptrdiff_t depth, ptrdiff_t block, int bits) {
    return (depth + KR - 1) / KR * KR * sizeof(packed_value);
}

static void pack_a(const struct gemm_activations *x, void *to) {
    round_all(&x->quantization, x->rows, to, packed_row_bytes(x->rows.count, 0, 8), PACKED_OFFSET, 1);
}

static void widen(void *restrict to, const void *restrict from, ptrdiff_t count) {
    for (ptrdiff_t i = 0; i < count; i++) ((packed_value *)to)[i] = ((const qint8 *)from)[i] + INT8_OFFSET - PACKED_OFFSET;
}

#define INT8_TILE                                                                        \
    .itemsize = sizeof(float), .accumulates_integers = 1, .signed_bytes = 1, .lanes = VL, \
    .mr = {ROWS, ROWS, VECTORS > 2 ? ROWS : 0, VECTORS > 3 ? ROWS : 0}
#define INT8_GEMM                                                                                            \
    INT8_TILE, .a_itemsize = sizeof(packed_value), .kr = KR, .halved = HALVED, .packed_row_bytes = packed_row_bytes, \
    .pack_a = pack_a, .widen = sizeof(packed_value) > 1 ? widen : NULL, .panel = panel, .streams = STREAMS, .row = row
