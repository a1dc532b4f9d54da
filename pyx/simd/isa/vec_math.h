/* Elementary functions of vectors, within a few 1e-7 of the truth. NaN stays NaN, and large arguments saturate.
 *
 * The coefficients are minimax fits, highest power first. Functions that take an array work on `n` vectors in step:
 * one polynomial is a chain of dependent operations, too long for a CPU to overlap with the next by itself.
 */
#ifndef WB_VEC_MATH_H
#define WB_VEC_MATH_H

#include <math.h>

#include "vec.h"

enum { ABREAST = VREGS / 8 }; /* the largest n */
#define EACH(i, n) UNROLL for (int i = 0; i < (n); i++)

#define LOG2_E 1.44269504f
#define ROUNDER 12582912.0f /* 1.5 * 2^23: adding it leaves the nearest integer in the low bits */

INLINE void horner(vec *y, const vec *x, const int n, const float *terms, const int count) {
    EACH(i, n) y[i] = v_splat(terms[0]);
    UNROLL for (int k = 1; k < count; k++) EACH(i, n) y[i] = v_fma(y[i], x[i], v_splat(terms[k]));
}
INLINE vec horner_1(vec x, const float *terms, const int count) {
    vec y;
    horner(&y, &x, 1, terms, count);
    return y;
}
#define TERMS(...) (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float)
#define POLYNOMIAL(x, ...) horner_1(x, TERMS(__VA_ARGS__))

/* a / b, to the last bit or two. */
INLINE vec v_ratio(vec a, vec b) {
#if defined(WB_NEON) && !defined(__aarch64__)
    vec inverse = vrecpeq_f32(b);
    EACH(i, 2) inverse = vmulq_f32(inverse, vrecpsq_f32(b, inverse));
    return vmulq_f32(a, inverse);
#else
    return v_div(a, b);
#endif
}

/* A NaN on either side is the result: taken both ways round, one of the two gives it. */
INLINE vec v_maximum(vec a, vec b) { return i_as_float(i_or(v_bits(v_max(a, b)), v_bits(v_max(b, a)))); }
INLINE vec v_minimum(vec a, vec b) { return i_as_float(i_or(v_bits(v_min(a, b)), v_bits(v_min(b, a)))); }

/* `size`, which is not negative, with the sign of x. */
INLINE vec v_signed_like(vec size, vec x) { return i_as_float(i_or(v_bits(size), i_and(v_bits(x), i_splat(INT32_MIN)))); }

/* The power of two that `exp2_within` turns into 0. */
#if defined(WB_AVX512)
#define LEAST_POWER -160.0f
#else
#define LEAST_POWER -127.0f
#endif

/* 2^x for x from LEAST_POWER to 128, which gives infinity. */
INLINE void exp2_within(vec *x, const int n) {
    vec fraction[ABREAST], y[ABREAST];
#if defined(WB_AVX512)
    EACH(i, n) fraction[i] = _mm512_reduce_ps(x[i], _MM_FROUND_TO_NEG_INF);
    horner(y, fraction, n, TERMS(0.00186713f, 0.00901703f, 0.0557999f, 0.24016444f, 0.69315131f, 1.0f));
    EACH(i, n) x[i] = _mm512_scalef_ps(y[i], x[i]);
#else
    EACH(i, n) {
        vec whole = v_add(x[i], v_splat(ROUNDER + 127));
        fraction[i] = v_sub(x[i], v_sub(whole, v_splat(ROUNDER + 127)));
        x[i] = i_as_float(i_shift_left(v_bits(whole), 23));
    }
    horner(y, fraction, n, TERMS(0.00132647424f, 0.00967151765f, 0.0555073358f, 0.240222424f, 0.693147004f, 1.0f));
    EACH(i, n) x[i] = v_mul(x[i], y[i]);
#endif
}

INLINE vec v_exp2(vec x) {
    x = v_clamp(x, v_splat(LEAST_POWER), v_splat(128.0f));
    exp2_within(&x, 1);
    return x;
}

/* Unlike v_exp2(x * LOG2_E), this keeps its relative accuracy for large x, and reaches the subnormal numbers. */
INLINE vec v_exp(vec x) {
    x = v_clamp(x, v_splat(-110.0f), v_splat(89.5f));
    vec whole = v_fma(x, v_splat(LOG2_E), v_splat(ROUNDER));
    vec n = v_sub(whole, v_splat(ROUNDER));
    vec rest = v_fnma(n, v_splat(1.42860677e-6f), v_fnma(n, v_splat(0.693145752f), x)); /* ln 2, in two parts */
    vec y = POLYNOMIAL(rest, 0.00138436584f, 0.00837416481f, 0.0416680016f, 0.166664317f, 0.49999994f, 1.0f, 1.0f);
#if defined(WB_AVX512)
    return _mm512_scalef_ps(y, n);
#else
    /* 2^n may be out of range, so it is applied as two factors. Each has its biased exponent in its low bits. */
    vec first = v_fma(n, v_splat(0.5f), v_splat(ROUNDER + 127));
    vec second = v_add(v_sub(whole, first), v_splat(ROUNDER + 2 * 127));
    return v_mul(v_mul(y, i_as_float(i_shift_left(v_bits(first), 23))), i_as_float(i_shift_left(v_bits(second), 23)));
#endif
}

