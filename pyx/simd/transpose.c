#include "vec.h"

#include "transpose.h"

INLINE void square(float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, ptrdiff_t rows, ptrdiff_t columns) {
    vec r[VL];
    UNROLL for (int i = 0; i < VL; i++) r[i] = i < rows ? v_load_upto(x + i * x_stride, columns) : v_zero();
    v_transpose(r);
    UNROLL for (int i = 0; i < VL; i++)
        if (i < columns) v_store_upto(y + i * y_stride, r[i], rows);
}

static void block(float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, ptrdiff_t rows, ptrdiff_t columns) {
    for (ptrdiff_t c = 0; c < columns; c += VL)
        for (ptrdiff_t r = 0; r < rows; r += VL) {
            if (rows - r >= VL && columns - c >= VL)
                square(y + c * y_stride + r, y_stride, x + r * x_stride + c, x_stride, VL, VL);
            else
                square(y + c * y_stride + r, y_stride, x + r * x_stride + c, x_stride, rows - r, columns - c);
        }
}

TILES(transpose) = {block};
