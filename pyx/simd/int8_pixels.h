/* Microkernels that treat each channel of a channels-last int8 image by itself. Strides count elements. */
#ifndef WB_INT8_PIXELS_H
#define WB_INT8_PIXELS_H

#include <stddef.h>

#include "rounding.h"

struct int8_rows {
    const void *x; /* of qint8 */
    void *y;
    ptrdiff_t x_stride, y_stride, pixels, channels;
};

/* With a = y - y_zero and b = x - x_zero, y becomes the quantized a * y_factor + b * x_factor, or of a * b * y_factor.
 * The factors hold the rounding's reciprocal already. */
struct int8_operation {
    int multiplies, y_zero, x_zero;
    float y_factor, x_factor;
    struct rounding rounding;
};

struct int8_pixels_microkernels {
    /* y = table[x], where each byte is its own index. x may be y. */
    void (*look_up)(const struct int8_rows *rows, const uint8_t table[256]);
    void (*combine)(const struct int8_rows *rows, const struct int8_operation *arithmetic);
    /* y is the greatest of the pixels at x + taps[...]. It reads x in whole vectors. */
    void (*largest)(const struct int8_rows *rows, const ptrdiff_t *taps, ptrdiff_t tap_count);
    /* Floats y = (x - zero) * scale. Here x may be held in either signedness, and `zero` counts from its least value. */
    void (*dequantize)(const struct int8_rows *rows, int zero, float scale, int is_signed);
    /* The sum of those floats, as one pixel y. */
    void (*total)(const struct int8_rows *rows, int zero, float scale);
};

#endif
