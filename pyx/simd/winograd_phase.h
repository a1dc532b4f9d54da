/* The transforms of Winograd's F(4, 2) and F(4x4, 2x2), on the points 0, 1, -1, 2 and infinity. They serve the phases of
 * a deconvolution whose kernel is twice its stride. Strides count floats. */
#ifndef WB_WINOGRAD_PHASE_H
#define WB_WINOGRAD_PHASE_H

#include <stddef.h>

#include "epilogue.h"
#include "winograd_guard.h"

/* In the transformed domain, the points are `plane` apart, each of whole vectors. `stride` leads to the next pixel of a
 * line, and then to the next line. A signal has one line. */
struct phase_transform {
    /* Transforms the pixels at x, 5 along each axis, which it reads in whole vectors. */
    void (*input)(float *v, ptrdiff_t plane, const float *x, const ptrdiff_t stride[2], ptrdiff_t channels);
    /* Transforms back, and writes epilogue(bias + result) to the first `outputs` along each axis of the tile at y. */
    void (*output)(float *y, const ptrdiff_t stride[2], const ptrdiff_t outputs[2], const float *m, ptrdiff_t plane,
                   ptrdiff_t channels, const float *bias, const struct epilogue *epilogue);
    /* One line of the points of `count` kernels, a whole number of vectors. Their taps are `apart`, and the last of them
     * meets the first pixel of a window. */
    void (*weights)(float *u, ptrdiff_t plane, const float *taps, ptrdiff_t apart, ptrdiff_t count, int line);
    struct winograd_guard guard;
};

struct winograd_phase_microkernels {
    struct phase_transform signal, picture;
};

#endif
