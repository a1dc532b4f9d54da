/* The float matrix product behind convolutions, deconvolutions, MatMul and the recurrent operators. */
#ifndef WB_GEMM_H
#define WB_GEMM_H

#include <stddef.h>

#include "epilogue.h"

/* C = epilogue(bias + A B + addend), for any number of rows and one panel of B. Strides and offsets count elements.
 *
 * A row of A is `tap_count` pieces of `depth` elements, which start at `taps` from the row's start: a convolution reads
 * its windows in place. The rows of A and C come in lines of `line`, like the pixels of an image, or all in one if it
 * is 0: row r of A starts at r / line * a_line_stride + r % line * a_stride.
 */
struct gemm_call {
    const real *a;
    const ptrdiff_t *taps; /* or NULL: one piece at 0 */
    ptrdiff_t a_stride, a_line_stride, tap_count, depth;
    const real *b; /* tap_count * depth rows, each readable up to a whole number of vectors */
    ptrdiff_t b_stride;
    /* 0, or 2 or 4 for a B so narrow that it would leave lanes empty: so many of its rows are interleaved, to share the
     * vectors. `depth` is a multiple of it, and fold * b_stride is one vector; or three, at a fold of 2.
     * A set of four lanes has no fold of 2. */
    int fold;
    int resume; /* the sums start from C, not from the bias; float32 only */
    real *c;
    ptrdiff_t c_stride, c_line_stride, line;
    ptrdiff_t rows, columns; /* columns <= GEMM_VECTORS * lanes */
    const real *bias;       /* or NULL */
    const real *addend;     /* or NULL; it may be C itself */
    ptrdiff_t addend_stride;
    const void *ahead; /* what the caller reads next, to be fetched meanwhile; or NULL */
    ptrdiff_t ahead_bytes;
    struct epilogue epilogue;
};

#define GEMM_VECTORS 3

struct gemm_microkernels {
    int lanes, itemsize;
    int rows[GEMM_VECTORS]; /* of a tile that is 1, 2 and 3 vectors wide */
    void (*panel)(const struct gemm_call *call);
};

#endif
