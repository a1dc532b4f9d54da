/* Packed weights as floats. packed.h says how they lie. */
#include "codes.h"

#include "packed.h"

enum { NV = EXPAND_VECTORS, WIDTH = NV * VL, STREAMS = MOST_STREAMS };

/* Takes the next row out of some words of codes, and `stores` it as `row` of `to`, or adds it times a[row] to `part`. */
INLINE void next_row(ivec *words, const vec *zero, const vec *scale, size_t row, float *to, const float *a, vec *part,
                     const int stores, const int bits) {
    UNROLL for (int v = 0; v < NV; v++) {
        const vec centred = v_sub(u_to_float(i_and(words[v], i_splat((1 << bits) - 1))), zero[v]);
        words[v] = u_shift_right(words[v], bits);
        if (stores) v_store(to + row * WIDTH + v * VL, v_mul(centred, scale[v]));
        else part[v] = v_accumulate(centred, v_splat(a[row]), part[v]);
    }
}

/* Rows `first` to `stop` of the codes: stored from `to` on, or multiplied by `a` and added to `sum`. */
INLINE void sweep(const struct packed_panel *b, size_t first, size_t stop, float *to, const float *a, vec *sum,
                  const int stores, const int bits) {
    const size_t per_word = 32 / bits;
    const uint8_t *const codes = b->codes;
    for (size_t k = first, block = first / b->block; k < stop; block++) {
        const size_t end = (block + 1) * b->block < stop ? (block + 1) * b->block : stop;
        vec zero[NV], scale[NV], part[NV];
        fetch_near(b->scales + block * WIDTH, WEIGHTS_AHEAD, 4 * WIDTH);
        UNROLL for (int v = 0; v < NV; v++) {
            zero[v] = zeros_at(b, block * WIDTH + v * VL, bits);
            scale[v] = v_load(b->scales + block * WIDTH + v * VL), part[v] = v_zero();
        }
        while (k < end) {
            const uint8_t *from = codes + k / per_word * 4 * WIDTH;
            ivec words[NV];
            fetch_near(from, WEIGHTS_AHEAD, 4 * WIDTH);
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
        if (!stores) UNROLL for (int v = 0; v < NV; v++) sum[v] = v_fma(part[v], scale[v], sum[v]);
    }
}

INLINE void sweep_codes(const struct packed_panel *b, size_t first, size_t stop, float *to, const float *a, vec *sum,
                        const int stores) {
    if (b->bits == 2) sweep(b, first, stop, to, a, sum, stores, 2);
    else if (b->bits == 4) sweep(b, first, stop, to, a, sum, stores, 4);
    else sweep(b, first, stop, to, a, sum, stores, 8);
}

static void rows(const struct packed_panel *b, ptrdiff_t first, ptrdiff_t count, float *to) {
    if (b->bits != 16) return sweep_codes(b, first, first + count, to, NULL, NULL, 1);
    const uint16_t *halves = (const uint16_t *)b->codes + first * WIDTH;
    for (; count; count--, halves += WIDTH, to += WIDTH)
        UNROLL for (int v = 0; v < NV; v++) v_store(to + v * VL, v_load_halves(halves + v * VL));
}

/* Adds a row's products with all the streams of floats or halves. */
INLINE void sweep_floats(const struct gemm_call *g, const struct packed_panel *b, vec *sums, const int bits) {
    vec sum[STREAMS * NV];
    const uint8_t *from[STREAMS];
    UNROLL for (int i = 0; i < STREAMS * NV; i++) sum[i] = sums[i], from[i / NV] = b[i / NV].codes;
    for (const float *a = g->a, *const end = a + g->depth; a < end; a++)
        UNROLL for (int s = 0; s < STREAMS; s++) {
            fetch_near(from[s], WEIGHTS_AHEAD, bits / 8 * WIDTH);
            UNROLL for (int v = 0; v < NV; v++, from[s] += bits / 8 * VL) {
                const vec w = bits == 16 ? v_load_halves((const uint16_t *)from[s]) : v_load((const float *)from[s]);
                sum[s * NV + v] = v_accumulate(w, v_splat(*a), sum[s * NV + v]);
            }
        }
    UNROLL for (int i = 0; i < STREAMS * NV; i++) sums[i] = sum[i];
}

static void row_product(const struct gemm_call *g, const struct packed_panel *b, ptrdiff_t apart) {
    vec sums[STREAMS * NV];
    ROLLED for (int i = 0; i < STREAMS * NV; i++) sums[i] = bias_at(g, i / NV * apart + i % NV * VL);
    if (b->bits == 32) sweep_floats(g, b, sums, 32);
    if (b->bits == 16) sweep_floats(g, b, sums, 16);
    ROLLED for (int s = 0; s < STREAMS; s++) {
        if (s * apart >= g->columns) break;
        vec sum[NV];
        UNROLL for (int v = 0; v < NV; v++) sum[v] = sums[s * NV + v];
        /* Codes take longer to expand than to read. */
        if (b->bits <= 8) sweep_codes(b + s, 0, g->depth, NULL, g->a, sum, 0);
        store_row(g, 0, s * apart, sum, NV);
    }
}

static void column(const struct packed_panel *b, ptrdiff_t depth, int flip, float *to) {
    const ptrdiff_t width = b->width;
    const int bits = b->bits;
    ptrdiff_t k = 0;
    if (bits == 16) {
        const uint16_t *halves = (const uint16_t *)b->codes;
        for (; width == 1 && k <= depth - VL; k += VL) v_store(to + k, v_load_halves(halves + k));
        ROLLED for (; k < depth; k++) to[k] = wb_from_half(halves[k * width]);
        return;
    }
    for (ptrdiff_t at = 0; k < depth; at += width) {
        const ptrdiff_t end = depth - k < b->block ? depth : k + b->block;
        const float scale = b->scales[at];
        const float zero = !b->zeros ? 1 << (bits - 1) : b->zero_bytes == 1 ? b->zeros[at] : ((const float *)b->zeros)[at];
        ROLLED for (; k < end; k++) {
            const size_t bit = (size_t)k * bits;
            const int byte = b->codes[bit / 32 * 4 * width + bit / 8 % 4] ^ flip;
            to[k] = ((byte >> bit % 8 & ((1 << bits) - 1)) - zero) * scale;
        }
    }
}

MICROKERNELS(expand) = {rows, column, {STREAMS, row_product}};
