#include "vec_math.h"

#include "binary.h"

INLINE vec combine(const int kind, vec a, vec b) {
    switch (kind) {
    case BINARY_ADD: return v_add(a, b);
    case BINARY_SUB: return v_sub(a, b);
    case BINARY_MUL: return v_mul(a, b);
    case BINARY_DIV: return v_div(a, b);
    case BINARY_MAX: return v_maximum(a, b);
    case BINARY_MIN: return v_minimum(a, b);
    case BINARY_OVERRIDE: return v_if_less(b, v_splat(INFINITY), b, a);
    default: return v_if_less(a, v_zero(), v_mul(a, b), a);
    }
}

INLINE void sweep(const int kind, struct block y, struct block a, const int a_step, struct block b, const int b_step,
                  ptrdiff_t rows, ptrdiff_t columns) {
    for (ptrdiff_t r = 0; r < rows; r++) {
        const float *left = a.data + r * a.stride, *right = b.data + r * b.stride;
        float *to = y.data + r * y.stride;
        const vec one = v_splat(a_step ? *right : *left);
        ptrdiff_t c = 0;
        for (; c + VL <= columns; c += VL)
            v_store(to + c, combine(kind, a_step ? v_load(left + c) : one, b_step ? v_load(right + c) : one));
        const ptrdiff_t n = columns - c;
        if (n) {
            vec rest = combine(kind, a_step ? v_load_part(left + c, n) : one, b_step ? v_load_part(right + c, n) : one);
            v_store_part(to + c, rest, n);
        }
    }
}

#define CASE(kind)                                        \
    case kind:                                            \
        if (!a->step)                                     \
            sweep(kind, *y, *a, 0, *b, 1, rows, columns); \
        else if (!b->step)                                \
            sweep(kind, *y, *a, 1, *b, 0, rows, columns); \
        else                                              \
            sweep(kind, *y, *a, 1, *b, 1, rows, columns); \
        break

static void block(int kind, const struct block *y, const struct block *a, const struct block *b, ptrdiff_t rows,
                  ptrdiff_t columns) {
    switch (kind) {
        CASE(BINARY_ADD);
        CASE(BINARY_SUB);
        CASE(BINARY_MUL);
        CASE(BINARY_DIV);
        CASE(BINARY_MAX);
        CASE(BINARY_MIN);
        CASE(BINARY_PRELU);
        CASE(BINARY_OVERRIDE);
    }
}

MICROKERNELS(binary) = {block};
