/* Matrix products by weights that stay as small as the file has them: halves, or codes with a scale for each block. */
#ifndef WB_PACKED_H
#define WB_PACKED_H

#include <stddef.h>
#include <stdint.h>

#include "gemm.h"

/* One panel of B. A weight is (code - zero) * scale.
 *
 * Codes are unsigned, and a 32-bit word holds the next 32 / bits of one column, the first in its low bits. So a vector
 * of words has a column in each lane, and no sum is ever taken across the lanes.
 */
struct packed_panel {
    const uint8_t *codes; /* [words][width] words; or, at 16 or 32 bits, [depth][width] floats and nothing else */
    const float *scales;  /* [blocks][width] */
    const uint8_t *zeros; /* [blocks][width] bytes or floats; or NULL for 2^(bits - 1) */
    ptrdiff_t width, block;
    int bits, zero_bytes;
};

/* The product for one row of A waits for memory, which is a third faster when it is read in several places at once.
 * So it takes `streams` panels, whose columns are `apart`. The call's `columns` run on to the end of the row, and its
 * own B is unused. A panel that would lie past the end is any other. */
#define MOST_STREAMS 4
struct row_tile {
    int streams;
    void (*product)(const struct gemm_call *call, const struct packed_panel *b, ptrdiff_t apart);
};

/* In floats. A panel is EXPAND_VECTORS wide, but `column` takes any width. */
#define EXPAND_VECTORS 3
struct expand_microkernels {
    /* `count` rows from `first` on, as the GEMM tile reads them. */
    void (*rows)(const struct packed_panel *b, ptrdiff_t first, ptrdiff_t count, float *to);
    /* The first column. Each of its bytes is taken xor `flip`, which makes signed codes unsigned. */
    void (*column)(const struct packed_panel *b, ptrdiff_t depth, int flip, float *to);
    struct row_tile row;
};

/* In integers, for blocks that are a multiple of 16. A's rows are rounded to 8 bits, with a scale for each block.
 *
 * Such a row is a series of chunks of 32 codes, or of 16 if 32 does not divide a block. After its codes, which are in
 * the order that B's unpack in, a chunk has `end_bytes` more, with its scale and its sum.
 */
static inline ptrdiff_t chunk_codes(ptrdiff_t block) { return block % 32 ? 16 : 32; }

struct rounded_microkernels {
    int width, rows; /* of a panel, and of the largest tile */
    int end_bytes;
    void (*round)(const float *a, ptrdiff_t depth, ptrdiff_t block, int bits, int8_t *chunks);
    /* The call's A is rounded rows, and its own B is unused. */
    void (*panel)(const struct gemm_call *call, const struct packed_panel *b);
    struct row_tile row;
};

#ifdef WB_CODES_H
/* The zero points of a vector of columns, `at` elements into the panel's. */
INLINE vec zeros_at(const struct packed_panel *b, ptrdiff_t at, int bits) {
    if (!b->zeros) return v_splat(1 << (bits - 1));
    return b->zero_bytes == 1 ? u_to_float(u_load_codes(b->zeros + at, VL, 8)) : v_load((const float *)b->zeros + at);
}

INLINE vec bias_at(const struct gemm_call *g, ptrdiff_t column) {
    return g->bias && column < g->columns ? v_load_upto(g->bias + column, g->columns - column) : v_zero();
}

/* Finishes `nv` vectors of C, from sums that have the bias in them. */
INLINE void store_row(const struct gemm_call *g, ptrdiff_t row, ptrdiff_t column, vec *sum, const int nv) {
    const ptrdiff_t left = g->columns - column;
    UNROLL for (int v = 0; v < nv; v++)
        if (g->addend && v * VL < left)
            sum[v] = v_add(sum[v], v_load_upto(g->addend + row * g->addend_stride + column + v * VL, left - v * VL));
    finish(&g->epilogue, sum, nv);
    UNROLL for (int v = 0; v < nv; v++)
        if (v * VL < left) v_store_upto(g->c + row * g->c_stride + column + v * VL, sum[v], left - v * VL);
}

/* How far ahead weights are asked for. From further away, that slows down the CPU's own fetching. */
enum { WEIGHTS_AHEAD = 384 };
#endif

#endif
