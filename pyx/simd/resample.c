#include "vec.h"

#include "resample.h"

INLINE void blend_vectors(float *y, const float *x, const int64_t *indices, const float *weights, ptrdiff_t taps,
                          float offset, ptrdiff_t stride, ptrdiff_t tail, const int vectors) {
    vec sum[4];
    UNROLL for (int v = 0; v < vectors; v++) sum[v] = v_splat(offset);
    for (ptrdiff_t tap = 0; tap < taps; tap++) {
        if (weights[tap] == 0) continue;
        const float *row = x + indices[tap] * stride;
        UNROLL for (int v = 0; v < vectors; v++)
            sum[v] = v_fma(v_splat(weights[tap]), v_load_upto(row + v * VL, tail), sum[v]);
    }
    UNROLL for (int v = 0; v < vectors; v++) v_store_upto(y + v * VL, sum[v], tail);
}

static void blend(float *y, const float *x, const int64_t *indices, const float *weights, ptrdiff_t taps, float offset,
                  ptrdiff_t count) {
    ptrdiff_t i = 0;
    for (; i + 4 * VL <= count; i += 4 * VL) blend_vectors(y + i, x + i, indices, weights, taps, offset, count, VL, 4);
    for (; i < count; i += VL) blend_vectors(y + i, x + i, indices, weights, taps, offset, count, count - i, 1);
}

MICROKERNELS(resample) = {blend};
