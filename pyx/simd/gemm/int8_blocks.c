/* The "int8_blocks" GEMM: activations that are quantized dynamically, with a scale for each block, times weights that
 * lie as in weight_only.c. A block is a multiple of 16, and B is filled up to whole blocks.
 *
 * A packed row of A is a series of chunks. A chunk is as much of a block as can be accumulated in integers, which is
 * usually all of it. Its values are in the order that the weights unpack in, and it ends with their scale and their sum.
 */
#include <math.h>

#include "int8_blocks_steps.h"

enum { STREAMS = VREGS == 32 || VL == 8 ? 4 : 2 };
enum { NV = 2, WIDTH = NV * VL, LINE = 64, MOST = (ROWS > 4 ? ROWS : 4) * NV };

/* With 16 registers, unpacking weights of fewer than 8 bits leaves room for only four rows of accumulators. */
INLINE int tile_rows(int bits) { return VREGS == 16 && bits < 8 && ROWS > 4 ? 4 : ROWS; }

/* The number of values in a chunk: the greatest multiple of RUN that divides a block and is safe to accumulate. */
INLINE ptrdiff_t chunk_values(ptrdiff_t block, int bits) {
    ptrdiff_t chunk = longest_chunk(bits);
    if (block <= chunk) return block;
    while (block % chunk) chunk -= RUN;
    return chunk;
}

static ptrdiff_t packed_row_bytes(ptrdiff_t depth, ptrdiff_t block, int bits) {
    const ptrdiff_t chunk = chunk_values(block, bits);
    return (depth + chunk - 1) / chunk * (chunk * value_bytes(bits) + sizeof(struct chunk_end));
}

/* Swaps the bits that `mask` has with those `distance` above them. */
INLINE uint64_t swap_bits(uint64_t x, uint64_t mask, int distance) {
    const uint64_t differing = (x ^ x >> distance) & mask;
    return x ^ differing ^ differing << distance;
}

/* Stores a run in the order that B unpacks in: for each word of B, the first weight of each byte, then the next. */
INLINE void store_run(int8_t *to, const int8_t *run, const int bits) {
    if (bits == 8) return p_store_run(to, run);
    if (bits == 2) {
        ROLLED for (int i = 0; i < RUN; i++) to[i] = run[i % 4 * 4 + i / 4];
        return;
    }
    uint64_t halves[2];
    memcpy(halves, run, RUN);
    UNROLL for (int i = 0; i < 2; i++)
        halves[i] = swap_bits(swap_bits(halves[i], 0x0000ff000000ff00, 8), 0x00000000ffff0000, 16);
    memcpy(to, halves, RUN);
}

/* Quantizes `count` floats and then zeros, to store `size` <= 4 * VL values. Returns their sums, lane by lane. */
INLINE ivec quantize_piece(int8_t *to, const float *a, ptrdiff_t count, ptrdiff_t size, vec factor, const int bits) {
    ivec values[4], total = i_splat(0);
    UNROLL for (int v = 0; v < 4; v++) {
        const ivec x = v * VL < count ? u_round(v_mul(v_load_upto(a + v * VL, count - v * VL), factor)) : i_splat(0);
        total = i_add(total, x), values[v] = i_add(x, i_splat(128));
    }
    const ivec bytes = i_xor(b_narrow(values), i_splat(0x80808080));
    UNROLL for (int i = 0; i < 4 * VL; i += RUN)
        if (i < size) store_run(to + i * value_bytes(bits), (const int8_t *)&bytes + i, bits);
    return total;
}

/* Magnitudes are compared as integers, so that a NaN is the largest, and reaches the result through the scale. */
INLINE float largest_magnitude(const float *a, ptrdiff_t count) {
    ivec even = i_splat(0), odd = even;
    ptrdiff_t at = 0;
    ROLLED for (; at + 2 * VL <= count; at += 2 * VL) {
        even = u_signed_max(even, v_bits(v_abs(v_load(a + at))));
        odd = u_signed_max(odd, v_bits(v_abs(v_load(a + at + VL))));
    }
    ROLLED for (; at < count; at += VL) even = u_signed_max(even, v_bits(v_abs(v_load_upto(a + at, count - at))));
    int32_t top;
    even = u_signed_max(even, odd);
    u_signed_largest(even, even, &top, &top);
    return wb_float(top);
}

