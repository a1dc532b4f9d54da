/* Weighted sums of rows and of pixels. A tap whose weight is 0 is left out, so that an infinity there does no harm. */
#ifndef WB_RESAMPLE_H
#define WB_RESAMPLE_H

#include <stddef.h>
#include <stdint.h>

enum { RESAMPLE_LINES = 16, GRID_POINTS = 64 };
enum grid_padding { GRID_ZEROS, GRID_BORDER, GRID_REFLECTION };
/* Coordinates run from -1 to 1 between an image's edges or between the centres of its outer pixels, or count pixels. */
enum grid_unit { GRID_EDGES, GRID_CENTRES, GRID_PIXELS };

/* Output i is offsets[i] + the sum over t of weights[i * count + t] * input indices[i * count + t]. */
struct taps {
    const int64_t *indices;
    const float *weights, *offsets;
    ptrdiff_t count;
};

struct grid_image {
    const float *data; /* [row, column, channel] */
    ptrdiff_t height, width, channels;
    int taps; /* along one axis: 1 is nearest, 2 linear and 4 cubic */
    int padding, unit;
};

struct resample_microkernels {
    /* One output, which is a row of `count` floats. The inputs are rows of float32 or uint8, `stride` elements apart. */
    void (*blend_rows)(float *y, const void *x, int itemsize, ptrdiff_t stride, const struct taps *taps, ptrdiff_t count);
    /* `count` outputs, each multiplied by `scale` and then shifted. An input or an output is RESAMPLE_LINES floats, one
     * from each of so many lines. Output i is the (i * y_step)th of y, and input k the (origin + k * x_step)th of x. */
    void (*blend_columns)(float *y, ptrdiff_t y_step, const float *x, ptrdiff_t origin, ptrdiff_t x_step,
                          const struct taps *taps, ptrdiff_t count, float scale, float shift);
    /* The image's channels at up to GRID_POINTS points. Each is a column and then a row. */
    void (*sample)(float *y, const struct grid_image *image, const float *points, ptrdiff_t count);
};

#endif
