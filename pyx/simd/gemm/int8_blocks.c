/* The "int8_blocks" GEMM: activations that are quantized dynamically, with a scale for each block, times weights that
 * lie as in weight_only.c. A block is a multiple of 16.
 *
 * A packed row is a series of chunks of 32 values, or of 16 if 32 does not divide a block. They are in the order that
 * the weights unpack in, and each chunk ends with its scale and its sum.
 */
#include <math.h>

#include "int8_blocks_steps.h"
#include "row.h"

#if VREGS == 32 || defined(WB_AVX2)
enum { ROWS = 4, STREAMS = 4 };
#else
enum { ROWS = 2, STREAMS = 2 };
#endif
enum { NV = 2, WIDTH = NV * VL, RUN = 16, MOST = ROWS * NV };

INLINE ptrdiff_t chunk_codes(ptrdiff_t block) { return block % 32 ? 16 : 32; }

static ptrdiff_t packed_row_bytes(ptrdiff_t depth, ptrdiff_t block, int bits) {
    const ptrdiff_t chunk = chunk_codes(block);
    return (depth + chunk - 1) / chunk * (chunk + sizeof(struct chunk_end));
}

/* Swaps the bits that `mask` has with those `distance` above them. */
INLINE uint64_t swap_bits(uint64_t x, uint64_t mask, int distance) {
    const uint64_t differing = (x ^ x >> distance) & mask;
    return x ^ differing ^ differing << distance;
}

/* Stores a run in the order that B's codes unpack in: for each word of B, the first code of each byte, then the next. */
INLINE void store_run(int8_t *to, const uint8_t *run, int bits) {
    uint64_t halves[2];
    memcpy(halves, run, RUN);
    UNROLL for (int i = 0; i < 2; i++) {
        halves[i] ^= 0x8080808080808080;
        if (bits == 4) halves[i] = swap_bits(swap_bits(halves[i], 0x0000ff000000ff00, 8), 0x00000000ffff0000, 16);
    }
    if (bits == 2) ROLLED for (int i = 0; i < RUN; i++) to[i] = run[i % 4 * 4 + i / 4] ^ 128;
    else memcpy(to, halves, RUN);
}

static void round_row(const float *a, ptrdiff_t depth, ptrdiff_t block, int bits, int8_t *to) {
    enum { CHUNK = 2 * RUN, VECTORS = CHUNK / VL < 4 ? 4 : CHUNK / VL };
    const ptrdiff_t chunk = chunk_codes(block);
    for (ptrdiff_t k = 0; k < depth;) {
        const ptrdiff_t end = depth - k < block ? depth : k + block;
        /* As integers, so that a NaN is the largest, and reaches the result through the scale. */
        ivec sizes = i_splat(0);
        for (ptrdiff_t at = k; at < end; at += VL) sizes = u_signed_max(sizes, v_bits(v_abs(v_load_upto(a + at, end - at))));
        int32_t top;
        u_signed_largest(sizes, sizes, &top, &top);
        const float largest = wb_float(top), scale = largest / 127;
        const vec factor = v_splat(largest > 0x1p-119f ? 127 / largest : 0);
        for (; k < end; k += chunk, to += chunk + sizeof(struct chunk_end)) {
            const ptrdiff_t count = !(largest < INFINITY) ? 0 : end - k < chunk ? end - k : chunk;
            ivec codes[VECTORS], bytes[VECTORS / 4], total = i_splat(0);
            UNROLL for (int v = 0; v < VECTORS; v++) {
                const int has_any = v * VL < CHUNK && v * VL < count;
                const ivec x = has_any ? u_round(v_mul(v_load_upto(a + k + v * VL, count - v * VL), factor)) : i_splat(0);
                total = i_add(total, x), codes[v] = i_add(x, i_splat(128));
            }
            UNROLL for (int v = 0; v < VECTORS; v += 4) bytes[v / 4] = b_narrow(codes + v);
            for (ptrdiff_t i = 0; i < chunk; i += RUN) store_run(to + i, (const uint8_t *)bytes + i, bits);
            end_chunk((struct chunk_end *)(to + chunk), v_total(i_to_float(total)) * -(1 << (bits - 1)), scale, bits);
        }
    }
}

