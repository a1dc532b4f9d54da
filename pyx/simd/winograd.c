#include "vec.h"

#include "winograd.h"

INLINE void forward(vec d[6], const int side) {
    if (side == 2) {
        const vec sum = v_add(d[1], d[2]);
        d[0] = v_sub(d[0], d[2]), d[3] = v_sub(d[3], d[1]), d[2] = v_sub(d[2], d[1]), d[1] = sum;
        return;
    }
    const vec two = v_splat(2), four = v_splat(4), five = v_splat(5);
    vec even = v_fnma(four, d[2], d[4]), odd = v_fnma(four, d[1], d[3]);
    vec far_even = v_sub(d[4], d[2]), far_odd = v_sub(d[3], d[1]);
    d[0] = v_fma(four, d[0], v_fnma(five, d[2], d[4]));
    d[5] = v_fma(four, d[1], v_fnma(five, d[3], d[5]));
    d[1] = v_add(even, odd);
    d[2] = v_sub(even, odd);
    d[3] = v_fma(two, far_odd, far_even);
    d[4] = v_fnma(two, far_odd, far_even);
}

/* Leaves the results from m[0] on. */
INLINE void backward(vec m[6], const int side) {
    vec sum = v_add(m[1], m[2]), difference = v_sub(m[1], m[2]);
    if (side == 2) {
        m[0] = v_add(m[0], sum), m[1] = v_add(difference, m[3]);
        return;
    }
    vec far_sum = v_add(m[3], m[4]), far_difference = v_sub(m[3], m[4]);
    m[0] = v_add(v_add(m[0], sum), far_sum);
    m[1] = v_fma(v_splat(2), far_difference, difference);
    m[2] = v_fma(v_splat(4), far_sum, sum);
    m[3] = v_fma(v_splat(8), far_difference, v_add(difference, m[5]));
}

/* From three taps to the points. */
INLINE void spread(vec g[6], const int side) {
    const vec a = g[0], b = g[1], c = g[2], part = v_splat(side == 2 ? 0.5f : -1 / 6.0f);
    const vec near = v_mul(v_add(a, c), part);
    g[1] = v_fma(b, part, near), g[2] = v_fnma(b, part, near), g[side + 1] = c;
    if (side == 2) return;
    const vec far = v_fnma(c, part, v_mul(a, v_splat(1 / 24.0f))), twelfth = v_splat(1 / 12.0f);
    g[0] = v_mul(a, v_splat(0.25f)), g[3] = v_fma(b, twelfth, far), g[4] = v_fnma(b, twelfth, far);
}

/* The pixel that pixel i of a tile's input equals. */
INLINE int original(int i, const int repeat, const int side) { return i == 0 || i > side ? i : i - (i - 1) % repeat; }

INLINE void input_as(real *v, ptrdiff_t plane, const real *x, ptrdiff_t row_stride, ptrdiff_t pixel_stride,
                     ptrdiff_t channels, const int repeat, const int side) {
    for (ptrdiff_t channel = 0; channel < channels; channel += VL) {
        vec half[6][6], d[6];
        UNROLL for (int column = 0; column < side + 2; column++) {
            const real *from = x + column * pixel_stride + channel;
            if (original(column, repeat, side) == column) {
                UNROLL for (int row = 0; row < side + 2; row++, from += row_stride) {
                    d[row] = original(row, repeat, side) == row ? v_load(from) : d[original(row, repeat, side)];
                    KEEP_IN_REGISTER(from);
                }
                forward(d, side);
            }
            UNROLL for (int row = 0; row < side + 2; row++) half[row][column] = d[row];
        }
        real *to = v + channel;
        UNROLL for (int row = 0; row < side + 2; row++) {
            forward(half[row], side);
            UNROLL for (int column = 0; column < side + 2; column++, to += plane) {
                if (most_repeat(row, side) < repeat || most_repeat(column, side) < repeat) continue;
                v_store(to, half[row][column]);
                KEEP_IN_REGISTER(to);
            }
        }
    }
}

