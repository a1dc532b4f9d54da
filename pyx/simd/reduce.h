/* Reductions, and the functions of a whole row that are built on them. */
#ifndef WB_REDUCE_H
#define WB_REDUCE_H

#include <stddef.h>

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
    ptrdiff_t results, result_stride; /* for `whole`: how many such blocks, and how far apart */
    const float *centre; /* laid out like y; or NULL, for 0 */
    int kind, fresh;     /* unless fresh, y holds the result of earlier blocks */
};

/* (x - mean) / sqrt(variance + epsilon) * scale + bias. Unless `centred`, the mean is taken as 0. */
struct standard {
    int centred;
    float epsilon;
    const float *scale, *bias; /* either may be NULL */
};

/* From `rows` rows of `count` floats to as many. y may be x. */
#define ROWS_TO_ROWS float *y, ptrdiff_t y_stride, const float *x, ptrdiff_t x_stride, ptrdiff_t rows, ptrdiff_t count

struct reduce_microkernels {
    void (*whole)(float *y, const struct reduce_block *block);   /* each block to one float */
    void (*columns)(float *y, const struct reduce_block *block); /* to `count` floats */
    /* The product of each of `rows` rows with one vector. */
    void (*dots)(float *y, const float *x, ptrdiff_t stride, ptrdiff_t rows, const float *with, ptrdiff_t count);
    void (*softmax)(ROWS_TO_ROWS);
    void (*log_softmax)(ROWS_TO_ROWS);
    void (*normalize)(ROWS_TO_ROWS, const struct standard *standard);
};

#endif
