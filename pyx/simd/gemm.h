/* The interface of every GEMM microkernel: one call, and one configuration for each format and instruction set.
 *
 * The table of configurations is in meson.build, and their sources are in gemm/. Matrix products, convolutions,
 * recurrent layers and attention all multiply through it.
 */
#ifndef WB_GEMM_H
#define WB_GEMM_H

#include <stddef.h>
#include <stdint.h>

#include "epilogue.h"
#include "linear.h"

/* What is known of a layer's int8 weights. It lets some instruction sets add two products in 16 bits. */
enum weight_traits {
    WEIGHTS_REDUCED_RANGE = 1, /* no even row and the next add up to more than 128 either way */
    WEIGHTS_NARROW = 2, /* none is -128 */
};

/* C = epilogue(bias + A B + addend), for any number of rows and one panel of B. Strides and offsets count elements.
 *
 * A row of A is `tap_count` pieces of `depth` elements, which start at `taps` from the row's start. So a convolution
 * reads its windows in place, as in Dukhan's indirect convolution, but by offsets that all pixels share. The rows of A
 * and C come in lines of `line`, like the pixels of an image, or all in one if it is 0: row r of A starts at
 * r / line * a_line_stride + r % line * a_stride.
 *
 * A panel of B is [tap_count][depth / kr][b_stride][kr]: kr rows of a column lie together, and each piece is filled up
 * to a multiple of kr with zeros. A is read that far too, and may hold anything there.
 */
struct gemm_call {
    const void *a;
    const ptrdiff_t *taps; /* or, for floats, NULL: one piece at 0 */
    ptrdiff_t a_stride, a_line_stride, tap_count, depth;
    const void *b; /* each row is readable up to a whole number of vectors */
    ptrdiff_t b_stride;
    int fold;   /* 0 or 1; or the kr of one of the configuration's narrow panels, which then divides `depth` */
    int resume; /* the accumulators start from C, not from the bias; only where the configuration `resumes` */
    void *c;
    ptrdiff_t c_stride, c_line_stride, line, rows, columns;
    const void *bias;   /* or NULL */
    const void *addend; /* or NULL; it may be C itself */
    ptrdiff_t addend_stride;
    const void *ahead; /* what the caller reads next, to be prefetched meanwhile; or NULL. It need not exist. */
    ptrdiff_t ahead_bytes;
    struct epilogue epilogue;

    /* The rest is for prepacked and quantized operands. A weight is (value - zero point) * scale. */
    ptrdiff_t b_column_bytes;  /* the size of a panel over its width */
    ptrdiff_t block, blocks;   /* the rows that share a scale and a zero point, and how many such blocks a column has */
    int b_bits, b_zero_bytes;  /* of a weight, and of a zero point: a byte, or else a float, or for "int8" an int32 */
    int b_traits;
    int b_half_scales;     /* the scales are float16, which only "int8_blocks" and `unpack_column` take */
    const void *b_scales;  /* [blocks][b_stride]. Without them, the C of "int8" is its int32 accumulators. */
    const void *b_zeros;   /* likewise; or NULL for 0 in "int8", and for 2^(b_bits - 1) in the other formats */
    const int32_t *b_sums; /* for "int8": the sum of each column, in whole vectors */
    float a_scale;         /* for "int8" */
    int a_zero;            /* from 0 to 255 */
    const struct rounding *rounding; /* for "int8": if not NULL, C is quantized, and there is no addend */
    const float *c_factors;          /* by which each column is multiplied before it is rounded; or NULL */
};

/* Rows of floats that are to become a quantized A. */
struct gemm_activations {
    struct scaled_rows rows;
    struct quantization quantization; /* for "int8"; "int8_blocks" finds a scale for each block by itself */
    ptrdiff_t block;
    int b_bits;
};

enum { MOST_PANEL_VECTORS = 4, MOST_NARROW_PANELS = 3 };

/* One GEMM configuration. What a format has no use for is 0. */
struct gemm_microkernels {
    int a_itemsize, itemsize; /* the bytes of an element of A; and of C, the bias and the addend */
    int accumulates_integers;

    /* The shape of a tile. A panel is some vectors of `lanes` columns wide, and the widest is nr. */
    int lanes, kr;
    int mr[MOST_PANEL_VECTORS]; /* by the number of vectors, less one; 0 where there is no such microkernel */
    /* Panels for a B so narrow that it would leave lanes empty. They fill their vectors with a greater kr. */
    struct narrow_panel {
        int width, kr;
    } narrow[MOST_NARROW_PANELS];

    /* How B is prepacked, beyond nr and kr: see Panels in runtime/lowering/layouts.py. */
    int signed_bytes; /* 8-bit weights are int8, not uint8 */
    int halved;       /* a vector holds the first two rows of each column, and then the other two */
    /* Where B is unpacked during the run, for the "float32" microkernel: `count` rows from `first` on. */
    void (*unpack_b)(const struct gemm_call *call, ptrdiff_t first, ptrdiff_t count, float *to);
    /* The first column of a panel of any width. Each byte is taken xor `flip`, which makes int8 unsigned. */
    void (*unpack_column)(const struct gemm_call *call, int flip, float *to);

    /* How A is packed, where it is not read as floats. A packed row has a whole number of 32-bit words. */
    ptrdiff_t (*packed_row_bytes)(ptrdiff_t depth, ptrdiff_t block, int b_bits);
    void (*pack_a)(const struct gemm_activations *x, void *to);
    /* Makes A of an image's quantized values, where an element of A has more than a byte. */
    void (*widen)(void *to, const void *from, ptrdiff_t count);

    void (*panel)(const struct gemm_call *call);
    int resumes; /* `panel` can go on from an earlier call, so a deep product may be cut into slabs */
    /* One row of A, without taps or rounding. It waits for memory, which is a third faster when it is read in several
     * places at once. So it takes `streams` panels of width nr, whose first columns are `apart`, and the call's
     * `columns` run on to the end of the row. For floats, the rows of a panel may lie further apart than nr. */
    int streams;
    void (*row)(const struct gemm_call *call, ptrdiff_t apart);

    const struct gemm_microkernels *reduced_range; /* a faster one for weights that are WEIGHTS_REDUCED_RANGE */
};

/* Defines this instruction set's configuration of a format: GEMM(int8) = {...}. */
#define GEMM(format) GEMM_OF(format, WB_ISA)
#define GEMM_OF(format, isa) GEMM_NAMED(format, isa)
#define GEMM_NAMED(format, isa) const struct gemm_microkernels wb_gemm_##format##_##isa

/* The width of the panels for a B of so many columns. The widest microkernel is the fastest. But a last panel of one
 * vector is slow, so a narrow matrix that would end in one takes the next narrower microkernel, if that divides it. */
static inline ptrdiff_t gemm_panel_width(const struct gemm_microkernels *gemm, ptrdiff_t columns) {
    enum { NARROW_VECTORS = 16 };
    int widest = MOST_PANEL_VECTORS;
    while (!gemm->mr[widest - 1]) widest--;
    const ptrdiff_t needed = (columns + gemm->lanes - 1) / gemm->lanes;
    ptrdiff_t vectors = needed < 1 ? 1 : needed < widest ? needed : widest;
    if (widest > 2 && needed > widest && needed <= NARROW_VECTORS && needed % widest == 1 && needed % (widest - 1) == 0)
        vectors = widest - 1;
    return (gemm->mr[vectors - 1] ? vectors : widest) * gemm->lanes;
}

#endif
