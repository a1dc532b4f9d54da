/* The transforms of Winograd's F(4x4, 3x3), on the points 0, 1, -1, 2, -2 and infinity, and of F(2x2, 3x3), on 0, 1, -1
 * and infinity. A tile has `side` pixels along each axis, 4 or 2, and two more points. Strides count elements. */
#ifndef WB_WINOGRAD_H
#define WB_WINOGRAD_H

#include <stddef.h>

#include "epilogue.h"
#include "winograd_guard.h"

/* Along one axis, the largest repeat at which a point is not zero. */
static inline int most_repeat(int point, int side) { return point == 2 ? 1 : point > 2 && point <= side ? 2 : 4; }

/* In the transformed domain, the points are `plane` apart, each of whole vectors. */
struct winograd_transform {
    /* Transforms the pixels at x, which it reads in whole vectors. Where x was upsampled by a `repeat` of 2 or 4, so
     * that its middle pixels come in equal pairs or are all equal, it leaves out the points that are zero. */
    void (*input)(real *v, ptrdiff_t plane, const real *x, ptrdiff_t row_stride, ptrdiff_t pixel_stride,
                  ptrdiff_t channels, int repeat);
    /* Transforms back, and writes epilogue(bias + result) to the first `rows` by `pixels` of the tile at y. */
    void (*output)(real *y, ptrdiff_t row_stride, ptrdiff_t pixel_stride, ptrdiff_t rows, ptrdiff_t pixels,
                   const real *m, ptrdiff_t plane, ptrdiff_t channels, const real *bias,
                   const struct epilogue *epilogue);
    /* One row of the points of `count` kernels, a whole number of vectors, whose nine taps are `count` apart. */
    void (*weights)(real *u, ptrdiff_t plane, const real *taps, ptrdiff_t count, int row);
    struct winograd_guard guard;
};

/* Float16 has no large transform, which would multiply its rounding errors by ten. */
struct winograd_microkernels {
    struct winograd_transform small, large;
};

#endif
