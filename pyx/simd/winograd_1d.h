/* The transforms of Winograd's F(4, 5), on the points 0, 1, -1, 2, -2, 1/2, -1/2 and infinity. Strides count floats. */
#ifndef WB_WINOGRAD_1D_H
#define WB_WINOGRAD_1D_H

#include <stddef.h>

#include "epilogue.h"
#include "winograd_guard.h"

/* A tile in the transformed domain is 8 pixels, `plane` apart, each of whole vectors. */
struct winograd_1d_microkernels {
    /* Transforms the 8 pixels at x, which it reads in whole vectors. */
    void (*input)(float *v, ptrdiff_t plane, const float *x, ptrdiff_t stride, ptrdiff_t channels);
    /* Transforms back, and writes epilogue(bias + result) to the first `pixels` of the 4 at y. The points 0 and
     * infinity count as zeros unless `first` and `last` are set. */
    void (*output)(float *y, ptrdiff_t stride, ptrdiff_t pixels, const float *m, ptrdiff_t plane, int first, int last,
                   ptrdiff_t channels, const float *bias, const struct epilogue *epilogue);
    struct winograd_guard guard;
};

#endif
