/* Reductions, and the functions of a whole row that are built on them. */
#ifndef WB_REDUCE_H
#define WB_REDUCE_H

#include <stddef.h>

/* As in ops/reduce.py. */
enum reduce_kind {
    REDUCE_SUM,
    REDUCE_SQUARES, /* the sum of (x - centre)^2 */
    REDUCE_SIZES,   /* the sum of |x| */
    REDUCE_PRODUCT,
    REDUCE_MAX,
    REDUCE_MIN,
};

/* `rows` rows of `count` floats, `stride` apart. */
struct reduce_block {
    const float *x;
    ptrdiff_t rows, stride, count;
    const float *centre; /* laid out like y; or NULL, for 0 */
    int kind, fresh;     /* unless fresh, y holds the result of earlier blocks */
};

struct reduce_tiles {
    void (*whole)(float *y, const struct reduce_block *block);   /* to one float */
    void (*columns)(float *y, const struct reduce_block *block); /* to `count` floats */
    /* In the rest, y may be x. */
    void (*softmax)(float *y, const float *x, ptrdiff_t count);
    void (*log_softmax)(float *y, const float *x, ptrdiff_t count);
    /* (x - mean) / sqrt(variance + epsilon) * scale + bias. Unless `centred`, the mean is taken as 0. */
    void (*normalize)(float *y, const float *x, ptrdiff_t count, int centred, float epsilon, const float *scale,
                      const float *bias); /* either may be NULL */
};

#endif
