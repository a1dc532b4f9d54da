/* Products of 8-bit codes. dot.h says how they are held; strides and offsets count the elements of A and of C. */
#ifndef WB_INTEGER_H
#define WB_INTEGER_H

#include <stddef.h>
#include <stdint.h>

#include "epilogue.h"
#include "rounding.h"

/* What is known of a layer's weights, and lets some sets add two products in 16 bits. */
enum weight_traits {
    WEIGHTS_PAIRED = 1, /* no even row and the next sum to more than 128 either way */
    WEIGHTS_NARROW = 2, /* none is -128 */
};

/* C = epilogue(S * (a_scale * b_scales) + bias + addend), where S is the exact int32 product of A and B, each less its
 * zero point. Without b_scales, C is S itself. Rows and taps are as in gemm.h.
 *
 * A is read in whole words: the activations past `depth` may hold anything, since the weights that they meet are 0.
 */
struct integer_call {
    const void *a;
    const ptrdiff_t *taps;
    ptrdiff_t a_stride, a_line_stride, tap_count, depth;
    int a_zero; /* from 0 to 255 */
    float a_scale;
    const int8_t *b; /* [tap_count][words of depth][width][group] */
    ptrdiff_t width; /* whole vectors */
    int b_traits;
    /* Column c of C sums only element c of each tap. A then holds codes, and is read in whole vectors, and B is
     * [groups of taps][width][tap_group]. */
    int depthwise;
    const int32_t *b_sums;  /* of each column, in whole vectors */
    const int32_t *b_zeros; /* or NULL */
    const float *b_scales;  /* or NULL */
    void *c;
    ptrdiff_t c_stride, c_line_stride, line, rows, columns;
    const float *bias, *addend; /* either may be NULL */
    ptrdiff_t addend_stride;
    ptrdiff_t ahead_bytes; /* so many, from the end of B on, are fetched meanwhile; they need not exist */
    struct epilogue epilogue;
    const struct rounding *rounding; /* if not NULL, C is codes, and there is no addend */
    const float *c_factors;          /* by which each column is multiplied before it is rounded; or NULL */
};

#define ROW_STREAMS 4

struct integer_microkernels {
    int lanes, group;  /* columns in a vector, and activations in a word */
    int rows, vectors; /* of the largest tile */
    int tap_group;     /* the taps of a depthwise column that lie together */
    int halved;        /* a vector of B holds the first two rows of each column, and then the other two */
    void (*panel)(const struct integer_call *call);
    /* Makes packed activations of codes; NULL where they are the same. */
    void (*widen)(void *y, const code *x, ptrdiff_t count);
    const struct integer_microkernels *paired; /* those of paired.c, which do no `depthwise`; or NULL */
    /* One row, without taps or rounding, by ROW_STREAMS of the widest panels, whose columns are `apart`. The call's
     * `columns` run on to the end of the row. */
    void (*row)(const struct integer_call *call, ptrdiff_t apart);
};

#endif
