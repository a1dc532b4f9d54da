#include "vec.h"

#include "transpose.h"

INLINE void square(float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, ptrdiff_t rows, ptrdiff_t columns) {
    vec r[VL];
    UNROLL for (int i = 0; i < VL; i++) r[i] = i < rows ? v_load_upto(x + i * x_stride, columns) : v_zero();
    v_transpose(r);
    UNROLL for (int i = 0; i < VL; i++)
        if (i < columns) v_store_upto(y + i * y_stride, r[i], rows);
}

/* A few planes into pixels, as a picture enters a model. A square would be mostly empty; this loop vectorises well. */
INLINE void interleave(float *restrict y, const float *restrict x, ptrdiff_t x_stride, ptrdiff_t columns,
                       const int rows) {
    for (ptrdiff_t c = 0; c < columns; c++)
        UNROLL for (int r = 0; r < rows; r++) memcpy(y + rows * c + r, x + r * x_stride + c, sizeof *y);
}

static void block(float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, ptrdiff_t rows, ptrdiff_t columns) {
    if (rows == y_stride && rows <= 4) {
        if (rows == 1) interleave(y, x, x_stride, columns, 1);
        if (rows == 2) interleave(y, x, x_stride, columns, 2);
        if (rows == 3) interleave(y, x, x_stride, columns, 3);
        if (rows == 4) interleave(y, x, x_stride, columns, 4);
        return;
    }
    for (ptrdiff_t c = 0; c < columns; c += VL)
        for (ptrdiff_t r = 0; r < rows; r += VL) {
            if (rows - r >= VL && columns - c >= VL)
                square(y + c * y_stride + r, y_stride, x + r * x_stride + c, x_stride, VL, VL);
            else
                square(y + c * y_stride + r, y_stride, x + r * x_stride + c, x_stride, rows - r, columns - c);
        }
}

/* The compiler vectorises this loop once `planes` is a constant, with shuffles or NEON's structured stores. */
INLINE void weave(uint8_t *restrict y, const uint8_t *restrict x, ptrdiff_t x_stride, ptrdiff_t count, const int planes) {
    for (ptrdiff_t i = 0; i < count; i++)
        UNROLL for (int p = 0; p < planes; p++) y[i * planes + p] = x[p * x_stride + i];
}

static void interleave_bytes(uint8_t *y, const uint8_t *x, ptrdiff_t x_stride, ptrdiff_t count, int planes) {
    if (planes == 2) weave(y, x, x_stride, count, 2);
    if (planes == 3) weave(y, x, x_stride, count, 3);
    if (planes == 4) weave(y, x, x_stride, count, 4);
}

MICROKERNELS(transpose) = {block, interleave_bytes};
