/* Attention for a few queries, which waits for memory: the KV cache is read once, where it lies.
 *
 * Each sum is one chain of multiply-adds in the order of its terms, as in the GEMM. So a token comes out the same to the
 * last bit whether it is decoded alone, beside others, or in a prompt.
 */
#ifndef WB_ATTENTION_H
#define WB_ATTENTION_H

#include <stddef.h>

/* y and x have `rows` dense rows. The cache has `count` dense rows of `size` floats, or of float16 if `half`. */
struct attention_call {
    float *y;
    const float *x;
    const void *cache;
    const void *next; /* the cache of the following call, whose first rows are prefetched at the end */
    ptrdiff_t y_stride, x_stride, cache_stride, rows, count, size;
    int half;
};

struct attention_microkernels {
    void (*score)(const struct attention_call *call, float scale); /* y = scale * x * transposed cache */
    void (*mix)(const struct attention_call *call);                /* y = x * cache */
};

#endif
