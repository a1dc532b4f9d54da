/* Where Winograd's method must give way to the direct sum.
 *
 * Its transforms mix all the inputs of a tile, so each output's rounding error follows the largest of those, and not
 * only the ones in its own window. An outlier, an infinity or a NaN would spread to its neighbours, and a window of
 * zeros would give noise where it should give the bias exactly.
 */
#ifndef WB_WINOGRAD_GUARD_H
#define WB_WINOGRAD_GUARD_H

#include <stddef.h>

#include "real.h"

/* The inputs of one tile, along its two axes. Output i reads the `window` pixels from i on. Strides count elements. */
struct winograd_inputs {
    ptrdiff_t stride[2], extent[2], window[2], outputs[2], channels;
};

struct winograd_guard {
    /* Whether all inputs are finite, and each output's window holds a value within MOST_RANGE of their largest. */
    int (*is_level)(const real *x, const struct winograd_inputs *inputs);
    /* Whether weights look trained. Filters that are made by hand, such as counts, blurs and Sobel's, have one sign or
     * are whole multiples of 1/256, and their users rely on exact results. Trained ones are known after a few values. */
    int (*is_trained)(const real *weights, ptrdiff_t count);
};

#ifdef WB_VEC_H
#include <math.h>

#ifdef WB_FLOAT16
#define MOST_RANGE 16
#define MOST_INPUT 4e3f /* above this, the transforms might overflow */
#else
#include "bytes.h"
#define MOST_RANGE 128
#define MOST_INPUT 1e30f
#endif

/* The larger of two magnitudes. A NaN in either is the result. */
INLINE vec larger(vec a, vec b) {
#ifdef WB_FLOAT16
    return v_max(a, b);
#else
    return i_as_float(u_signed_max(v_bits(a), v_bits(b)));
#endif
}

/* For one vector of channels, the largest magnitudes in a rectangle. The lanes from `count` on are padding: they give 0. */
INLINE vec largest_in(const real *x, const ptrdiff_t stride[2], ptrdiff_t rows, ptrdiff_t pixels, ptrdiff_t count) {
    static const real lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec most = v_zero();
    for (ptrdiff_t pixel = 0; pixel < pixels; pixel++) {
        const real *from = x + pixel * stride[1];
        vec column = v_abs(v_load(from));
        for (ptrdiff_t row = 1; row < rows; row++) {
            from += stride[0];
            KEEP_IN_REGISTER(from);
            column = larger(column, v_abs(v_load(from)));
        }
        most = larger(most, column);
    }
    return count >= VL ? most : v_if_less(v_load(lanes), v_splat(count), most, v_zero());
}

NOINLINE int every_window_reaches(const real *x, const struct winograd_inputs *in, float least) {
    for (ptrdiff_t row = 0; row < in->outputs[0]; row++) {
        for (ptrdiff_t pixel = 0; pixel < in->outputs[1]; pixel++) {
            const real *window = x + row * in->stride[0] + pixel * in->stride[1];
            for (ptrdiff_t channel = 0;; channel += VL) {
                if (channel >= in->channels) return 0;
                vec most = largest_in(window + channel, in->stride, in->window[0], in->window[1], in->channels - channel);
                if (v_largest(most) >= least) break;
            }
        }
    }
    return 1;
}

/* `rows` and `pixels` are the extent, which unrolls the loops where it is constant. */
INLINE int is_level_as(const real *x, const struct winograd_inputs *in, ptrdiff_t rows, ptrdiff_t pixels) {
    /* Along an axis, every window holds the last pixel of the first window or the first pixel of the last one. So it is
     * enough that those four pixels are large. Nearly always they are, and mostly even in one and the same lane. */
    const ptrdiff_t down[2] = {(in->window[0] - 1) * in->stride[0], (in->outputs[0] - 1) * in->stride[0]};
    const ptrdiff_t step = pixels > 1 ? in->stride[1] : 0;
    const ptrdiff_t across[2] = {(in->window[1] - 1) * step, (in->outputs[1] - 1) * step};
    vec all = v_zero(), shared[4] = {all, all, all, all};
    for (ptrdiff_t channel = 0; channel < in->channels; channel += VL) {
        const ptrdiff_t count = in->channels - channel;
        all = larger(all, largest_in(x + channel, in->stride, rows, pixels, count));
        UNROLL for (int i = 0; i < 4; i++)
            shared[i] = larger(shared[i], largest_in(x + channel + down[i / 2] + across[i % 2], in->stride, 1, 1, count));
    }
    const float largest = v_largest(v_if_less(all, v_splat(MOST_INPUT), all, v_splat(INFINITY)));
    if (largest == INFINITY) return 0;
    const float least = largest / MOST_RANGE;
    if (v_largest(v_min(v_min(shared[0], shared[1]), v_min(shared[2], shared[3]))) >= least) return 1;
    int all_large = 1;
    UNROLL for (int i = 0; i < 4; i++) all_large &= v_largest(shared[i]) >= least;
    return all_large || every_window_reaches(x, in, least);
}

static int is_trained(const real *weights, ptrdiff_t count) {
    int positive = 0, negative = 0, fraction = 0;
    for (ptrdiff_t i = 0; i < count && !(positive && negative && fraction); i++) {
        const float steps = 256 * (float)weights[i];
        positive |= steps > 0, negative |= steps < 0, fraction |= steps != rintf(steps);
    }
    return positive && negative && fraction;
}
#endif

#endif