static void pack_a(const struct gemm_activations *x, void *to) {
    const struct scaled_rows *r = &x->rows;
    const ptrdiff_t row_bytes = packed_row_bytes(r->count, x->block, x->b_bits);
    for (ptrdiff_t row = 0; row < r->rows; row++)
        round_row(r->x + row * r->x_stride, r->count, x->block, x->b_bits, (int8_t *)to + row * row_bytes);
}

/* Adds the products of a run of each of `mr` rows with each of `np` panels, `at` bytes into their codes. */
INLINE void multiply_run(partial *part, const int first, const int8_t **a, ptrdiff_t k, const uint8_t **b, ptrdiff_t at,
                         const int mr, const int np, const int bits) {
    const int planes = 8 / bits, nv = np * NV;
    UNROLL for (int p = 0; p < np; p++) fetch_near(b[p] + at, WEIGHTS_AHEAD, RUN * bits / 8 * WIDTH);
    UNROLL for (int word = 0; word < 4 / planes; word++)
        UNROLL for (int p = 0; p < np; p++) {
            ivec words[NV];
            UNROLL for (int v = 0; v < NV; v++) words[v] = v_bits(v_load((const float *)(b[p] + at) + word * WIDTH + v * VL));
            UNROLL for (int index = 0, turn = word * planes; index < planes; index++, turn++) {
                ivec four[ROWS], plane[NV];
                UNROLL for (int r = 0; r < mr; r++)
                    if (LOADS_AHEAD) four[r] = p_four(a[r] + k, turn);
                UNROLL for (int v = 0; v < NV; v++) plane[v] = p_plane(words[v], index, bits);
                UNROLL for (int r = 0; r < mr; r++) {
                    partial *sum = part + r * nv + p * NV;
                    if (!LOADS_AHEAD) four[r] = p_four(a[r] + k, turn);
                    UNROLL for (int v = 0; v < NV; v++) sum[v] = p_dot(sum[v], first && !turn, plane[v], four[r], turn, bits);
                }
            }
        }
}

/* Finishes the sums of `count` panels' rows, each `down` rows and `apart` columns from the one before. */
NOINLINE void store_sums(const struct gemm_call *g, const vec *sums, ptrdiff_t count, ptrdiff_t row, int down,
                         ptrdiff_t apart) {
    ROLLED for (ptrdiff_t column = 0; count; count--, sums += NV, row += down, column += apart) {
        vec sum[NV];
        UNROLL for (int v = 0; v < NV; v++) sum[v] = v_add(sums[v], bias_at(g, column + v * VL));
        store_row(g, row, column, sum, NV);
    }
}

/* A tile's rows past the last are computed from its first. */
INLINE const int8_t *row_at(const struct gemm_call *g, ptrdiff_t row, int r) {
    return (const int8_t *)g->a + (row + r < g->rows ? row + r : row) * g->a_stride;
}

/* The sums of `mr` rows from `row` on, by `np` panels, with the usual zero point. */
INLINE void tile(const struct gemm_call *g, ptrdiff_t apart, ptrdiff_t row, vec *result, const int mr,
                 const int np, const int bits) {
    const int nv = np * NV;
    const ptrdiff_t block = g->block, chunk = chunk_codes(block), run_bytes = RUN * bits / 8 * WIDTH;
    const int8_t *a[ROWS];
    const uint8_t *codes[STREAMS];
    const float *scales[STREAMS];
    vec sum[MOST];
    UNROLL for (int r = 0; r < mr; r++) a[r] = row_at(g, row, r);
    UNROLL for (int p = 0; p < np; p++) {
        const ptrdiff_t column = stream_column(g, p, apart);
        codes[p] = panel_at(g, column), scales[p] = g->b_scales + column * g->blocks;
    }
    UNROLL for (int i = 0; i < mr * nv; i++) sum[i] = v_zero();
    for (ptrdiff_t left = g->depth, in_block = block, k = 0, done = 0, at = 0; left > 0; left -= chunk) {
        const struct chunk_end *end[ROWS];
        partial part[MOST];
        UNROLL for (int r = 0; r < mr; r++) end[r] = (const struct chunk_end *)(a[r] + k + chunk);
        UNROLL for (int i = 0; i < mr * nv; i++) part[i] = p_start(end[i / nv], bits);
        multiply_run(part, 1, a, k, codes, done, mr, np, bits);
        done += run_bytes;
        if (__builtin_expect(chunk > RUN, 1)) {
            multiply_run(part, 0, a, k + RUN, codes, done, mr, np, bits);
            done += run_bytes;
        }

        UNROLL for (int p = 0; p < np; p++) fetch_near(scales[p] + at, WEIGHTS_AHEAD, 4 * WIDTH);
        UNROLL for (int i = 0; i < mr * nv; i++) {
            const vec scale = v_load(scales[i % nv / NV] + at + i % NV * VL);
            sum[i] = v_accumulate(p_total(part[i], end[i / nv], bits), scale, sum[i]);
        }
        k += chunk + sizeof(struct chunk_end);
        if (!(in_block -= chunk)) in_block = block, at += WIDTH;
    }
    UNROLL for (int i = 0; i < mr * nv; i++) result[i] = sum[i];
}

