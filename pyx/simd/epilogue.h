/* What a microkernel does to its accumulators while they are still in registers. */
#ifndef WB_EPILOGUE_H
#define WB_EPILOGUE_H

#include "real.h"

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
        /* An ordinary scale goes into the gate, and the shift into the product. */
        const float most = sizeof(real) == sizeof(float) ? 1e6f : 1e2f;
        const int merged = e->affine && e->scale > 1 / most && e->scale < most;
        vec scale = v_splat(merged ? e->scale : 1.0f), shift = v_splat(merged ? e->shift : -0.0f);
        alpha = v_mul(alpha, scale), beta = v_mul(beta, scale);
        UNROLL for (int i = 0; i < count; i++)
            x[i] = v_fma(x[i], v_clamp_from_0(v_fma(x[i], alpha, beta), scale), shift);
        if (merged) return;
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
