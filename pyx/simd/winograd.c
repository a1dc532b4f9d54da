#include "vec.h"

#include "winograd.h"

INLINE void forward(vec d[6]) {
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

/* Leaves the four results in m[0] to m[3]. */
INLINE void backward(vec m[6]) {
    vec sum = v_add(m[1], m[2]), difference = v_sub(m[1], m[2]);
    vec far_sum = v_add(m[3], m[4]), far_difference = v_sub(m[3], m[4]);
    m[0] = v_add(v_add(m[0], sum), far_sum);
    m[1] = v_fma(v_splat(2), far_difference, difference);
    m[2] = v_fma(v_splat(4), far_sum, sum);
    m[3] = v_fma(v_splat(8), far_difference, v_add(difference, m[5]));
}

/* The pixel that pixel i of the six equals. */
INLINE int original(int i, const int repeat) { return i == 0 || i == 5 ? i : i - (i - 1) % repeat; }

INLINE void input_as(float *v, ptrdiff_t plane, const float *x, ptrdiff_t row_stride, ptrdiff_t pixel_stride,
                     ptrdiff_t channels, const int repeat) {
    for (ptrdiff_t channel = 0; channel < channels; channel += VL) {
        vec half[6][6], d[6];
        UNROLL for (int column = 0; column < 6; column++) {
            const float *from = x + column * pixel_stride + channel;
            if (original(column, repeat) == column) {
                UNROLL for (int row = 0; row < 6; row++, from += row_stride) {
                    d[row] = original(row, repeat) == row ? v_load(from) : d[original(row, repeat)];
                    KEEP_IN_REGISTER(from);
                }
                forward(d);
            }
            UNROLL for (int row = 0; row < 6; row++) half[row][column] = d[row];
        }
        float *to = v + channel;
        UNROLL for (int row = 0; row < 6; row++) {
            forward(half[row]);
            UNROLL for (int column = 0; column < 6; column++, to += plane) {
                if (most_repeat(row) < repeat || most_repeat(column) < repeat) continue;
                v_store(to, half[row][column]);
                KEEP_IN_REGISTER(to);
            }
        }
    }
}

static void input(float *v, ptrdiff_t plane, const float *x, ptrdiff_t row_stride, ptrdiff_t pixel_stride,
                  ptrdiff_t channels, int repeat) {
    if (repeat == 1) input_as(v, plane, x, row_stride, pixel_stride, channels, 1);
    if (repeat == 2) input_as(v, plane, x, row_stride, pixel_stride, channels, 2);
    if (repeat == 4) input_as(v, plane, x, row_stride, pixel_stride, channels, 4);
}

static void output(float *y, ptrdiff_t row_stride, ptrdiff_t pixel_stride, ptrdiff_t rows, ptrdiff_t pixels,
                   const float *m, ptrdiff_t plane, ptrdiff_t channels, const float *bias,
                   const struct epilogue *epilogue) {
    for (ptrdiff_t channel = 0; channel < channels; channel += VL) {
        const ptrdiff_t tail = channels - channel;
        const float *from = m + channel;
        vec half[4][6], d[6];
        UNROLL for (int row = 0; row < 6; row++) {
            UNROLL for (int column = 0; column < 6; column++, from += plane) {
                d[column] = v_load(from);
                KEEP_IN_REGISTER(from);
            }
            /* Point (1, 1) goes into every output with weight 1. */
            if (row == 1 && bias) d[1] = v_add(d[1], v_load_upto(bias + channel, tail));
            backward(d);
            UNROLL for (int column = 0; column < 4; column++) half[column][row] = d[column];
        }
        UNROLL for (int column = 0; column < 4; column++) {
            if (column >= pixels) break;
            backward(half[column]);
            finish(epilogue, half[column], 4);
            UNROLL for (int row = 0; row < 4; row++)
                if (row < rows) v_store_upto(y + row * row_stride + column * pixel_stride + channel, half[column][row], tail);
        }
    }
}

TILES(winograd) = {input, output};
