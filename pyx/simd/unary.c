#include "vec_math.h"

#include "unary.h"

INLINE vec gelu_tanh(vec x) {
    const float slope = -2 * 0.797884561f * LOG2_E; /* (1 + tanh(u)) / 2 is sigmoid(2u) */
    return v_gated(x, v_mul(x, POLYNOMIAL(v_mul(x, x), slope * 0.044715f, slope)));
}

/* tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). */
INLINE vec mish(vec x) {
    vec two = v_splat(2.0f), e = v_exp(v_min(v_splat(20.0f), x)), n = v_mul(e, v_add(e, two));
    return v_mul(x, v_ratio(n, v_add(n, two)));
}

/* exp(x) - 1 is 2t / (1 - t), where t = tanh(x / 2): nothing cancels near 0. */
INLINE vec elu(vec x, vec alpha) {
    vec t = v_tanh(v_mul(x, v_splat(0.5f)));
    return v_if_less(x, v_zero(), v_mul(alpha, v_ratio(v_add(t, t), v_sub(v_splat(1.0f), t))), x);
}

INLINE vec softplus(vec x) {
    vec e = v_exp(v_sub(v_zero(), v_abs(x)));
    return v_add(v_max(v_zero(), x), log_ratio(v_ratio(e, v_add(e, v_splat(2.0f)))));
}

INLINE vec gelu_1(vec x) {
    gelu(&x, 1);
    return x;
}

#define LARGEST_ANGLE 16384.0f /* up to here, the products with the first three parts of pi are exact */

/* sin(x), or with a `quarter` of 1/2, cos(x): plus or minus the sine of x's distance from the nearest zero. */
INLINE vec sine(vec x, vec quarter) {
    vec whole = v_add(v_fma(x, v_splat(0.318309886f), quarter), v_splat(ROUNDER));
    vec turns = v_sub(v_sub(whole, v_splat(ROUNDER)), quarter);
    const float parts[] = {3.140625f, 0.0009613037109375f, 6.3478946685791016e-6f, 1.98418704e-9f};
    EACH(i, 4) x = v_fnma(turns, v_splat(parts[i]), x);
    vec square = v_mul(x, x);
    x = v_fma(v_mul(x, square), POLYNOMIAL(square, 2.6049602e-6f, -1.98092513e-4f, 0.00833306175f, -0.166666594f), x);
    /* Adding to the sign bit flips it, after an odd number of half turns. */
    return i_as_float(i_add(v_bits(x), i_shift_left(v_bits(whole), 31)));
}

/* Takes whole turns off any angle, by Payne and Hanek's method. Some C libraries' own sine is wrong for huge angles. */
NOINLINE float without_turns(float angle) {
    /* 1 / (2 pi) in parts of 28 bits, whose products with a float are exact. */
    static const double parts[] = {0x28be60dp-28,  0xb939105p-56,  0x4a7f09dp-84,
                                   0x5f47d4dp-112, 0x377036dp-140, 0x8a5664fp-168};
    double turns = 0;
    ROLLED for (int i = 0; i < 6; i++) turns += angle * parts[i] - floor(angle * parts[i]);
    return (turns - floor(turns + 0.5)) * 6.283185307179586;
}

/* Takes whole turns off large angles, in double precision. Beyond 1e8, that too would lose digits. */
NOINLINE vec sine_of_any(vec x, int cosine) {
    float angles[VL], reduced[VL];
    v_store(angles, x);
    ROLLED for (int lane = 0; lane < VL; lane++) {
        const double turns = angles[lane] * 0.15915494309189535 + 0x1.8p52 - 0x1.8p52;
        reduced[lane] = angles[lane] - turns * 0x1.921fb5p2 - turns * 0x1.110b4611a6263p-24; /* 2 pi, in two parts */
        if (!(fabsf(angles[lane]) < 1e8f)) reduced[lane] = without_turns(angles[lane]);
    }
    x = v_if_less(v_abs(x), v_splat(LARGEST_ANGLE), x, v_load(reduced));
    return sine(x, v_splat(cosine ? 0.5f : 0.0f));
}

static void sines(float *y, const float *from, ptrdiff_t count, int cosine) {
    const vec quarter = v_splat(cosine ? 0.5f : 0.0f), largest = v_splat(LARGEST_ANGLE);
    vec beyond = v_zero();
    for (ptrdiff_t i = 0; i < count; i += VL)
        beyond = v_if_less(v_abs(v_load_upto(from + i, count - i)), largest, beyond, largest);
    if (v_total(beyond) > 0) {
        for (ptrdiff_t i = 0; i < count; i += VL)
            v_store_upto(y + i, sine_of_any(v_load_upto(from + i, count - i), cosine), count - i);
        return;
    }
    for (ptrdiff_t i = 0; i < count; i += VL) v_store_upto(y + i, sine(v_load_upto(from + i, count - i), quarter), count - i);
}