INLINE void output_as(real *y, ptrdiff_t row_stride, ptrdiff_t pixel_stride, ptrdiff_t rows, ptrdiff_t pixels,
                      const real *m, ptrdiff_t plane, ptrdiff_t channels, const real *bias,
                      const struct epilogue *epilogue, const int side) {
    for (ptrdiff_t channel = 0; channel < channels; channel += VL) {
        const ptrdiff_t tail = channels - channel;
        const real *from = m + channel;
        vec half[4][6], d[6];
        UNROLL for (int row = 0; row < side + 2; row++) {
            UNROLL for (int column = 0; column < side + 2; column++, from += plane) {
                d[column] = v_load(from);
                KEEP_IN_REGISTER(from);
            }
            /* Point (1, 1) goes into every output with weight 1. */
            if (row == 1 && bias) d[1] = v_add(d[1], v_load_upto(bias + channel, tail));
            backward(d, side);
            UNROLL for (int column = 0; column < side; column++) half[column][row] = d[column];
        }
        UNROLL for (int column = 0; column < side; column++) {
            if (column >= pixels) break;
            backward(half[column], side);
            finish(epilogue, half[column], side);
            UNROLL for (int row = 0; row < side; row++)
                if (row < rows) v_store_upto(y + row * row_stride + column * pixel_stride + channel, half[column][row], tail);
        }
    }
}

INLINE void weights_as(real *u, ptrdiff_t plane, const real *taps, ptrdiff_t count, const int row, const int side) {
    for (const real *end = taps + count; taps < end; taps += VL, u += VL) {
        vec across[6], down[6];
        UNROLL for (int column = 0; column < 3; column++) {
            UNROLL for (int i = 0; i < 3; i++) down[i] = v_load(taps + (3 * i + column) * count);
            spread(down, side);
            across[column] = down[row];
        }
        spread(across, side);
        UNROLL for (int column = 0; column < side + 2; column++) v_store(u + column * plane, across[column]);
    }
}

#define TRANSFORM(side)                                                                                               \
    static void input_##side(real *v, ptrdiff_t plane, const real *x, ptrdiff_t row_stride, ptrdiff_t pixel_stride,   \
                             ptrdiff_t channels, int repeat) {                                                        \
        if (repeat == 1)                                                                                              \
            input_as(v, plane, x, row_stride, pixel_stride, channels, 1, side);                                       \
        else if (repeat == 2 || side == 2)                                                                            \
            input_as(v, plane, x, row_stride, pixel_stride, channels, 2, side);                                       \
        else                                                                                                          \
            input_as(v, plane, x, row_stride, pixel_stride, channels, 4, side);                                       \
    }                                                                                                                 \
    static void output_##side(real *y, ptrdiff_t row_stride, ptrdiff_t pixel_stride, ptrdiff_t rows,                  \
                              ptrdiff_t pixels, const real *m, ptrdiff_t plane, ptrdiff_t channels, const real *bias, \
                              const struct epilogue *epilogue) {                                                      \
        output_as(y, row_stride, pixel_stride, rows, pixels, m, plane, channels, bias, epilogue, side);               \
    }                                                                                                                 \
    static void weights_##side(real *u, ptrdiff_t plane, const real *taps, ptrdiff_t count, int row) {                \
        UNROLL for (int i = 0; i < side + 2; i++)                                                                     \
            if (i == row) weights_as(u, plane, taps, count, i, side);                                                 \
    }                                                                                                                 \
    static int is_level_##side(const real *x, const struct winograd_inputs *inputs) {                                 \
        return is_level_as(x, inputs, side + 2, side + 2);                                                            \
    }
#define ENTRY(side) {input_##side, output_##side, weights_##side, {is_level_##side, is_trained}}

TRANSFORM(2)
#ifdef WB_FLOAT16
MICROKERNELS(winograd) = {ENTRY(2)};
#else
TRANSFORM(4)
MICROKERNELS(winograd) = {ENTRY(2), ENTRY(4)};
#endif
