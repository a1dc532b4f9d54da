/* Transposition of 4-byte elements, whose bits pass unchanged. */
#ifndef WB_TRANSPOSE_H
#define WB_TRANSPOSE_H

#include <stddef.h>

struct transpose_microkernels {
    /* y[c * y_stride + r] = x[r * x_stride + c] */
    void (*block)(float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, ptrdiff_t rows, ptrdiff_t columns);
};

#endif