/* atan(|x|) is 0, pi / 4 or pi / 2, plus the arctangent of a quotient t that is at most tan(pi / 8) in size. */
INLINE vec arctangent(vec x) {
    const vec size = v_min(v_splat(1e30f), v_abs(x)), one = v_splat(1.0f);
    const vec low = v_splat(0.414213562f), high = v_splat(2.41421356f);
    const vec above = v_if_less(size, low, size, v_if_less(high, size, v_splat(-1.0f), v_sub(size, one)));
    const vec below = v_if_less(size, low, one, v_if_less(high, size, size, v_add(size, one)));
    const vec start = v_if_less(size, low, v_zero(), v_if_less(high, size, v_splat(1.57079633f), v_splat(0.785398163f)));
    const vec t = v_ratio(above, below), square = v_mul(t, t);
    const vec series = POLYNOMIAL(square, -1 / 15.0f, 1 / 13.0f, -1 / 11.0f, 1 / 9.0f, -1 / 7.0f, 1 / 5.0f, -1 / 3.0f);
    return v_signed_like(v_add(start, v_fma(v_mul(t, square), series, t)), x);
}

/* What v_gated gives, on four vectors in step. */
INLINE void swish_of_4(float *y, const float *from, vec factor) {
    vec powers[4];
    EACH(v, 4) powers[v] = v_clamp(v_mul(v_load(from + v * VL), factor), v_splat(LEAST_POWER), v_splat(128.0f));
    EACH(v, 4 / ABREAST) exp2_within(powers + v * ABREAST, ABREAST);
    EACH(v, 4) v_store(y + v * VL, v_ratio(v_load(from + v * VL), v_add(v_splat(1.0f), powers[v])));
}

#define MAP(result)                                  \
    for (; i < count; i += VL) {                     \
        vec x = v_load_upto(from + i, count - i);    \
        v_store_upto(y + i, result, count - i);      \
    }                                                \
    break

static void row(int kind, float *y, const float *from, ptrdiff_t count, float first, float second) {
    const vec alpha = v_splat(first), beta = v_splat(second), zero = v_zero(), one = v_splat(1.0f);
    ptrdiff_t i = 0;
    switch (kind) {
    case UNARY_NONE: MAP(x);
    case UNARY_CLAMP: MAP(v_clamp(x, alpha, beta));
    case UNARY_GATE: MAP(v_mul(x, v_clamp(v_fma(x, alpha, beta), zero, one)));
    case UNARY_LEAKY: MAP(v_if_less(x, zero, v_mul(x, alpha), x));
    case UNARY_AFFINE: MAP(v_fma(x, alpha, beta));
    case UNARY_HARD_SIGMOID: MAP(v_clamp(v_fma(x, alpha, beta), zero, one));
    case UNARY_SIGMOID: MAP(v_sigmoid(x));
    case UNARY_TANH: MAP(v_tanh(x));
    case UNARY_GELU:
        for (; i + ABREAST * VL <= count; i += ABREAST * VL) {
            vec x[ABREAST];
            EACH(v, ABREAST) x[v] = v_load(from + i + v * VL);
            gelu(x, ABREAST);
            EACH(v, ABREAST) v_store(y + i + v * VL, x[v]);
        }
        MAP(gelu_1(x));
    case UNARY_GELU_TANH: MAP(gelu_tanh(x));
    case UNARY_SWISH:
        for (; i + 4 * VL <= count; i += 4 * VL) swish_of_4(y + i, from + i, v_splat(-LOG2_E * first));
        MAP(v_gated(x, v_mul(x, v_splat(-LOG2_E * first))));
    case UNARY_MISH: MAP(mish(x));
    case UNARY_ELU: MAP(v_mul(beta, elu(x, alpha)));
    case UNARY_SOFTPLUS: MAP(softplus(x));
    case UNARY_ERF: MAP(v_erf(x));
    case UNARY_EXP: MAP(v_exp(x));
    case UNARY_SQUARE: MAP(v_mul(x, x));
    case UNARY_SQRT: MAP(v_sqrt(x));
    case UNARY_RECIPROCAL: MAP(v_div(one, x));
    case UNARY_LOG: MAP(v_log(x));
    case UNARY_ABS: MAP(v_abs(x));
    case UNARY_SIGN: MAP(v_if_less(zero, v_abs(x), v_signed_like(one, x), x));
    case UNARY_FLOOR: MAP(v_floor(x));
    case UNARY_CEIL: MAP(v_mul(v_floor(v_mul(x, v_splat(-1.0f))), v_splat(-1.0f)));
    case UNARY_ROUND: MAP(v_nearest(x));
    case UNARY_ATAN: MAP(arctangent(x));
    case UNARY_SIN:
    case UNARY_COS: sines(y, from, count, kind == UNARY_COS);
    }
}

MICROKERNELS(unary) = {row};