/* The scales of several blocks are found first, so that their reductions and divisions overlap. */
INLINE void quantize_row(const float *a, ptrdiff_t depth, ptrdiff_t block, ptrdiff_t chunk, int8_t *to, const int bits) {
    enum { TOGETHER = 16 };
    for (ptrdiff_t k = 0; k < depth;) {
        float scales[TOGETHER], factors[TOGETHER];
        int blocks = 0;
        ROLLED for (ptrdiff_t at = k; at < depth && blocks < TOGETHER; at += block, blocks++) {
            const float largest = largest_magnitude(a + at, depth - at < block ? depth - at : block);
            scales[blocks] = largest / 127, factors[blocks] = largest > 0x1p-119f ? 127 / largest : 0;
        }
        ROLLED for (int index = 0; index < blocks; index++) {
            const vec factor = v_splat(factors[index]);
            for (const ptrdiff_t end = depth - k < block ? depth : k + block; k < end; k += chunk) {
                const ptrdiff_t count = !(scales[index] < INFINITY) ? 0 : end - k < chunk ? end - k : chunk;
                ivec total = i_splat(0);
                ptrdiff_t i = 0;
                ROLLED for (; i + 4 * VL <= count; i += 4 * VL)
                    total = i_add(total, quantize_piece(to + i * value_bytes(bits), a + k + i, 4 * VL, 4 * VL, factor, bits));
                ROLLED for (; i < chunk; i += 4 * VL)
                    total = i_add(total, quantize_piece(to + i * value_bytes(bits), a + k + i, count - i, chunk - i, factor, bits));
                to += chunk * value_bytes(bits);
                end_chunk((struct chunk_end *)to, v_total(i_to_float(total)) * -(1 << (bits - 1)), scales[index], bits);
                to += sizeof(struct chunk_end);
            }
        }
    }
}

static void pack_a(const struct gemm_activations *x, void *to) {
    const struct scaled_rows *r = &x->rows;
    const ptrdiff_t row_bytes = packed_row_bytes(r->count, x->block, x->b_bits), chunk = chunk_values(x->block, x->b_bits);
    for (ptrdiff_t row = 0; row < r->rows; row++) {
        const float *a = r->x + row * r->x_stride;
        int8_t *packed = (int8_t *)to + row * row_bytes;
        if (x->b_bits == 8) quantize_row(a, r->count, x->block, chunk, packed, 8);
        else quantize_row(a, r->count, x->block, chunk, packed, x->b_bits == 4 ? 4 : 2);
    }
}

/* For each run, a tile prefetches so many `lines`, which lie `step` bytes apart, from `next` on. */
struct prefetch {
    uintptr_t next, step, lines;
};

/* A tile reads `k` bytes into each row of A, and `done` bytes into each panel. */
struct cursor {
    const int8_t *a[ROWS];
    const uint8_t *b[STREAMS];
    ptrdiff_t k, done;
    struct prefetch ahead;
};

INLINE ivec load_words(const struct cursor *at, int word, int vector) {
    ivec words = v_bits(v_load((const float *)(at->b[vector / NV] + at->done) + word * WIDTH + vector % NV * VL));
    HOLD(words);
    return words;
}

/* Each step takes a word of some vectors of B. Where there are registers for it, it loads those of the next step first. */
INLINE void multiply_words(partial *part, const int first, const struct cursor *at, const int mr, const int nv,
                           const int bits) {
    const int planes = 8 / bits * value_bytes(bits), across = LOADS_AHEAD && HAS_DOT && nv > NV ? 2 * NV : NV;
    const int groups = nv / across, steps = bits / 2 * groups;
    ivec words[2][2 * NV];
    UNROLL for (int step = LOADS_AHEAD ? -1 : 0; step < steps; step++) {
        const int next = LOADS_AHEAD ? step + 1 : step;
        UNROLL for (int v = 0; v < across; v++)
            if (next < steps) words[next & 1][v] = load_words(at, next / groups, next % groups * across + v);
        if (step < 0) continue;
        UNROLL for (int index = 0, turn = step / groups * planes; index < planes; index++, turn++) {
            ivec four[ROWS], plane[2 * NV];
            UNROLL for (int r = 0; r < mr; r++)
                if (LOADS_AHEAD) four[r] = p_four(at->a[r] + at->k, turn);
            UNROLL for (int v = 0; v < across; v++) {
                plane[v] = p_plane(words[step & 1][v], index, bits);
                HOLD(plane[v]);
            }
            UNROLL for (int r = 0; r < mr; r++) {
                partial *sum = part + r * nv + step % groups * across;
                if (!LOADS_AHEAD) four[r] = p_four(at->a[r] + at->k, turn);
                UNROLL for (int v = 0; v < across; v++) sum[v] = p_dot(sum[v], first && !turn, plane[v], four[r], turn, bits);
            }
        }
    }
}

