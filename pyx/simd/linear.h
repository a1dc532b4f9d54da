/* Linear quantization, by a scale and a zero point. Results are the same on every instruction set. */
#ifndef WB_LINEAR_H
#define WB_LINEAR_H

#include <stddef.h>
#include <stdint.h>

/* A float x is round(x / scale) steps from zero, with ties to even, and at least `low` and at most `high`. NaN is `low`.
 * For 8-bit values, -low is the zero point as a number from 0 to 255.
 */
struct quantization {
    float scale, low, high;
    int already_quantized; /* x is a whole number of steps, so a product with the reciprocal finds it */
};

/* `rows` rows of `count` floats, each multiplied first by its column's factor, if there are factors. */
struct scaled_rows {
    const float *x, *factors;
    ptrdiff_t x_stride, rows, count;
};

struct linear_microkernels {
    void (*quantize)(const struct quantization *q, const struct scaled_rows *x, uint8_t *y, ptrdiff_t y_stride,
                     int is_signed);
    /* To steps and back; or to the entry of `table` for each step, counted from `low`. y lies like x, or is x. */
    void (*requantize)(const struct quantization *q, const struct scaled_rows *x, float *y, const float *table);
    /* The least and the greatest of 0 and those floats that are not NaN. */
    void (*extent)(float y[2], const float *x, ptrdiff_t count);
};

#endif
