/* Attention for a few queries, which waits for memory: the keys and values are read once, where they lie. */
#ifndef WB_ATTENTION_H
#define WB_ATTENTION_H

#include <stddef.h>

/* `rows` dense rows of y and of x, and `count` dense rows of `size` floats in the cache of keys or values. */
struct attention_call {
    float *y;
    const float *x, *cache;
    ptrdiff_t y_stride, x_stride, cache_stride, rows, count, size;
};

struct attention_microkernels {
    void (*score)(const struct attention_call *call, float scale); /* y = scale x cache' */
    void (*mix)(const struct attention_call *call);                /* y = x cache */
};

#endif
