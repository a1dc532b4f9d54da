/* Rounds rows of floats to 8 bits: for linear.c, and for the packer of the int8 GEMM's activations. */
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
INLINE vec to_steps(const struct steps *s, const float *x, const float *factors, ptrdiff_t at, ptrdiff_t count,
                   const enum scaling scaling) {
    vec value = v_load_upto(x + at, count);
    if (scaling == UNIT || factors) value = v_mul(value, v_load_upto(factors + at, count));
    if (scaling == ANY) value = s->divides ? v_div(value, s->scale) : v_mul(value, s->reciprocal);
    return v_add(v_min(at_least(value, s->low), s->high), v_splat(ROUNDER));
}

/* The quantized values, from 0 up, of `count` floats from x[at] on. Those of zeros follow, up to four vectors. */
INLINE void quantize_four(const struct steps *s, ivec values[4], const float *x, const float *factors, ptrdiff_t at,
                       ptrdiff_t count, const enum scaling scaling) {
    UNROLL for (int i = 0; i < 4; i++) {
        vec step = v_splat(ROUNDER);
        if (i == 0 || i * VL < count) step = to_steps(s, x, factors, at + i * VL, count - i * VL, scaling);
        values[i] = i_add(v_bits(step), s->origin);
    }
}

INLINE void store_bytes(uint8_t *y, const ivec values[4], ptrdiff_t count, int is_signed) {
    b_store(y, is_signed ? i_xor(b_narrow(values), i_splat((int32_t)0x80808080)) : b_narrow(values), count);
}

/* `count` activations and those that fill up their last word; or, unless `packs`, so many bytes. */
INLINE void store_some(void *row, ptrdiff_t at, const ivec values[4], ptrdiff_t count, int is_signed, const int packs) {
    if (packs) count = (count + GROUP - 1) & -GROUP;
#if !defined(WB_VNNI) && !defined(WB_NEON) && !defined(WB_REDUCED_RANGE)
    if (packs) {
        packed_value *y = (packed_value *)row + at;
        b_store((uint8_t *)y, h_narrow(values[0], values[1]), count < 2 * VL ? 2 * count : 4 * VL);
        if (count > 2 * VL) b_store((uint8_t *)(y + 2 * VL), h_narrow(values[2], values[3]), 2 * count - 4 * VL);
        return;
    }
#endif
    store_bytes((uint8_t *)row + at, values, count, is_signed);
}

/* `y_stride` counts bytes. */
INLINE void round_rows(const struct steps *s, struct scaled_rows r, uint8_t *y, ptrdiff_t y_stride, int is_signed,
                       const int packs, const enum scaling scaling) {
    ivec values[4];
    for (; r.rows > 0; r.rows--, r.x += r.x_stride, y += y_stride) {
        ptrdiff_t i = 0;
        ROLLED for (; i + 4 * VL <= r.count; i += 4 * VL) {
            quantize_four(s, values, r.x, r.factors, i, 4 * VL, scaling);
            store_some(y, i, values, 4 * VL, is_signed, packs);
        }
        if (scaling == UNIT && !packs && i + 2 * VL <= r.count) {
            quantize_four(s, values, r.x, r.factors, i, 2 * VL, scaling);
            store_some(y, i, values, 2 * VL, is_signed, packs);
            i += 2 * VL;
        }
        if (i < r.count) {
            quantize_four(s, values, r.x, r.factors, i, r.count - i, scaling);
            store_some(y, i, values, r.count - i, is_signed, packs);
        }
    }
}

INLINE void round_all(const struct quantization *q, struct scaled_rows r, uint8_t *y, ptrdiff_t y_stride, int is_signed,
                      const int packs) {
    const struct steps s = steps_of(q);
    const ptrdiff_t size = packs ? sizeof(packed_value) : 1;
    if (!r.factors && r.x_stride == r.count && y_stride == r.count * size) r.count *= r.rows, r.rows = 1;
    if (r.factors && q->scale == 1) round_rows(&s, r, y, y_stride, is_signed, packs, UNIT);
    else round_rows(&s, r, y, y_stride, is_signed, packs, ANY);
}
