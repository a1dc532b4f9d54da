#include "codes.h"
#include "vec_math.h"

#include "attention.h"

/* The accumulators of a tile are MR rows by NR keys, or by NR vectors of a value. */
enum { MR = 3, NR = 4 };

/* A core reads memory half as fast again from four places at once. So while a block of the cache is computed in order,
 * the next is prefetched from its four quarters in turn. At a head size of 64, each quarter is a page.
 */
enum { BLOCK = 64, STREAMS = 4, LINE_BYTES = 64 };

INLINE const char *row_at(const struct attention_call *a, ptrdiff_t row, const int half) {
    return (const char *)a->cache + row * a->cache_stride * (half ? 2 : 4);
}

/* Prefetches `count` elements, from `first` on, of the row of the next block that is paired with `row`. */
INLINE void prefetch(const struct attention_call *a, size_t row, ptrdiff_t first, ptrdiff_t count, const int half) {
    const size_t itemsize = half ? 2 : 4;
    const size_t ahead = (row / BLOCK + 1) * BLOCK + row % STREAMS * (BLOCK / STREAMS) + row % BLOCK / STREAMS;
    const uintptr_t start = (uintptr_t)a->cache + (ahead * a->cache_stride + first) * itemsize;
    for (size_t i = 0; i < count * itemsize; i += LINE_BYTES) __builtin_prefetch((const void *)(start + i));
}

/* Loads up to VL elements of a row of the cache, from `first` on. */
INLINE vec load(const char *row, ptrdiff_t first, ptrdiff_t count, const int half) {
    if (!half) return v_load_upto((const float *)row + first, count);
    if (count >= VL) return v_load_halves((const uint16_t *)row + first);
    uint16_t padded[VL] = {0};
    ROLLED for (ptrdiff_t i = 0; i < count; i++) padded[i] = ((const uint16_t *)row)[first + i];
    return v_load_halves(padded);
}

/* A tile at the edge repeats its last row or key. */
INLINE ptrdiff_t at_most(ptrdiff_t index, ptrdiff_t count) { return index < count ? index : count - 1; }

INLINE void add_products(vec sums[MR][NR], const float *const *q, const char *const *key, ptrdiff_t first,
                         ptrdiff_t count, const int mr, const int half) {
    vec queries[MR];
    EACH(r, mr) queries[r] = v_load_upto(q[r] + first, count);
    EACH(n, NR) {
        const vec k = load(key[n], first, count, half);
        EACH(r, mr) sums[r][n] = v_fma(k, queries[r], sums[r][n]);
    }
}

/* Scores `mr` rows against VL keys. */
INLINE void score_tile(const struct attention_call *a, float scale, ptrdiff_t row, ptrdiff_t first, const int mr,
                       const int half) {
    const ptrdiff_t whole = a->size / VL * VL;
    const float *q[MR];
    vec partial[MR][VL / NR];
    EACH(r, mr) q[r] = a->x + at_most(row + r, a->rows) * a->x_stride;
    ROLLED for (int part = 0; part < VL / NR; part++) {
        const char *key[NR];
        vec sums[MR][NR];
        EACH(n, NR) {
            key[n] = row_at(a, at_most(first + part * NR + n, a->count), half);
            if (!row) prefetch(a, first + part * NR + n, 0, a->size, half);
            EACH(r, mr) sums[r][n] = v_zero();
        }
        ROLLED for (ptrdiff_t k = 0; k < whole; k += VL) add_products(sums, q, key, k, VL, mr, half);
        if (whole < a->size) add_products(sums, q, key, whole, a->size - whole, mr, half);
        EACH(r, mr)
            partial[r][part] = v_add_pairs(v_add_pairs(sums[r][0], sums[r][1]), v_add_pairs(sums[r][2], sums[r][3]));
    }
    EACH(r, mr) {
        UNROLL for (int parts = VL / NR / 2; parts; parts /= 2)
            EACH(i, parts) partial[r][i] = v_add_pairs(partial[r][2 * i], partial[r][2 * i + 1]);
        float *y = a->y + at_most(row + r, a->rows) * a->y_stride + first;
        v_store_upto(y, v_mul(partial[r][0], v_splat(scale)), a->count - first);
    }
}

INLINE void score_as(const struct attention_call *a, float scale, const int half) {
    for (ptrdiff_t first = 0; first < a->count; first += VL) {
        ptrdiff_t row = 0;
        for (; row + 1 < a->rows; row += MR) score_tile(a, scale, row, first, MR, half);
        if (row < a->rows) score_tile(a, scale, row, first, 1, half);
    }
}

static void score(const struct attention_call *call, float scale) {
    const struct attention_call a = *call;
    a.half ? score_as(&a, scale, 1) : score_as(&a, scale, 0);
}

/* Adds the values from `first` to `stop` to `mr` rows by `nr` vectors. A single vector has only `count` lanes. */
INLINE void mix_tile(const struct attention_call *a, ptrdiff_t row, ptrdiff_t column, ptrdiff_t first, ptrdiff_t stop,
                     const int mr, const int nr, ptrdiff_t count, const int half) {
    const float *weights[MR];
    float *y[MR];
    vec sums[MR][NR];
    EACH(r, mr) {
        weights[r] = a->x + at_most(row + r, a->rows) * a->x_stride;
        y[r] = a->y + at_most(row + r, a->rows) * a->y_stride + column;
        EACH(n, nr) sums[r][n] = first ? v_load_upto(y[r] + n * VL, count) : v_zero();
    }
    ROLLED for (ptrdiff_t key = first; key < stop; key++) {
        vec weight[MR];
        if (!row) prefetch(a, key, column, nr * VL, half);
        EACH(r, mr) weight[r] = v_splat(weights[r][key]);
        EACH(n, nr) {
            const vec value = load(row_at(a, key, half), column + n * VL, count, half);
            EACH(r, mr) sums[r][n] = v_fma(value, weight[r], sums[r][n]);
        }
    }
    EACH(r, mr) EACH(n, nr) v_store_upto(y[r] + n * VL, sums[r][n], count);
}

INLINE void mix_rows(const struct attention_call *a, ptrdiff_t row, ptrdiff_t first, ptrdiff_t stop, const int mr,
                     const int half) {
    ptrdiff_t column = 0;
    for (; column + NR * VL <= a->size; column += NR * VL) mix_tile(a, row, column, first, stop, mr, NR, VL, half);
    for (; column < a->size; column += VL) mix_tile(a, row, column, first, stop, mr, 1, a->size - column, half);
}

INLINE void mix_as(const struct attention_call *a, const int half) {
    for (ptrdiff_t first = 0; first < a->count; first += BLOCK) {
        const ptrdiff_t stop = first + BLOCK < a->count ? first + BLOCK : a->count;
        ptrdiff_t row = 0;
        for (; row + 1 < a->rows; row += MR) mix_rows(a, row, first, stop, MR, half);
        if (row < a->rows) mix_rows(a, row, first, stop, 1, half);
    }
}

static void mix(const struct attention_call *call) {
    const struct attention_call a = *call;
    a.half ? mix_as(&a, 1) : mix_as(&a, 0);
}

MICROKERNELS(attention) = {score, mix};