#if defined(HAS_DOT_TWO)
/* Here each step takes two words of a panel. A row's activations are loaded while the row before is multiplied. */
INLINE void multiply_word_pairs(partial *part, const struct cursor *at, const int mr, const int nv) {
    UNROLL for (int word = 0; word < 4; word += 2) {
        ivec words[2][NV], fours[ROWS][2];
        UNROLL for (int first = 0; first < nv; first += NV) {
            UNROLL for (int r = LOADS_AHEAD ? -1 : 0; r < mr; r++) {
                const int next = LOADS_AHEAD ? r + 1 : r;
                UNROLL for (int i = 0; i < 2; i++)
                    if (!first && next < mr) {
                        fours[next][i] = p_four(at->a[next] + at->k, word + i);
                        HOLD(fours[next][i]);
                    }
                UNROLL for (int i = 0; i < 2 * NV; i++)
                    if (!next) words[i / NV][i % NV] = load_words(at, word + i / NV, first + i % NV);
                if (r >= 0) p_dot_two(part + r * nv + first, words, fours[r]);
            }
        }
    }
}
#endif

/* Adds the products of the next run of each of `mr` rows with each of `np` panels. */
INLINE void multiply_run(partial *part, const int first, struct cursor *at, const int mr, const int np, const int bits) {
    const int run_bytes = RUN * bits / 8 * WIDTH;
    if (np > 1) {
        UNROLL for (int p = 0; p < np; p++) fetch_near(at->b[p] + at->done, WEIGHTS_AHEAD, run_bytes);
    } else {
        size_t lines = run_bytes > LINE ? at->ahead.lines : 1;
        ROLLED do {
            fetch((const void *)at->ahead.next, 0, 1);
            at->ahead.next += at->ahead.step;
            KEEP_IN_REGISTER(at->ahead.next);
        } while (--lines);
    }
#if defined(HAS_DOT_TWO)
    if (bits == 8) multiply_word_pairs(part, at, mr, np * NV);
    else
#endif
        multiply_words(part, first, at, mr, np * NV, bits);
    at->k += RUN * value_bytes(bits), at->done += run_bytes;
    KEEP_IN_REGISTER(at->k);
    KEEP_IN_REGISTER(at->done);
}

/* Only instruction sets with wide vectors, which convert them as they load, are given float16 scales. */
INLINE int scale_bytes(const struct gemm_call *g, int bits) { return VL >= 8 && bits < 8 && g->b_half_scales ? 2 : 4; }
INLINE vec load_scales(const char *p, int size) { return size == 2 ? v_load_halves((const uint16_t *)p) : v_load((const float *)p); }

/* A tile's rows past the last are computed from its first. */
INLINE const int8_t *row_at(const struct gemm_call *g, ptrdiff_t row, int r) {
    return (const int8_t *)g->a + (row + r < g->rows ? row + r : row) * g->a_stride;
}

/* The float accumulators of `mr` rows from `row` on, by `np` panels, for the usual zero point. They are touched once
 * for each chunk, so a tall tile leaves them in memory, and gives the registers to the integer ones. */