/* x * sigmoid(t / LOG2_E), given -t. */
INLINE vec v_gated(vec x, vec minus_t) { return v_ratio(x, v_add(v_splat(1.0f), v_exp2(minus_t))); }
INLINE vec v_sigmoid(vec x) { return v_gated(v_splat(1.0f), v_mul(x, v_splat(-LOG2_E))); }

/* The two fractions pass 1 before the bounds on x, so the clamp makes them end at exactly 1. */
INLINE vec v_tanh(vec x) {
    x = v_clamp(x, v_splat(-11.0f), v_splat(11.0f));
    vec square = v_mul(x, x);
    vec above = POLYNOMIAL(square, 1.34196325e-8f, 2.06611276e-5f, 0.00349898799f, 0.133839741f, 1.0f);
    vec below = POLYNOMIAL(square, 7.80465257e-7f, 0.000329102506f, 0.0258901753f, 0.467172951f, 1.0f);
    return v_clamp(v_ratio(v_mul(x, above), below), v_splat(-1.0f), v_splat(1.0f));
}

INLINE vec v_erf(vec x) {
    x = v_clamp(x, v_splat(-5.0f), v_splat(5.0f));
    vec u = v_mul(x, x);
    vec above = POLYNOMIAL(u, 1.98675707e-6f, 0.000284567068f, 0.00388342747f, 0.0531019978f, 0.1935471f, 1.12837911f);
    vec below = POLYNOMIAL(u, 3.74199772e-5f, 0.00118559005f, 0.0152074182f, 0.115350828f, 0.504859209f, 1.0f);
    return v_clamp(v_ratio(v_mul(x, above), below), v_splat(-1.0f), v_splat(1.0f));
}

/* max(x, 0) - |x| Q(|x|), where the normal distribution's tail Q is 2 to a polynomial. That needs no division. */
INLINE void gelu(vec *x, const int n) {
    vec size[ABREAST], tail[ABREAST];
    EACH(i, n) size[i] = v_min(v_splat(14.0f), v_abs(x[i])); /* where the polynomial reaches -127 */
    horner(tail, size, n, TERMS(2.74714264e-05f, -0.000713609401f, 0.00787879714f, -0.0530743989f,
                                -0.459035292f, -1.15111679f, -1.0f));
#if defined(WB_AVX512)
    EACH(i, n) tail[i] = v_if_less(size[i], v_splat(13.0f), tail[i], v_splat(LEAST_POWER));
#endif
    exp2_within(tail, n);
    EACH(i, n) x[i] = v_fnma(size[i], tail[i], v_max(v_zero(), x[i]));
}

/* log((1 + s) / (1 - s)) for |s| <= 1/3. */
INLINE vec log_ratio(vec s) {
    return v_mul(s, POLYNOMIAL(v_mul(s, s), 0.280246824f, 0.279991001f, 0.400217026f, 0.666664124f, 2.0f));
}

INLINE vec v_log(vec x) {
    /* x = 2^power * m, with m from 2/3 to 4/3. Subnormals are scaled up first. */
    const int32_t two_thirds = 0x3f2aaaab;
    vec least = v_splat(0x1p-126f), one = v_splat(1.0f);
    ivec bits = i_add(v_bits(v_if_less(x, least, v_mul(x, v_splat(0x1p24f)), x)), i_splat(-two_thirds));
    vec m = i_as_float(i_add(i_and(bits, i_splat(0x7fffff)), i_splat(two_thirds)));
    vec power = v_mul(i_to_float(i_and(bits, i_splat(~0x7fffff))), v_splat(0x1p-23f));
    power = v_if_less(x, least, v_sub(power, v_splat(24.0f)), power);
    vec y = v_fma(power, v_splat(0.693147181f), log_ratio(v_ratio(v_sub(m, one), v_add(m, one))));
    y = v_if_less(v_zero(), x, y, v_if_less(x, v_zero(), v_splat(NAN), v_splat(-INFINITY)));
    return v_if_less(x, v_splat(INFINITY), y, x);
}

/* To the nearest integer, halves to the even one. */
INLINE vec v_nearest(vec x) {
    vec size = v_abs(x), whole = v_splat(0x1p23f);
    return v_if_less(size, whole, v_signed_like(v_sub(v_add(size, whole), whole), x), x);
}

INLINE vec v_floor(vec x) {
    vec nearest = v_nearest(x);
    return v_if_less(x, nearest, v_sub(nearest, v_splat(1.0f)), nearest);
}

#endif
