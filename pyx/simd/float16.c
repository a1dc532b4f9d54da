/* Functions of float16, which mostly go through float32. */
#include "vec.h"

#include "convert.h"
#include "unary.h"

enum { ABREAST = 4, PIECE = 256 };
#define EACH(i, n) UNROLL for (int i = 0; i < (n); i++)

#ifdef WB_NEON
/* 1 / (1 + 2^t). The power is 0 at t = -15, and infinite at 16. */
INLINE void logistic(vec *t, const int n) {
    const vec rounder = v_splat(1536 + 15); /* adding it leaves the power's exponent in the low bits */
    vec whole[ABREAST], y[ABREAST];
    EACH(i, n) t[i] = v_clamp(t[i], v_splat(-15), v_splat(16));
    EACH(i, n) whole[i] = v_add(t[i], rounder);
    EACH(i, n) t[i] = v_sub(t[i], v_sub(whole[i], rounder));
    EACH(i, n) y[i] = v_fma(t[i], v_splat(0.0552f), v_splat(0.2426f));
    EACH(i, n) y[i] = v_fma(y[i], t[i], v_splat(0.6933f));
    EACH(i, n) y[i] = v_fma(y[i], t[i], v_splat(1));
    EACH(i, n) y[i] = v_fma(y[i], vreinterpretq_f16_u16(vshlq_n_u16(vreinterpretq_u16_f16(whole[i]), 10)), v_splat(1));
    EACH(i, n) t[i] = vrecpeq_f16(y[i]);
    EACH(i, n) t[i] = v_mul(t[i], vrecpsq_f16(t[i], y[i]));
}

INLINE void sigmoids(real *y, const real *from, ptrdiff_t tail, vec slope, const int swish, const int n) {
    vec x[ABREAST], t[ABREAST];
    EACH(i, n) x[i] = v_load_upto(from + i * VL, tail), t[i] = v_mul(x[i], slope);
    logistic(t, n);
    EACH(i, n) v_store_upto(y + i * VL, swish ? v_mul(x[i], t[i]) : t[i], tail);
}

INLINE void sigmoid_row(real *y, const real *x, ptrdiff_t count, float alpha, const int swish) {
    const vec slope = v_splat(-1.44269504f * alpha);
    ptrdiff_t i = 0;
    for (; i + ABREAST * VL <= count; i += ABREAST * VL) sigmoids(y + i, x + i, VL, slope, swish, ABREAST);
    ROLLED for (; i < count; i += VL) sigmoids(y + i, x + i, count - i, slope, swish, 1);
}

#define FLOAT32_TABLE(family) wb_##family##_neon
#else
#define FLOAT32_TABLE(family) wb_##family##_generic
#endif

extern const struct convert_microkernels FLOAT32_TABLE(convert);
extern const struct unary_microkernels FLOAT32_TABLE(unary);

static void row(int kind, float *to, const float *from, ptrdiff_t count, float alpha, float beta) {
    real *y = (real *)to;
    const real *x = (const real *)from;
#ifdef WB_NEON
    if (kind == UNARY_SWISH) return sigmoid_row(y, x, count, alpha, 1);
    if (kind == UNARY_SIGMOID) return sigmoid_row(y, x, count, 1, 0);
#endif
    for (ptrdiff_t i = 0; i < count; i += PIECE) {
        const ptrdiff_t length = count - i < PIECE ? count - i : PIECE;
        float wide[PIECE];
        FLOAT32_TABLE(convert).widen(wide, x + i, length);
        FLOAT32_TABLE(unary).row(kind, wide, wide, length, alpha, beta);
        FLOAT32_TABLE(convert).narrow(y + i, wide, length);
    }
}

MICROKERNELS(unary) = {row};
