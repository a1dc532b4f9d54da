#include "vec_math.h"

#include "attention.h"

/* A core reads memory half as fast again from four places at once, so the cache is taken by its quarters. */
enum { STREAMS = 4, ROWS_AHEAD = 2, LINE_FLOATS = 16 };

INLINE void fetch_ahead(const struct attention_call *a, const float *row) {
    const uintptr_t ahead = (uintptr_t)row + ROWS_AHEAD * a->cache_stride * sizeof(float);
    for (ptrdiff_t i = 0; i < a->size; i += LINE_FLOATS) __builtin_prefetch((const void *)(ahead + i * sizeof(float)));
}

static void score(const struct attention_call *call, float scale) {
    const struct attention_call a = *call;
    const ptrdiff_t quarter = (a.count + STREAMS - 1) / STREAMS, whole = a.size / VL * VL;
    for (ptrdiff_t i = 0; i < quarter; i++) {
        ptrdiff_t at[STREAMS];
        const float *key[STREAMS];
        EACH(s, STREAMS) {
            at[s] = s * quarter + i < a.count ? s * quarter + i : i;
            fetch_ahead(&a, key[s] = a.cache + at[s] * a.cache_stride);
        }
        for (ptrdiff_t r = 0; r < a.rows; r++) {
            const float *q = a.x + r * a.x_stride;
            vec sum[STREAMS];
            EACH(s, STREAMS) sum[s] = v_zero();
            for (ptrdiff_t k = 0; k < whole; k += VL)
                EACH(s, STREAMS) sum[s] = v_fma(v_load(key[s] + k), v_load(q + k), sum[s]);
            if (whole < a.size) {
                const vec rest = v_load_part(q + whole, a.size - whole);
                EACH(s, STREAMS) sum[s] = v_fma(v_load_part(key[s] + whole, a.size - whole), rest, sum[s]);
            }
            vec all = v_add_pairs(v_add_pairs(sum[0], sum[1]), v_add_pairs(sum[2], sum[3]));
            UNROLL for (int lanes = VL; lanes > STREAMS; lanes /= 2) all = v_add_pairs(all, all);
            float totals[VL];
            v_store(totals, v_mul(all, v_splat(scale)));
            EACH(s, STREAMS) a.y[r * a.y_stride + at[s]] = totals[s];
        }
    }
}

/* Adds the share of `n` rows of values. */
INLINE void include(const struct attention_call *a, const ptrdiff_t *at, const int n) {
    const float *value[2 * STREAMS];
    EACH(j, n) fetch_ahead(a, value[j] = a->cache + at[j] * a->cache_stride);
    for (ptrdiff_t r = 0; r < a->rows; r++) {
        float *y = a->y + r * a->y_stride;
        vec weight[2 * STREAMS];
        EACH(j, n) weight[j] = v_splat(a->x[r * a->x_stride + at[j]]);
        ptrdiff_t k = 0;
        for (; k + VL <= a->size; k += VL) {
            vec sum = v_load(y + k);
            EACH(j, n) sum = v_fma(v_load(value[j] + k), weight[j], sum);
            v_store(y + k, sum);
        }
        if (k < a->size) {
            vec sum = v_load_part(y + k, a->size - k);
            EACH(j, n) sum = v_fma(v_load_part(value[j] + k, a->size - k), weight[j], sum);
            v_store_part(y + k, sum, a->size - k);
        }
    }
}

static void mix(const struct attention_call *call) {
    const struct attention_call a = *call;
    const ptrdiff_t quarter = a.count / (2 * STREAMS) * 2;
    for (ptrdiff_t r = 0; r < a.rows; r++) memset(a.y + r * a.y_stride, 0, a.size * sizeof(float));
    for (ptrdiff_t i = 0; i < quarter; i += 2) {
        ptrdiff_t at[2 * STREAMS];
        EACH(j, 2 * STREAMS) at[j] = j / 2 * quarter + i + j % 2;
        include(&a, at, 2 * STREAMS);
    }
    for (ptrdiff_t i = STREAMS * quarter; i < a.count; i++) include(&a, &i, 1);
}

MICROKERNELS(attention) = {score, mix};
