#include "vec.h"

#include "winograd_phase.h"

enum { SIDE = 4, SPAN = 5 };

/* The divisors of the interpolation are applied here, because the weights are transformed more often than the input. */
INLINE void forward(vec d[SPAN]) {
    const vec half = v_splat(0.5f), sixth = v_splat(1 / 6.0f), two = v_splat(2);
    const vec odd = v_sub(d[3], d[1]), inner = v_sub(d[2], d[1]);
    d[0] = v_fma(half, odd, v_sub(d[0], d[2]));
    d[4] = v_fnma(two, odd, v_sub(d[4], d[2]));
    d[1] = v_fma(half, v_sub(d[2], d[3]), d[1]);
    d[3] = v_mul(sixth, odd);
    d[2] = v_sub(v_mul(half, inner), d[3]);
}

/* Leaves the results from m[0] on. */
INLINE void backward(vec m[SPAN]) {
    const vec sum = v_add(m[1], m[2]), difference = v_sub(m[1], m[2]);
    m[0] = v_add(v_add(m[0], m[3]), sum);
    m[1] = v_fma(v_splat(2), m[3], difference);
    m[2] = v_fma(v_splat(4), m[3], sum);
    m[3] = v_fma(v_splat(8), m[3], v_add(difference, m[4]));
}

INLINE void input_as(float *v, ptrdiff_t plane, const float *x, const ptrdiff_t stride[2], ptrdiff_t channels,
                     const int lines) {
    const ptrdiff_t across = stride[0], down = stride[1];
    for (const float *end = x + channels; x < end; x += VL, v += VL) {
        vec half[SPAN][SPAN], d[SPAN];
        UNROLL for (int pixel = 0; pixel < SPAN; pixel++) {
            UNROLL for (int line = 0; line < lines; line++) d[line] = v_load(x + pixel * across + line * down);
            if (lines > 1) forward(d);
            UNROLL for (int line = 0; line < lines; line++) half[line][pixel] = d[line];
        }
        float *to = v;
        UNROLL for (int line = 0; line < lines; line++) {
            forward(half[line]);
            UNROLL for (int pixel = 0; pixel < SPAN; pixel++, to += plane) {
                v_store(to, half[line][pixel]);
                KEEP_IN_REGISTER(to);
            }
        }
    }
}

INLINE void output_as(float *y, const ptrdiff_t stride[2], const ptrdiff_t outputs[2], const float *m, ptrdiff_t plane,
                      ptrdiff_t channels, const float *bias, const struct epilogue *epilogue, const int lines) {
    for (ptrdiff_t channel = 0; channel < channels; channel += VL) {
        const ptrdiff_t tail = channels - channel;
        vec half[SIDE][SPAN], d[SPAN];
        UNROLL for (int pixel = 0; pixel < SPAN; pixel++) {
            UNROLL for (int line = 0; line < lines; line++) d[line] = v_load(m + (line * SPAN + pixel) * plane + channel);
            if (lines > 1) backward(d);
            UNROLL for (int line = 0; line < (lines > 1 ? SIDE : 1); line++) half[line][pixel] = d[line];
        }
        const vec shift = bias ? v_load_upto(bias + channel, tail) : v_zero();
        ROLLED for (int line = 0; line < (lines > 1 ? outputs[1] : 1); line++) {
            UNROLL for (int pixel = 0; pixel < SPAN; pixel++) d[pixel] = half[line][pixel];
            d[1] = v_add(d[1], shift); /* The point 1 goes into every output with weight 1. */
            backward(d);
            finish(epilogue, d, SIDE);
            UNROLL for (int pixel = 0; pixel < SIDE; pixel++)
                if (pixel < outputs[0]) v_store_upto(y + line * stride[1] + pixel * stride[0] + channel, d[pixel], tail);
        }
    }
}

INLINE void weights_as(float *u, ptrdiff_t plane, const float *taps, ptrdiff_t apart, ptrdiff_t count, int line,
                       const int lines) {
    /* A line's point is a factor for the taps that meet the second line of a window. At infinity they stand alone. */
    static const float points[SPAN] = {0, 1, -1, 2, 0};
    const vec point = v_splat(points[line]);
    const ptrdiff_t first = lines > 1 && line < SPAN - 1 ? 2 * apart : 0;
    for (const float *end = taps + count; taps < end; taps += VL, u += VL) {
        vec a = v_load(taps + first + apart), b = v_load(taps + first);
        if (lines > 1) a = v_fma(point, v_load(taps + apart), a), b = v_fma(point, v_load(taps), b);
        v_store(u, a), v_store(u + plane, v_add(a, b)), v_store(u + 2 * plane, v_sub(a, b));
        v_store(u + 3 * plane, v_fma(v_splat(2), b, a)), v_store(u + 4 * plane, b);
    }
}

#define TRANSFORM(name, lines)                                                                                        \
    static void name##_input(float *v, ptrdiff_t plane, const float *x, const ptrdiff_t stride[2], ptrdiff_t channels) { \
        input_as(v, plane, x, stride, channels, lines);                                                               \
    }                                                                                                                 \
    static void name##_output(float *y, const ptrdiff_t stride[2], const ptrdiff_t outputs[2], const float *m,        \
                              ptrdiff_t plane, ptrdiff_t channels, const float *bias, const struct epilogue *epilogue) { \
        output_as(y, stride, outputs, m, plane, channels, bias, epilogue, lines);                                     \
    }                                                                                                                 \
    static void name##_weights(float *u, ptrdiff_t plane, const float *taps, ptrdiff_t apart, ptrdiff_t count, int line) { \
        weights_as(u, plane, taps, apart, count, line, lines);                                                        \
    }                                                                                                                 \
    static int name##_is_level(const float *x, const struct winograd_inputs *in) { return is_level_as(x, in, SPAN, lines); }
#define ENTRY(name) {name##_input, name##_output, name##_weights, {name##_is_level, is_trained}}

TRANSFORM(signal, 1)
TRANSFORM(picture, SPAN)
MICROKERNELS(winograd_phase) = {ENTRY(signal), ENTRY(picture)};
