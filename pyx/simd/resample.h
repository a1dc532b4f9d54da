#ifndef WB_RESAMPLE_H
#define WB_RESAMPLE_H

#include <stddef.h>
#include <stdint.h>

struct resample_microkernels {
    /* y = offset + the sum of weights[t] * row indices[t] of x, whose rows have `count` floats. */
    void (*blend)(float *y, const float *x, const int64_t *indices, const float *weights, ptrdiff_t taps, float offset,
                  ptrdiff_t count);
};

#endif
