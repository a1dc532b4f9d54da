/* Moves the parts of a concatenation into their rows. Strides and widths are in bytes. */
#ifndef WB_CONCAT_H
#define WB_CONCAT_H

#include <stddef.h>
#include <stdint.h>

struct concat_microkernels {
    void (*copy)(uint8_t *y, ptrdiff_t y_stride, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t width);
    /* Item r of columns[c] goes to y + r * y_stride + c * width. Items have 1, 2, 4 or 8 bytes and are dense in their
     * column. `rows` and `count` items both make a multiple of 16 bytes, and the latter at most 64. */
    void (*zip)(uint8_t *y, ptrdiff_t y_stride, const uint8_t *const *columns, int count, ptrdiff_t rows, int width);
};

#endif
