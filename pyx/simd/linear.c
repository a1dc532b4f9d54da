#include "quantize_rows.h"

static void quantize(const struct quantization *q, const struct scaled_rows *x, uint8_t *y, ptrdiff_t y_stride,
                     int is_signed) {
    round_all(q, *x, y, y_stride, is_signed, 0);
}

INLINE vec look_up(const float *table, ivec index) {
#if defined(WB_AVX512)
    return _mm512_i32gather_ps(index, table, 4);
#elif defined(WB_AVX2)
    return _mm256_i32gather_ps(table, index, 4);
#else
    return (vec){table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
#endif
}

INLINE void requantize_part(const struct steps *s, const struct scaled_rows *r, float *y, ptrdiff_t at, ptrdiff_t count,
                            const float *table, const enum scaling scaling) {
    vec step = to_steps(s, r->x, r->factors, at, count, scaling), value = v_sub(step, v_splat(ROUNDER));
    if (scaling == ANY) value = table ? look_up(table, i_add(v_bits(step), s->origin)) : v_mul(value, s->scale);
    v_store_upto(y + at, value, count);
}

INLINE void requantize_as(const struct steps *s, struct scaled_rows r, float *y, const float *table,
                          const enum scaling scaling) {
    for (; r.rows > 0; r.rows--, r.x += r.x_stride, y += r.x_stride) {
        ptrdiff_t i = 0;
        for (; scaling == UNIT && i + 4 * VL <= r.count; i += 4 * VL)
            UNROLL for (int v = 0; v < 4; v++) requantize_part(s, &r, y, i + v * VL, VL, table, scaling);
        ROLLED for (; i + VL <= r.count; i += VL) requantize_part(s, &r, y, i, VL, table, scaling);
        if (i < r.count) requantize_part(s, &r, y, i, r.count - i, table, scaling);
    }
}

static void requantize(const struct quantization *q, const struct scaled_rows *x, float *y, const float *table) {
    const struct steps s = steps_of(q);
    struct scaled_rows r = *x;
    if (!r.factors && r.x_stride == r.count) r.count *= r.rows, r.rows = 1;
    r.factors && q->scale == 1 && !table ? requantize_as(&s, r, y, NULL, UNIT) : requantize_as(&s, r, y, table, ANY);
}

static void extent(float y[2], const float *x, ptrdiff_t count) {
    vec low[4], high[4];
    UNROLL for (int v = 0; v < 4; v++) low[v] = high[v] = v_zero();
    ptrdiff_t i = 0;
    for (; i + 4 * VL <= count; i += 4 * VL) {
        UNROLL for (int v = 0; v < 4; v++) {
            vec value = v_load(x + i + v * VL);
            low[v] = at_most(value, low[v]), high[v] = at_least(value, high[v]);
        }
    }
    float least = -v_largest(v_abs(v_min(v_min(low[0], low[1]), v_min(low[2], low[3]))));
    float greatest = v_largest(v_max(v_max(high[0], high[1]), v_max(high[2], high[3])));
#if defined(WB_NEON) && !defined(__aarch64__)
    /* The vector unit takes subnormals for zero, which matters only if everything is nearly as small. */
    if (greatest - least < 0x1p-100f) i = 0;
#endif
    ROLLED for (; i < count; i++) {
        least = x[i] < least ? x[i] : least;
        greatest = x[i] > greatest ? x[i] : greatest;
    }
    y[0] = least, y[1] = greatest;
}

MICROKERNELS(linear) = {quantize, requantize, extent};
