/* What a tile does to its sums while they are still in registers. */
#ifndef WB_EPILOGUE_H
#define WB_EPILOGUE_H

enum epilogue_kind {
    EPILOGUE_NONE,
    EPILOGUE_CLAMP, /* min(max(x, alpha), beta) */
    EPILOGUE_GATE,  /* x * min(max(alpha * x + beta, 0), 1): hard swish */
    EPILOGUE_LEAKY, /* x < 0 ? alpha * x : x */
};

/* The activation, then x * scale + shift where `affine` is set. */
struct epilogue {
    int kind, affine;
    float alpha, beta, scale, shift;
};

#ifdef WB_VEC_H
INLINE void finish(const struct epilogue *e, vec *x, int count) {
    vec alpha = v_splat(e->alpha), beta = v_splat(e->beta);
    if (e->kind == EPILOGUE_CLAMP) {
        UNROLL for (int i = 0; i < count; i++) x[i] = v_clamp(x[i], alpha, beta);
    } else if (e->kind == EPILOGUE_GATE) {
        UNROLL for (int i = 0; i < count; i++)
            x[i] = v_mul(x[i], v_clamp(v_fma(x[i], alpha, beta), v_zero(), v_splat(1.0f)));
    } else if (e->kind == EPILOGUE_LEAKY) {
        UNROLL for (int i = 0; i < count; i++) x[i] = v_if_less(x[i], v_zero(), v_mul(x[i], alpha), x[i]);
    }
    if (e->affine) {
        vec scale = v_splat(e->scale), shift = v_splat(e->shift);
        UNROLL for (int i = 0; i < count; i++) x[i] = v_fma(x[i], scale, shift);
    }
}
#endif

#endif