INLINE void multiply_tile(const struct gemm_call *g, ptrdiff_t apart, ptrdiff_t row, struct prefetch *ahead,
                          vec *result, const int mr, const int np, const int bits) {
    const int nv = np * NV, in_memory = np == 1 ? mr * nv > VREGS / 4 : sizeof(partial) > sizeof(vec) && bits == 8;
    const ptrdiff_t block = g->block, chunk = chunk_values(block, bits);
    struct cursor at = {0};
    if (ahead) at.ahead = *ahead;
    const char *scales[STREAMS];
    const int size = scale_bytes(g, bits);
    volatile vec *const stored = result;
    vec held[MOST];
    UNROLL for (int r = 0; r < mr; r++) at.a[r] = row_at(g, row, r);
    UNROLL for (int p = 0; p < np; p++) {
        const ptrdiff_t column = stream_column(g, p, apart);
        at.b[p] = panel_at(g, column), scales[p] = (const char *)g->b_scales + column * g->blocks * size;
    }
    UNROLL for (int i = 0; i < mr * nv; i++) {
        if (in_memory) stored[i] = v_zero();
        else held[i] = v_zero();
    }
    for (ptrdiff_t left = g->depth, in_block = block, scale_at = 0; left > 0; left -= chunk) {
        const ptrdiff_t end = at.k + chunk * value_bytes(bits);
        partial part[MOST];
        UNROLL for (int i = 0; i < mr * nv; i++) part[i] = p_start((const struct chunk_end *)(at.a[i / nv] + end), bits);
        if (longest_chunk(bits) == 2 * RUN) {
            multiply_run(part, 1, &at, mr, np, bits);
            if (__builtin_expect(chunk > RUN, 1)) multiply_run(part, 0, &at, mr, np, bits);
        } else {
            ROLLED do multiply_run(part, 0, &at, mr, np, bits);
            while (at.k < end);
        }

        /* Each of these steps runs over several accumulators, so that an in-order core need not wait. */
        const int together = VREGS == 32 && mr * nv % 4 == 0 ? 4 : NV;
        vec total[MOST], scale[STREAMS * NV];
        UNROLL for (int p = 0; p < np; p++) fetch_near(scales[p] + scale_at, WEIGHTS_AHEAD, 4 * WIDTH);
        UNROLL for (int first = 0; first < mr * nv; first += together) {
            const int stop = first + together;
            UNROLL for (int i = first; i < stop; i++) {
                if (i < nv) scale[i] = load_scales(scales[i / NV] + scale_at + i % NV * VL * size, size);
                total[i] = p_total(part[i], (const struct chunk_end *)(at.a[i / nv] + at.k), bits);
            }
            if (in_memory) UNROLL for (int i = first; i < stop; i++) held[i] = stored[i];
            UNROLL for (int i = first; i < stop; i++) held[i] = v_accumulate(total[i], scale[i % nv], held[i]);
            if (in_memory) UNROLL for (int i = first; i < stop; i++) stored[i] = held[i];
        }
        at.k += sizeof(struct chunk_end);
        if (!(in_block -= chunk)) in_block = block, scale_at += WIDTH * size;
    }
    if (!in_memory) UNROLL for (int i = 0; i < mr * nv; i++) result[i] = held[i];
    if (ahead) ahead->next = at.ahead.next;
}

/* Adds what a panel's own zero points change in the accumulators of `mr` rows. */
INLINE void add_zero_terms(const struct gemm_call *g, ptrdiff_t column, ptrdiff_t row, vec *accumulators,
                           const int mr) {
    const ptrdiff_t chunk = chunk_values(g->block, g->b_bits), chunk_bytes = chunk * value_bytes(g->b_bits);
    const int size = scale_bytes(g, g->b_bits);
    const vec share = v_splat(2.0f / (1 << g->b_bits));
    vec sum[MOST];
    UNROLL for (int i = 0; i < mr * NV; i++) sum[i] = accumulators[i];
    for (ptrdiff_t left = g->depth, in_block = g->block, k = chunk_bytes, at = column * g->blocks; left > 0; left -= chunk) {
        UNROLL for (int v = 0; v < NV; v++) {
            /* This is how far the zero point is from the usual one, as a share of that. */
            const vec excess = v_fma(zeros_at(g, at + v * VL, g->b_bits), share, v_splat(-1));
            const vec weight = v_mul(excess, load_scales((const char *)g->b_scales + (at + v * VL) * size, size));
            UNROLL for (int r = 0; r < mr; r++) {
                const struct chunk_end *end = (const struct chunk_end *)(row_at(g, row, r) + k);
                sum[r * NV + v] = v_fma(weight, v_splat(end->scaled_offset), sum[r * NV + v]);
            }
        }
        k += chunk_bytes + sizeof(struct chunk_end);
        if (!(in_block -= chunk)) in_block = g->block, at += WIDTH;
    }
    UNROLL for (int i = 0; i < mr * NV; i++) accumulators[i] = sum[i];
}

