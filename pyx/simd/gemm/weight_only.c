/* The "weight_only" GEMM: float32 times weights that stay as small as the file has them.
 *
 * A panel holds float16, or unsigned values of 2, 4 or 8 bits with a scale for each block. Those are bit-packed: a
 * 32-bit word holds the next 32 / bits rows of one column, the first in its low bits. One row of A takes them straight
 * from registers. For more rows the driver unpacks a slab at a time, and calls the "float32" microkernel.
 */
#include "float_row.h"

enum { NV = ROW_VECTORS, NR = NV * VL };

/* Takes the next row out of some words, and `stores` it as `row` of `to`, or adds it times a[row] to `part`. */
INLINE void next_row(ivec *words, const vec *zero, const vec *scale, size_t row, float *to, const float *a, vec *part,
                     const int stores, const int bits) {
    /* Each operation runs over all the vectors, so that an in-order core need not wait. */
    vec x[NV], factor = stores ? v_zero() : v_splat(a[row]);
    HOLD(factor);
    UNROLL for (int stage = 0; stage < 3; stage++)
        UNROLL for (int v = 0; v < NV; v++) {
            if (stage == 0) x[v] = i_as_float(i_and(words[v], i_splat((1 << bits) - 1)));
            if (stage == 1) x[v] = u_to_float(v_bits(x[v]));
            if (stage == 2) x[v] = v_sub(x[v], zero[v]);
            HOLD(x[v]);
        }
    UNROLL for (int v = 0; v < NV; v++) {
        words[v] = u_shift_right(words[v], bits);
        HOLD(words[v]);
    }
    UNROLL for (int v = 0; v < NV; v++) {
        if (stores) v_store(to + row * NR + v * VL, v_mul(x[v], scale[v]));
        else part[v] = v_accumulate(x[v], factor, part[v]);
    }
}

/* Rows `first` to `stop` of the panel at `column` are stored from `to` on, or multiplied by A and added to `acc`. */
INLINE void sweep(const struct gemm_call *g, ptrdiff_t column, size_t first, size_t stop, float *to, vec *acc,
                  const int stores, const int bits) {
    const size_t per_word = 32 / bits, block = g->block;
    const uint8_t *const panel = panel_at(g, column);
    const float *const a = g->a, *const scales = g->b_scales;
    for (size_t k = first, index = first / block; k < stop; index++) {
        const size_t end = (index + 1) * block < stop ? (index + 1) * block : stop, at = column * g->blocks + index * NR;
        vec zero[NV], scale[NV], part[NV];
        fetch_near(scales + at, WEIGHTS_AHEAD, 4 * NR);
        UNROLL for (int v = 0; v < NV; v++) {
            zero[v] = zeros_at(g, at + v * VL, bits);
            scale[v] = v_load(scales + at + v * VL), part[v] = v_zero();
        }
        while (k < end) {
            const uint8_t *from = panel + k / per_word * 4 * NR;
            ivec words[NV];
            fetch_near(from, WEIGHTS_AHEAD, 4 * NR);
            UNROLL for (int v = 0; v < NV; v++) words[v] = v_bits(v_load((const float *)from + v * VL));
            if (k % per_word == 0 && k + per_word <= end) {
                UNROLL for (size_t i = 0; i < per_word; i++, k++)
                    next_row(words, zero, scale, k - first, to, a, part, stores, bits);
                continue;
            }
            UNROLL for (int v = 0; v < NV; v++) words[v] = u_shift_right(words[v], k % per_word * bits);
            do next_row(words, zero, scale, k - first, to, a, part, stores, bits);
            while (++k < end && k % per_word);
        }
        if (!stores) UNROLL for (int v = 0; v < NV; v++) acc[v] = v_fma(part[v], scale[v], acc[v]);
    }
}

INLINE void sweep_any_bits(const struct gemm_call *g, ptrdiff_t column, size_t first, size_t stop, float *to, vec *acc,
                           const int stores) {
    if (g->b_bits == 2) sweep(g, column, first, stop, to, acc, stores, 2);
    else if (g->b_bits == 4) sweep(g, column, first, stop, to, acc, stores, 4);
    else sweep(g, column, first, stop, to, acc, stores, 8);
}

static void unpack_b(const struct gemm_call *g, ptrdiff_t first, ptrdiff_t count, float *to) {
    if (g->b_bits != 16) return sweep_any_bits(g, 0, first, first + count, to, NULL, 1);
    const uint16_t *halves = (const uint16_t *)g->b + first * NR;
    for (; count; count--, halves += NR, to += NR)
        UNROLL for (int v = 0; v < NV; v++) v_store(to + v * VL, v_load_halves(halves + v * VL));
}

static void row(const struct gemm_call *g, ptrdiff_t apart) {
    if (g->b_bits == 16) return row_of_floats(g, apart, 16);
    /* Quantized weights take longer to unpack than to read, so their panels go one after another. */
    ROLLED for (int s = 0; s < ROW_STREAMS; s++) {
        if (s * apart >= g->columns) break;
        vec acc[NV];
        UNROLL for (int v = 0; v < NV; v++) acc[v] = bias_at(g, s * apart + v * VL);
        sweep_any_bits(g, s * apart, 0, g->depth, NULL, acc, 0);
        store_row(g, 0, s * apart, acc, NV);
    }
}

static void unpack_column(const struct gemm_call *g, int flip, float *to) {
    const ptrdiff_t width = g->b_stride, depth = g->depth;
    const int bits = g->b_bits;
    ptrdiff_t k = 0;
    if (bits == 16) {
        const uint16_t *halves = g->b;
        for (; width == 1 && k <= depth - VL; k += VL) v_store(to + k, v_load_halves(halves + k));
        ROLLED for (; k < depth; k++) to[k] = wb_from_half(halves[k * width]);
        return;
    }
    const uint8_t *const bytes = g->b;
    for (ptrdiff_t at = 0; k < depth; at += width) {
        const ptrdiff_t end = depth - k < g->block ? depth : k + g->block;
        const float scale = g->b_half_scales ? wb_from_half(((const uint16_t *)g->b_scales)[at]) : ((const float *)g->b_scales)[at];
        float zero = 1 << (bits - 1);
        if (g->b_zeros) zero = g->b_zero_bytes == 1 ? ((const uint8_t *)g->b_zeros)[at] : ((const float *)g->b_zeros)[at];
        ROLLED for (; k < end; k++) {
            const size_t bit = (size_t)k * bits;
            const int byte = bytes[bit / 32 * 4 * width + bit / 8 % 4] ^ flip;
            to[k] = ((byte >> bit % 8 & ((1 << bits) - 1)) - zero) * scale;
        }
    }
}

GEMM(weight_only) = {
    .a_itemsize = sizeof(float), .itemsize = sizeof(float),
    .lanes = VL, .kr = 4, .mr = {[NV - 1] = 1},
    .unpack_b = unpack_b, .unpack_column = unpack_column,
    .streams = ROW_STREAMS, .row = row,
};
