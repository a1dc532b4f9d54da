#include "dot.h"

#include "linear.h"

/* The greater or the lesser, and `bound` if x is NaN. */
#if defined(WB_AVX2) || defined(WB_AVX512)
INLINE vec at_least(vec x, vec bound) { return v_max(x, bound); }
INLINE vec at_most(vec x, vec bound) { return v_min(x, bound); }
#else
INLINE vec at_least(vec x, vec bound) { return v_if_less(bound, x, x, bound); }
INLINE vec at_most(vec x, vec bound) { return v_if_less(x, bound, x, bound); }
#endif

/* How a float becomes a number of steps. The loops have one copy for UNIT, which is what Weebill's quantizer writes. */
enum scaling {
    ANY,  /* as `struct steps` says, and by the factors if there are any */
    UNIT, /* by the factors alone: the scale is 1 */
};

struct steps {
    vec scale, reciprocal, low, high;
    ivec origin; /* takes a rounded number's bits to its count from `low` */
    int divides;
};

INLINE struct steps steps_of(const struct quantization *g) {
    int ordinary = g->scale > 0x1p-100f && g->scale < 0x1p100f, power_of_two = !(wb_bits(g->scale) << 9);
    return (struct steps){v_splat(g->scale),
                          v_splat(1 / g->scale),
                          v_splat(g->low),
                          v_splat(g->high),
                          i_splat(-(int32_t)wb_bits(ROUNDER + g->low)),
                          !(ordinary && (g->already_quantized || power_of_two))};
}

/* The steps of up to `count` floats from x[at] on, plus ROUNDER. */
INLINE vec rounded(const struct steps *s, const float *x, const float *factors, ptrdiff_t at, ptrdiff_t count,
                   const enum scaling scaling) {
    vec value = v_load_upto(x + at, count);
    if (scaling == UNIT || factors) value = v_mul(value, v_load_upto(factors + at, count));
    if (scaling == ANY) value = s->divides ? v_div(value, s->scale) : v_mul(value, s->reciprocal);
    return v_add(v_min(at_least(value, s->low), s->high), v_splat(ROUNDER));
}

/* The codes, from 0 up, of `count` floats from x[at] on. Those of zeros follow, up to four vectors. */
INLINE void four_codes(const struct steps *s, ivec codes[4], const float *x, const float *factors, ptrdiff_t at,
                       ptrdiff_t count, const enum scaling scaling) {
    UNROLL for (int i = 0; i < 4; i++) {
        vec step = v_splat(ROUNDER);
        if (i == 0 || i * VL < count) step = rounded(s, x, factors, at + i * VL, count - i * VL, scaling);
        codes[i] = i_add(v_bits(step), s->origin);
    }
}

INLINE void store_bytes(uint8_t *y, const ivec codes[4], ptrdiff_t count, int is_signed) {
    b_store(y, is_signed ? i_xor(b_narrow(codes), i_splat((int32_t)0x80808080)) : b_narrow(codes), count);
}

/* `count` activations and those that fill up their last word; or, unless `packs`, so many bytes. */
INLINE void store_some(void *row, ptrdiff_t at, const ivec codes[4], ptrdiff_t count, int is_signed, const int packs) {
    if (packs) count = (count + GROUP - 1) & -GROUP;
#if !defined(WB_VNNI) && !defined(WB_NEON) && !defined(WB_PAIRED)
    if (packs) {
        packed_code *y = (packed_code *)row + at;
        b_store((uint8_t *)y, h_narrow(codes[0], codes[1]), count < 2 * VL ? 2 * count : 4 * VL);
        if (count > 2 * VL) b_store((uint8_t *)(y + 2 * VL), h_narrow(codes[2], codes[3]), 2 * count - 4 * VL);
        return;
    }
#endif
    store_bytes((uint8_t *)row + at, codes, count, is_signed);
}

/* `y_stride` counts bytes. */
INLINE void round_rows(const struct steps *s, struct scaled_rows r, uint8_t *y, ptrdiff_t y_stride, int is_signed,
                       const int packs, const enum scaling scaling) {
    ivec codes[4];
    for (; r.rows > 0; r.rows--, r.x += r.x_stride, y += y_stride) {
        ptrdiff_t i = 0;
        ROLLED for (; i + 4 * VL <= r.count; i += 4 * VL) {
            four_codes(s, codes, r.x, r.factors, i, 4 * VL, scaling);
            store_some(y, i, codes, 4 * VL, is_signed, packs);
        }
        if (scaling == UNIT && !packs && i + 2 * VL <= r.count) {
            four_codes(s, codes, r.x, r.factors, i, 2 * VL, scaling);
            store_some(y, i, codes, 2 * VL, is_signed, packs);
            i += 2 * VL;
        }
        if (i < r.count) {
            four_codes(s, codes, r.x, r.factors, i, r.count - i, scaling);
            store_some(y, i, codes, r.count - i, is_signed, packs);
        }
    }
}

INLINE void round_all(const struct quantization *q, struct scaled_rows r, uint8_t *y, ptrdiff_t y_stride, int is_signed,
                      const int packs) {
    const struct steps s = steps_of(q);
    const ptrdiff_t size = packs ? sizeof(packed_code) : 1;
    if (!r.factors && r.x_stride == r.count && y_stride == r.count * size) r.count *= r.rows, r.rows = 1;
    if (r.factors && q->scale == 1) round_rows(&s, r, y, y_stride, is_signed, packs, UNIT);
    else round_rows(&s, r, y, y_stride, is_signed, packs, ANY);
}

static void pack(const struct quantization *q, const struct scaled_rows *x, int32_t *y, ptrdiff_t y_stride) {
    round_all(q, *x, (uint8_t *)y, 4 * y_stride, PACKED_OFFSET, 1);
}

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
    vec step = rounded(s, r->x, r->factors, at, count, scaling), value = v_sub(step, v_splat(ROUNDER));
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

MICROKERNELS(linear) = {pack, quantize, requantize, extent, PAIRED(linear)};
