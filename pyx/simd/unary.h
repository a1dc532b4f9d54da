/* Functions of one float, along a row. */
#ifndef WB_UNARY_H
#define WB_UNARY_H

#include <stddef.h>

/* As in ops/activation.py. The first four are those of epilogue.h. */
enum unary_kind {
    UNARY_NONE,
    UNARY_CLAMP,
    UNARY_GATE,
    UNARY_LEAKY,
    UNARY_AFFINE,       /* alpha * x + beta */
    UNARY_HARD_SIGMOID, /* the same, clamped to 0..1 */
    UNARY_SIGMOID,
    UNARY_TANH,
    UNARY_GELU,
    UNARY_GELU_TANH,
    UNARY_SWISH, /* x * sigmoid(alpha * x) */
    UNARY_MISH,
    UNARY_ELU, /* beta * (x < 0 ? alpha * (exp(x) - 1) : x) */
    UNARY_SOFTPLUS,
    UNARY_ERF,
    UNARY_EXP,
    UNARY_SQUARE,
    UNARY_SQRT,
    UNARY_RECIPROCAL,
    UNARY_LOG,
    UNARY_ABS,
    UNARY_SIGN,
    UNARY_FLOOR,
    UNARY_CEIL,
    UNARY_ROUND,
    UNARY_SIN,
    UNARY_COS,
    UNARY_ATAN,
};

struct unary_microkernels {
    /* y may be x. */
    void (*row)(int kind, float *y, const float *x, ptrdiff_t count, float alpha, float beta);
};

#endif
