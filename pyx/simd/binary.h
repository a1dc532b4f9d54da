/* Functions of two floats, over a block of rows. */
#ifndef WB_BINARY_H
#define WB_BINARY_H

#include <stddef.h>

enum binary_kind {
    BINARY_ADD,
    BINARY_SUB,
    BINARY_MUL,
    BINARY_DIV,
    BINARY_MAX,
    BINARY_MIN,
    BINARY_PRELU,
    BINARY_OVERRIDE, /* b, but a where b is +infinity */
};

/* Element (r, c) is data[r * stride + c * step]. */
struct block {
    float *data;
    ptrdiff_t stride, step;
};

struct binary_microkernels {
    /* y's step is 1, and so is a's or b's; the other's may be 0. y may be a or b. */
    void (*block)(int kind, const struct block *y, const struct block *a, const struct block *b, ptrdiff_t rows,
                  ptrdiff_t columns);
};

#endif
