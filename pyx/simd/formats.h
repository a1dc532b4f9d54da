/* The microkernels of the packed formats in docs/formats.md. Each works on a few rows of n elements, which lie `stride`
 * elements apart. `ahead` is the distance in bytes to the input that will be needed next, or 0 if it is cached.
 */
#ifndef WB_FORMATS_H
#define WB_FORMATS_H

#include <stddef.h>
#include <stdint.h>

enum { GROUP_ROWS = 32 }; /* the most that are encoded at a time */

/* The lookups of one call of embedding_bag. */
struct lookups {
    const uint8_t *table;
    ptrdiff_t rows, stride, columns;
    const void *indices; /* `count` of them, of 4 or 8 bytes */
    const float *weights; /* or NULL */
    ptrdiff_t count;
    int bits, index_bytes, maximum;
    int ahead; /* how many lookups ahead rows are fetched */
};

struct rowwise_microkernels {
    void (*widen)(float *y, const uint16_t *halves, ptrdiff_t n);
    /* Each row's least and greatest element, with -0 below +0. A NaN ends up in one of the two. n > 0. A row is read
     * once if it is like the one before in having both signs or not, else twice: `mixed` and the result carry that on. */
    int (*bounds)(float *low, float *high, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, int mixed);
    /* Packs rows whose bounds are known. Returns the number done: it stops at one whose scale or bias is not finite. */
    ptrdiff_t (*encode)(uint8_t *y, ptrdiff_t y_stride, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n,
                        int bits, const float *low, const float *high, ptrdiff_t ahead);
    /* Returns the number of rows done: it stops at one whose scale or bias is not finite. */
    ptrdiff_t (*decode)(float *y, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, int bits);
    /* Sums the rows of lookups first..stop, or takes their maximum, and divides. Returns `stop`, or else a lookup
     * with an index out of range, a damaged row or a weight that is not finite. first < stop. */
    ptrdiff_t (*bag)(float *y, const struct lookups *lookups, ptrdiff_t first, ptrdiff_t stop, float divisor);
};

enum { GROUP_QUERIES = 16 }; /* the most that are multiplied in one call */

/* y[query][row] is the product of a dense query of x with a row of the table. The table's strides count bytes. */
struct row_products {
    float *y, *scratch; /* the scratch is as large as x */
    const float *x;
    const uint8_t *table;
    ptrdiff_t y_stride, queries, rows, stride, columns, ahead;
    int bits;
};

struct rowwise_matmul_microkernels {
    /* Returns `rows`, or else the first row whose scale or bias is not finite. */
    ptrdiff_t (*multiply)(const struct row_products *products);
};

/* One row, whose quantized values lie in planes of `size` bytes. */
struct stochastic_microkernels {
    /* Rounds (x - low) * factor by the noise that `key` selects, or to nearest if it is NULL. */
    void (*encode)(uint8_t *y, ptrdiff_t size, const float *x, ptrdiff_t n, int bits, float low, float factor,
                   const uint64_t *key, ptrdiff_t ahead);
    void (*decode)(float *y, const uint8_t *x, ptrdiff_t size, ptrdiff_t n, int bits, float step, float low);
};

/* A block of a tensor. With `each`, every column has its own scale and zero point; otherwise all share the first. */
struct channels_microkernels {
    /* Widens each column's low <= -0 and high >= +0 to hold the block. A NaN ends up in one of the two. */
    void (*bounds)(float *low, float *high, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n,
                   ptrdiff_t ahead);
    /* Quantized values are clipped to least..most. */
    void (*encode)(uint8_t *y, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, const float *scale,
                   const float *zero, int each, int least, int most, ptrdiff_t ahead);
    /* Quantized values are read as unsigned after an exclusive or with `flip`, and the zero points are shifted to match. */
    void (*decode)(float *y, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, const float *scale,
                   const float *zero, int each, int flip);
};

#endif