/* Finishes and stores the accumulators of `count` rows, from `row` on, of the panel at `column`. */
NOINLINE void store_rows(const struct gemm_call *call, const vec *accumulators, ptrdiff_t row, ptrdiff_t count,
                         ptrdiff_t column) {
    vec bias[NV];
    UNROLL for (int v = 0; v < NV; v++) bias[v] = bias_at(call, column + v * VL);
    if (call->columns - column >= WIDTH && !call->epilogue.kind && !call->epilogue.affine) {
        const ptrdiff_t c_stride = call->c_stride, addend_stride = call->addend_stride;
        const float *const addend = call->addend;
        float *const c = call->c;
        ROLLED for (; count; count--, row++, accumulators += NV)
            UNROLL for (int v = 0; v < NV; v++) {
                vec y = v_add(accumulators[v], bias[v]);
                if (addend) y = v_add(y, v_load(addend + row * addend_stride + column + v * VL));
                v_store(c + row * c_stride + column + v * VL, y);
            }
    }
    ROLLED for (; count; count--, row++, accumulators += NV) {
        vec y[NV];
        UNROLL for (int v = 0; v < NV; v++) y[v] = v_add(accumulators[v], bias[v]);
        store_row(call, row, column, y, NV);
    }
}

/* Computes a tile of the full height, or else of half of it. Each width of weights has a function of its own. */
#define TILES(bits)                                                                                                \
    NOINLINE void multiply_tile_##bits(const struct gemm_call *g, ptrdiff_t row, int full, struct prefetch *ahead, \
                                       vec *accumulators) {                                                        \
        if (full) multiply_tile(g, 0, row, ahead, accumulators, tile_rows(bits), 1, bits);                         \
        else multiply_tile(g, 0, row, ahead, accumulators, tile_rows(bits) / 2, 1, bits);                          \
    }
TILES(8)
TILES(4)
TILES(2)

static void panel(const struct gemm_call *g) {
    const int bits = g->b_bits, mr = tile_rows(bits);
    /* The tiles share the prefetching of the next panel. */
    const size_t tiles = (g->rows + mr - 1) / mr, share = (RUN * bits / 8 * WIDTH + tiles - 1) / tiles;
    const size_t lines = (share + LINE - 1) / LINE;
    struct prefetch ahead = {(uintptr_t)(g->ahead ? g->ahead : g->b), (share + lines - 1) / lines, lines};
    for (ptrdiff_t row = 0; row < g->rows; row += mr) {
        const ptrdiff_t count = g->rows - row < mr ? g->rows - row : mr;
        vec accumulators[MOST];
        if (bits == 8) multiply_tile_8(g, row, count > mr / 2, &ahead, accumulators);
        else if (bits == 4) multiply_tile_4(g, row, count > mr / 2, &ahead, accumulators);
        else multiply_tile_2(g, row, count > mr / 2, &ahead, accumulators);
        if (g->b_zeros) {
            ptrdiff_t r = 0;
            ROLLED for (; r + 4 <= count; r += 4) add_zero_terms(g, 0, row + r, accumulators + r * NV, 4);
            ROLLED for (; r < count; r++) add_zero_terms(g, 0, row + r, accumulators + r * NV, 1);
        }
        store_rows(g, accumulators, row, count, 0);
    }
}

static void row(const struct gemm_call *g, ptrdiff_t apart) {
    vec accumulators[MOST];
    if (g->b_bits == 8) multiply_tile(g, apart, 0, NULL, accumulators, 1, STREAMS, 8);
    else if (g->b_bits == 4) multiply_tile(g, apart, 0, NULL, accumulators, 1, STREAMS, 4);
    else multiply_tile(g, apart, 0, NULL, accumulators, 1, STREAMS, 2);
    ROLLED for (int p = 0; p < STREAMS; p++) {
        if (p * apart >= g->columns) break;
        if (g->b_zeros) add_zero_terms(g, p * apart, 0, accumulators + p * NV, 1);
        store_rows(g, accumulators + p * NV, 0, 1, p * apart);
    }
}

GEMM(int8_blocks) = {
    .a_itemsize = 1, .itemsize = sizeof(float), .accumulates_integers = 1,
    .lanes = VL, .kr = 4, .mr = {[NV - 1] = ROWS}, .signed_bytes = SIGNED_BYTES,
    .packed_row_bytes = packed_row_bytes, .pack_a = pack_a,
    .panel = panel, .streams = STREAMS, .row = row,
};
