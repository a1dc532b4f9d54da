/* The transforms of Winograd's F(4x4, 3x3), on the points 0, 1, -1, 2, -2 and infinity. Strides count floats. */
#ifndef WB_WINOGRAD_H
#define WB_WINOGRAD_H

#include <stddef.h>

#include "epilogue.h"

/* Along one axis, the largest repeat at which a point is not zero. */
static inline int most_repeat(int point) { return point == 2 ? 1 : point == 3 || point == 4 ? 2 : 4; }

/* A tile in the transformed domain is 36 pixels, `plane` apart, each of whole vectors. */
struct winograd_tiles {
    /* Transforms the 6x6 pixels at x, which it reads in whole vectors. Where x was upsampled by a `repeat` of 2 or 4,
     * so that its middle pixels come in equal pairs or are all equal, it leaves out the points that are zero. */
    void (*input)(float *v, ptrdiff_t plane, const float *x, ptrdiff_t row_stride, ptrdiff_t pixel_stride,
                  ptrdiff_t channels, int repeat);
    /* Transforms back, and writes epilogue(bias + result) to the first `rows` by `pixels` of the 4x4 at y. */
    void (*output)(float *y, ptrdiff_t row_stride, ptrdiff_t pixel_stride, ptrdiff_t rows, ptrdiff_t pixels,
                   const float *m, ptrdiff_t plane, ptrdiff_t channels, const float *bias,
                   const struct epilogue *epilogue);
};

#endif
