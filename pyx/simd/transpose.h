/* Transposition of elements, whose bits pass unchanged. */
#ifndef WB_TRANSPOSE_H
#define WB_TRANSPOSE_H

#include <stddef.h>
#include <stdint.h>

struct transpose_microkernels {
    /* y[c * y_stride + r] = x[r * x_stride + c] */
    void (*block)(float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, ptrdiff_t rows, ptrdiff_t columns);
    /* y[i * planes + p] = x[p * x_stride + i], for 2 to 4 planes of bytes. */
    void (*interleave_bytes)(uint8_t *y, const uint8_t *x, ptrdiff_t x_stride, ptrdiff_t count, int planes);
};

#endif
