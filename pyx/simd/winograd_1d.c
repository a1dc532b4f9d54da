#include "vec.h"

#include "winograd_1d.h"

INLINE vec plus(vec sum, float factor, vec x) { return v_fma(v_splat(factor), x, sum); }

static void input(float *v, ptrdiff_t plane, const float *x, ptrdiff_t stride, ptrdiff_t channels) {
    for (ptrdiff_t channel = 0; channel < channels; channel += VL, v += VL) {
        vec d[8];
        UNROLL for (int i = 0; i < 8; i++) d[i] = v_load(x + i * stride + channel);
        v_store(v, plus(v_sub(d[0], d[6]), 5.25f, v_sub(d[4], d[2])));
        v_store(v + 7 * plane, plus(v_sub(d[7], d[1]), 5.25f, v_sub(d[3], d[5])));
        vec even = plus(v_add(d[2], d[6]), -4.25f, d[4]), odd = plus(v_add(d[1], d[5]), -4.25f, d[3]);
        v_store(v + plane, v_add(even, odd));
        v_store(v + 2 * plane, v_sub(even, odd));
        even = plus(plus(d[6], 0.25f, d[2]), -1.25f, d[4]), odd = plus(plus(d[5], 0.25f, d[1]), -1.25f, d[3]);
        v_store(v + 3 * plane, plus(even, 2, odd));
        v_store(v + 4 * plane, v_fnma(v_splat(2), odd, even));
        even = plus(plus(d[6], 4, d[2]), -5, d[4]), odd = plus(plus(d[5], 4, d[1]), -5, d[3]);
        v_store(v + 5 * plane, plus(even, 0.5f, odd));
        v_store(v + 6 * plane, v_fnma(v_splat(0.5f), odd, even));
    }
}

static void output(float *y, ptrdiff_t stride, ptrdiff_t pixels, const float *m, ptrdiff_t plane, int first, int last,
                   ptrdiff_t channels, const float *bias, const struct epilogue *epilogue) {
    for (ptrdiff_t channel = 0; channel < channels; channel += VL, m += VL) {
        const ptrdiff_t tail = channels - channel;
        vec sums[3], differences[3], out[4];
        UNROLL for (int pair = 0; pair < 3; pair++) {
            vec a = v_load(m + (2 * pair + 1) * plane), b = v_load(m + (2 * pair + 2) * plane);
            /* The point 1 goes into every output with weight 1. */
            if (pair == 0 && bias) a = v_add(a, v_load_upto(bias + channel, tail));
            sums[pair] = v_add(a, b), differences[pair] = v_sub(a, b);
        }
        out[0] = v_add(v_add(sums[0], sums[1]), sums[2]);
        out[1] = plus(plus(differences[0], 2, differences[1]), 0.5f, differences[2]);
        out[2] = plus(plus(sums[0], 4, sums[1]), 0.25f, sums[2]);
        out[3] = plus(plus(differences[0], 8, differences[1]), 0.125f, differences[2]);
        if (first) out[0] = v_add(out[0], v_load(m));
        if (last) out[3] = v_add(out[3], v_load(m + 7 * plane));
        finish(epilogue, out, 4);
        UNROLL for (int i = 0; i < 4; i++)
            if (i < pixels) v_store_upto(y + i * stride + channel, out[i], tail);
    }
}

static int is_level(const float *x, const struct winograd_inputs *in) { return is_level_as(x, in, in->extent[0], 1); }

MICROKERNELS(winograd_1d) = {input, output, {is_level, is_trained}};
