/* Microkernels that treat each channel of a channels-last image of codes by itself. Strides count elements. */
#ifndef WB_CODE_PIXELS_H
#define WB_CODE_PIXELS_H

#include <stddef.h>

#include "rounding.h"

struct code_rows {
    const code *x;
    void *y;
    ptrdiff_t x_stride, y_stride, pixels, channels;
};

/* With a = y - y_zero and b = x - x_zero, y becomes the code of a * y_factor + b * x_factor, or of a * b * y_factor.
 * The factors hold the rounding's reciprocal already. */
struct code_arithmetic {
    int multiplies, y_zero, x_zero;
    float y_factor, x_factor;
    struct rounding rounding;
};

struct code_pixels_microkernels {
    /* y = table[x], where a code's byte is its index. x may be y. */
    void (*look_up)(const struct code_rows *rows, const uint8_t table[256]);
    void (*combine)(const struct code_rows *rows, const struct code_arithmetic *arithmetic);
    /* y is the greatest of the pixels at x + taps[...]. It reads x in whole vectors. */
    void (*largest)(const struct code_rows *rows, const ptrdiff_t *taps, ptrdiff_t tap_count);
    /* Floats y = (x - zero) * scale. Here x may be held in either signedness, and `zero` counts from its least value. */
    void (*dequantize)(const struct code_rows *rows, int zero, float scale, int is_signed);
    /* The sum of those floats, as one pixel y. */
    void (*total)(const struct code_rows *rows, int zero, float scale);
};

#endif
