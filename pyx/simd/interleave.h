/* Puts many narrow columns side by side. */
#ifndef WB_INTERLEAVE_H
#define WB_INTERLEAVE_H

#include <stddef.h>
#include <stdint.h>

struct interleave_tiles {
    /* Item r of columns[c] goes to y + r * y_stride + c * width. Items have 1, 2, 4 or 8 bytes and are dense in their
     * column. `rows` and `count` items both make a multiple of 16 bytes, and the latter at most 64. */
    void (*block)(uint8_t *y, ptrdiff_t y_stride, const uint8_t *const *columns, int count, ptrdiff_t rows, int width);
};

#endif