/* Adds what a panel's own zero points change in the sums of `mr` rows. */
INLINE void add_zero_terms(const struct gemm_call *g, ptrdiff_t column, ptrdiff_t row, vec *sums,
                           const int mr) {
    const ptrdiff_t chunk = chunk_codes(g->block);
    const vec share = v_splat(2.0f / (1 << g->b_bits));
    vec sum[MOST];
    UNROLL for (int i = 0; i < mr * NV; i++) sum[i] = sums[i];
    for (ptrdiff_t left = g->depth, in_block = g->block, k = chunk, at = column * g->blocks; left > 0; left -= chunk) {
        UNROLL for (int v = 0; v < NV; v++) {
            /* How far the zero point is from the usual one, as a share of that. */
            const vec excess = v_fma(zeros_at(g, at + v * VL, g->b_bits), share, v_splat(-1));
            const vec weight = v_mul(excess, v_load(g->b_scales + at + v * VL));
            UNROLL for (int r = 0; r < mr; r++) {
                const struct chunk_end *end = (const struct chunk_end *)(row_at(g, row, r) + k);
                sum[r * NV + v] = v_fma(weight, v_splat(end->scaled_offset), sum[r * NV + v]);
            }
        }
        k += chunk + sizeof(struct chunk_end);
        if (!(in_block -= chunk)) in_block = g->block, at += WIDTH;
    }
    UNROLL for (int i = 0; i < mr * NV; i++) sums[i] = sum[i];
}

INLINE void any_tile(const struct gemm_call *g, ptrdiff_t apart, ptrdiff_t row, vec *result, const int mr,
                     const int np) {
    if (g->b_bits == 4) tile(g, apart, row, result, mr, np, 4);
    else if (g->b_bits == 2) tile(g, apart, row, result, mr, np, 2);
    else tile(g, apart, row, result, mr, np, 8);
}

static void panel(const struct gemm_call *g) {
    for (ptrdiff_t row = 0; row < g->rows; row += ROWS) {
        vec sums[MOST];
        any_tile(g, 0, row, sums, ROWS, 1);
        if (g->b_zeros) add_zero_terms(g, 0, row, sums, ROWS);
        store_sums(g, sums, g->rows - row < ROWS ? g->rows - row : ROWS, row, 1, 0);
    }
}

static void row(const struct gemm_call *g, ptrdiff_t apart) {
    vec sums[MOST];
    any_tile(g, apart, 0, sums, 1, STREAMS);
    if (g->b_zeros) ROLLED for (int p = 0; p < STREAMS; p++) add_zero_terms(g, stream_column(g, p, apart), 0, sums + p * NV, 1);
    store_sums(g, sums, STREAMS, 0, 0, apart);
}

GEMM(int8_blocks) = {
    .a_itemsize = 1, .itemsize = sizeof(float), .accumulates_integers = 1,
    .lanes = VL, .kr = 4, .mr = {[NV - 1] = ROWS},
    .packed_row_bytes = packed_row_bytes, .pack_a = pack_a,
    .panel = panel, .streams = STREAMS, .row = row,
};
