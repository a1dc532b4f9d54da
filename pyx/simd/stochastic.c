#include "bytes.h"

#include "formats.h"

extern const struct stochastic_microkernels wb_stochastic_generic;

/* The noise is a hash of the row's key and of a counter, so it depends on neither the threads nor the vector length.
 * One hash gives 16 bits each to bytes j and j + 16 of a plane, where j % 32 < 16. Its counter is
 * (j / 32 * 8 + plane) * 16 + j % 16. The multipliers are those of Chris Wellons's lowbias32. */
#define GOLDEN 0x9e3779b9u
enum { VECTORS = VL == 4 ? 8 : 4, BLOCK = VECTORS * VL };

/* x is the counter times GOLDEN, plus half of the key. The other half keeps rows apart whose x happen to meet. */
INLINE ivec hash(ivec x, ivec key) {
    x = i_add(u_mul(i_xor(x, u_shift_right(x, 16)), i_splat(0x7feb352d)), key);
    x = u_mul(i_xor(x, u_shift_right(x, 15)), i_splat((int32_t)0x846ca68bu));
    return i_xor(x, u_shift_right(x, 16));
}

struct row {
    vec low, factor;
    ivec top, key;
    int bits;
};

/* Shifts the quantized values of n <= BLOCK elements in below those of the later planes. With noise, the factor and the top are
 * in fixed point, with 16 bits of fraction, and the addition is exact: a value on the grid never moves. */
INLINE void add_plane(ivec values[VECTORS], const float *x, ptrdiff_t n, const struct row *row, ivec counter, int random,
                      int single) {
    ivec noise[VECTORS];
    UNROLL for (int i = 0; i < VECTORS; i++) {
        int j = i * VL;
        ivec level = i_splat(0);
        if (j < n) {
            level = u_round(v_mul(v_sub(v_load_padded(x + j, n - j, row->low), row->low), row->factor));
            level = u_min(level, row->top);
            if (random && j % 32 < 16) {
                ivec both = hash(i_add(counter, i_splat((j / 32 * 128 + j % 16) * GOLDEN)), row->key);
                noise[i] = i_and(both, i_splat(0xffff)), noise[i + 16 / VL] = u_shift_right(both, 16);
            }
            if (random) level = u_shift_right(i_add(level, noise[i]), 16);
        }
        values[i] = single ? level : i_or(i_shift_left(values[i], row->bits), level);
    }
}

INLINE void encode_row(uint8_t *y, ptrdiff_t size, const float *x, ptrdiff_t n, int bits, float low, float factor,
                       uint64_t key, int random, ptrdiff_t ahead) {
    struct row row = {v_splat(low), v_splat(random ? factor * 65536 : factor),
                      i_splat(((1 << bits) - 1) << (random ? 16 : 0)), i_splat(key >> 32), bits};
    ivec first = i_add(u_mul(u_lanes(), i_splat(GOLDEN)), i_splat(key));
    for (ptrdiff_t j = 0; j < size; j += BLOCK, first = i_add(first, i_splat(BLOCK * 4 * GOLDEN))) {
        ivec values[VECTORS];
        ptrdiff_t bytes = size - j < BLOCK ? size - j : BLOCK;
        UNROLL for (int i = 0; i < VECTORS; i++) values[i] = i_splat(0);
        if (bits == 8 && bytes == BLOCK) {
            fetch(x + j, ahead, 4 * BLOCK);
            add_plane(values, x + j, BLOCK, &row, first, random, 1);
        } else if (bits == 4 && size + j + BLOCK <= n) {
            fetch(x + j, ahead, 4 * BLOCK), fetch(x + size + j, ahead, 4 * BLOCK);
            add_plane(values, x + size + j, BLOCK, &row, i_add(first, i_splat(16 * GOLDEN)), random, 1);
            add_plane(values, x + j, BLOCK, &row, first, random, 0);
        } else
            for (int plane = 8 / bits - 1; plane >= 0; plane--) {
                ptrdiff_t start = plane * size + j, count = n - start < bytes ? n - start : bytes;
                if (count <= 0) continue;
                ivec counter = i_add(first, i_splat(plane * 16 * GOLDEN));
                fetch(x + start, ahead, 4 * BLOCK);
                if (count == BLOCK) add_plane(values, x + start, BLOCK, &row, counter, random, 0);
                else add_plane(values, x + start, count, &row, counter, random, 0);
            }
        UNROLL for (int i = 0; i < BLOCK; i += 4 * VL) {
            if (bytes >= i + 4 * VL) b_store(y + j + i, b_narrow(values + i / VL), 4 * VL);
            else if (bytes > i) b_store(y + j + i, b_narrow(values + i / VL), bytes - i);
        }
    }
}

static void encode(uint8_t *y, ptrdiff_t size, const float *x, ptrdiff_t n, int bits, float low, float factor,
                   const uint64_t *key, ptrdiff_t ahead) {
    if (is_flushed(factor)) wb_stochastic_generic.encode(y, size, x, n, bits, low, factor, key, ahead);
    else if (key) encode_row(y, size, x, n, bits, low, factor, *key, 1, ahead);
    else encode_row(y, size, x, n, bits, low, factor, 0, 0, ahead);
}

INLINE vec decoded(const uint8_t *x, ptrdiff_t n, int shift, ivec mask, vec step, vec low) {
    return v_add(v_mul(u_to_float(i_and(u_shift_right(u_unpack(x, n, 8), shift), mask)), step), low);
}

static void decode(float *y, const uint8_t *x, ptrdiff_t size, ptrdiff_t n, int bits, float step, float low) {
    if (is_flushed(low)) return wb_stochastic_generic.decode(y, x, size, n, bits, step, low);
    ivec mask = i_splat((1 << bits) - 1);
    vec steps = v_splat(step), lows = v_splat(low);
    for (int shift = 0; n > 0; shift += bits) {
        ptrdiff_t count = n < size ? n : size, j = 0;
        for (; j + 16 <= count; j += 16) {
            fetch(y + j, FAR, 64);
            UNROLL for (int i = 0; i < 16; i += VL) v_store(y + j + i, decoded(x + j + i, VL, shift, mask, steps, lows));
        }
        for (; j + VL <= count; j += VL) v_store(y + j, decoded(x + j, VL, shift, mask, steps, lows));
        if (j < count && j) v_store(y + count - VL, decoded(x + count - VL, VL, shift, mask, steps, lows));
        else if (j < count) v_store_part(y, decoded(x, count, shift, mask, steps, lows), count);
        y += count, n -= count;
    }
}

MICROKERNELS(stochastic) = {encode, decode};
