#include "bytes.h"
#include "vec_math.h"

#include "attention.h"

/* The accumulators of a tile are MR rows by NR vectors: of keys, or of the elements of a value. */
enum { MR = 3, NR = 4 };

/* Keys are transposed into a panel of so many of them by so many of their elements. It fits a first-level cache. */
enum { PANEL_KEYS = NR * VL, PANEL_DEPTH = 64 };

/* A core reads memory half as fast again from four places at once. So while a block of the cache is computed in order,
 * the next is prefetched from its four quarters in turn. At a head size of 64, each quarter is a page.
 */
enum { BLOCK = 64, STREAMS = 4, LINE_BYTES = 64 };

INLINE const char *row_at(const struct attention_call *a, ptrdiff_t row, const int half) {
    return (const char *)a->cache + row * a->cache_stride * (half ? 2 : 4);
}

/* Prefetches `count` elements, from `first` on, of the row of the next block that is paired with `row`. The pages after
 * the last row have never been touched, so each prefetch there would walk the page tables in vain. */
INLINE void prefetch(const struct attention_call *a, size_t row, ptrdiff_t first, ptrdiff_t count, const int half) {
    const size_t itemsize = half ? 2 : 4, block = (row / BLOCK + 1) * BLOCK, rows = a->count;
    const size_t ahead = (block < rows ? block : 0) + row % STREAMS * (BLOCK / STREAMS) + row % BLOCK / STREAMS;
    if (ahead >= rows) return;
    const uintptr_t start = (uintptr_t)(block < rows ? a->cache : a->next) + (ahead * a->cache_stride + first) * itemsize;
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

INLINE ptrdiff_t row_tiles(const struct attention_call *a) { return (a->rows + MR - 1) / MR; }

/* A tile at the edge repeats its last row or key. */
INLINE ptrdiff_t at_most(ptrdiff_t index, ptrdiff_t count) { return index < count ? index : count - 1; }

/* Transposes `depth` elements, from `start` on, of the VL keys from `first` on. */
INLINE void pack_keys(const struct attention_call *a, float *panel, ptrdiff_t first, ptrdiff_t start, ptrdiff_t depth,
                      const int half) {
    for (ptrdiff_t k = 0; k < depth; k += VL) {
        vec square[VL];
        if (first + VL <= a->count && k + VL <= depth) {
            EACH(i, VL) square[i] = load(row_at(a, first + i, half), start + k, VL, half);
        } else {
            vec edge[VL];
            ROLLED for (int i = 0; i < VL; i++)
                edge[i] = load(row_at(a, at_most(first + i, a->count), half), start + k, depth - k, half);
            EACH(i, VL) square[i] = edge[i];
        }
        v_transpose(square);
        EACH(i, VL) v_store(panel + (k + i) * PANEL_KEYS, square[i]);
    }
}

/* Adds a panel's products to the scores of `mr` rows against the keys from `first` on. */
INLINE void score_tile(const struct attention_call *a, float scale, const float *panel, ptrdiff_t row, ptrdiff_t first,
                       ptrdiff_t start, ptrdiff_t depth, const int mr) {
    const ptrdiff_t keys = a->count - first;
    const float *q[MR];
    float *y[MR];
    vec acc[MR][NR];
    EACH(r, mr) {
        q[r] = a->x + at_most(row + r, a->rows) * a->x_stride + start;
        y[r] = a->y + at_most(row + r, a->rows) * a->y_stride + first;
        EACH(n, NR) acc[r][n] = start && n * VL < keys ? v_load_upto(y[r] + n * VL, keys - n * VL) : v_zero();
    }
    ROLLED for (ptrdiff_t k = 0; k < depth; k++) {
        vec query[MR];
        EACH(r, mr) query[r] = v_splat(q[r][k]);
        EACH(n, NR) {
            const vec key = v_load(panel + k * PANEL_KEYS + n * VL);
            EACH(r, mr) acc[r][n] = v_fma(key, query[r], acc[r][n]);
        }
    }
    const vec factor = v_splat(start + depth == a->size ? scale : 1);
    EACH(r, mr) EACH(n, NR) if (n * VL < keys) v_store_upto(y[r] + n * VL, v_mul(acc[r][n], factor), keys - n * VL);
}

INLINE void score_as(const struct attention_call *a, float scale, const int half) {
    _Alignas(LINE_BYTES) float panel[PANEL_DEPTH * PANEL_KEYS];
    const ptrdiff_t turns = NR + row_tiles(a);
    for (ptrdiff_t first = 0; first < a->count; first += PANEL_KEYS) {
        for (ptrdiff_t start = 0; start < a->size; start += PANEL_DEPTH) {
            const ptrdiff_t depth = a->size - start < PANEL_DEPTH ? a->size - start : PANEL_DEPTH;
            /* The first turns fill the panel, and the others use it. Each prefetches a share, so memory never idles. */
            ROLLED for (ptrdiff_t turn = 0, row = -NR * MR, key = 0; turn < turns; turn++, row += MR) {
                ROLLED for (; key * turns < (turn + 1) * PANEL_KEYS; key++) prefetch(a, first + key, start, depth, half);
                if (turn < NR) pack_keys(a, panel + turn * VL, first + turn * VL, start, depth, half);
                else if (row + 1 < a->rows) score_tile(a, scale, panel, row, first, start, depth, MR);
                else score_tile(a, scale, panel, row, first, start, depth, 1);
            }
        }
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
    vec acc[MR][NR];
    EACH(r, mr) {
        weights[r] = a->x + at_most(row + r, a->rows) * a->x_stride;
        y[r] = a->y + at_most(row + r, a->rows) * a->y_stride + column;
        EACH(n, nr) acc[r][n] = first ? v_load_upto(y[r] + n * VL, count) : v_zero();
    }
    /* The tiles of a block take turns to prefetch. */
    ROLLED for (ptrdiff_t key = first, due = first + row / MR; key < stop; key++) {
        vec weight[MR];
        if (key == due) prefetch(a, key, column, nr * VL, half), due += row_tiles(a);
        EACH(r, mr) weight[r] = v_splat(weights[r][key]);
        EACH(n, nr) {
            const vec value = load(row_at(a, key, half), column + n * VL, count, half);
            EACH(r, mr) acc[r][n] = v_fma(value, weight[r], acc[r][n]);
        }
    }
    EACH(r, mr) EACH(n, nr) v_store_upto(y[r] + n * VL, acc[r][n], count);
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
