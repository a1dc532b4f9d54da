/* Products of 8-bit codes. dot.h says how they are held; strides and offsets in A count 32-bit words of cells. */
#ifndef WB_INTEGER_H
#define WB_INTEGER_H

#include <stddef.h>
#include <stdint.h>

#include "epilogue.h"

/* C = epilogue(S * (a_scale * b_scales) + bias + addend), where S is the exact int32 product of A and B, each less its
 * zero point. Without b_scales, C is S itself. Rows and taps are as in gemm.h, with `depth` in words.
 *
 * Cells that only fill up a word hold A's zero point, and the weights that they meet are 0.
 */
struct integer_call {
    const int32_t *a;
    const ptrdiff_t *taps;
    ptrdiff_t a_stride, a_line_stride, tap_count, depth;
    int a_zero; /* from 0 to 255 */
    float a_scale;
    const int8_t *b;         /* [tap_count * depth][width][group] */
    ptrdiff_t width;         /* whole vectors */
    const int32_t *b_sums;   /* of each column, in whole vectors */
    const int32_t *b_zeros;  /* or NULL */
    const float *b_scales;   /* or NULL */
    float *c;
    ptrdiff_t c_stride, c_line_stride, line, rows, columns;
    const float *bias, *addend; /* either may be NULL */
    ptrdiff_t addend_stride;
    ptrdiff_t ahead_bytes; /* so many, from the end of B on, are fetched meanwhile; they need not exist */
    struct epilogue epilogue;
};

struct integer_tiles {
    int lanes, group; /* columns in a vector, and cells in a word */
    int rows, vectors; /* of the largest tile */
    float speed;       /* as dot.h has it */
    void (*panel)(const struct integer_call *call);
    /* Column c of C sums cell c of each tap, for any number of columns. B is [tap_count][width], and b_sums is unused.
     * It reads A in whole vectors. */
    void (*depthwise)(const struct integer_call *call);
    const struct integer_tiles *paired; /* those of paired.c, which has no `depthwise`; or NULL */
};

#endif
