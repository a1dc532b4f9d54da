/* Between floats and the codes of a grid: a scale and a zero point. Results are the same on every instruction set. */
#ifndef WB_GRID_H
#define WB_GRID_H

#include <stddef.h>
#include <stdint.h>

/* A float x is round(x / scale) steps from zero, with ties to even, and at least `low` and at most `high`. NaN is `low`.
 * For 8-bit codes, -low is the zero point as a number from 0 to 255.
 */
struct grid {
    float scale, low, high;
    int on_grid; /* x is known to lie on the grid, so a product with the reciprocal finds its step */
};

/* `rows` rows of `count` floats, each multiplied first by its column's factor, if there are factors. */
struct grid_rows {
    const float *x, *factors;
    ptrdiff_t x_stride, rows, count;
};

struct grid_tiles {
    /* As dot.h holds them: each row fills whole words, and starts `y_stride` words after the last. */
    void (*cells)(const struct grid *grid, const struct grid_rows *x, int32_t *y, ptrdiff_t y_stride);
    void (*quantize)(const struct grid *grid, const struct grid_rows *x, uint8_t *y, ptrdiff_t y_stride, int is_signed);
    void (*dequantize)(const struct grid *grid, float *y, const uint8_t *x, ptrdiff_t count, int is_signed);
    /* To the grid and back; or to the entry of `table` for each step, counted from `low`. y lies like x, or is x. */
    void (*requantize)(const struct grid *grid, const struct grid_rows *x, float *y, const float *table);
    /* The least and the greatest of 0 and those floats that are not NaN. */
    void (*extent)(float y[2], const float *x, ptrdiff_t count);
    const struct grid_tiles *paired; /* those of paired.c, which has only `cells`; or NULL */
};

#endif
