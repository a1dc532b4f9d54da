/* Four lanes in the compiler's own vector types: SSE2 on x86-64, scalar code on a CPU without SIMD. */
#include <math.h>

#define VL 4
#define VREGS 16
typedef float vec __attribute__((vector_size(16)));
typedef int32_t ivec __attribute__((vector_size(16)));

INLINE vec v_splat(float x) { return (vec){x, x, x, x}; }
INLINE vec v_load(const float *p) {
    vec x;
    memcpy(&x, p, sizeof x);
    return x;
}
INLINE void v_store(float *p, vec x) { memcpy(p, &x, sizeof x); }
/* The first n lanes, 0 < n < VL. The others load as zero. */
INLINE vec v_load_part(const float *p, ptrdiff_t n) { return (vec){p[0], n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0}; }
INLINE void v_store_part(float *p, vec x, ptrdiff_t n) {
    p[0] = x[0];
    if (n > 1) p[1] = x[1];
    if (n > 2) p[2] = x[2];
}

INLINE vec v_add(vec a, vec b) { return a + b; }
INLINE vec v_sub(vec a, vec b) { return a - b; }
INLINE vec v_mul(vec a, vec b) { return a * b; }
INLINE vec v_div(vec a, vec b) { return a / b; }
/* a * b + c and c - a * b. They round once on avx2, avx512 and aarch64 NEON, and twice elsewhere. */
INLINE vec v_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec v_fnma(vec a, vec b, vec c) { return c - a * b; }
INLINE vec v_sqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE vec v_abs(vec x) { return (vec)((ivec)x & INT32_MAX); }
/* a < b ? x : y */
INLINE vec v_if_less(vec a, vec b, vec x, vec y) {
    ivec less = a < b;
    return (vec)((less & (ivec)x) | (~less & (ivec)y));
}
/* A NaN in b is the result. One in a is the result on some instruction sets only. */
INLINE vec v_min(vec a, vec b) { return v_if_less(a, b, a, b); }
INLINE vec v_max(vec a, vec b) { return v_if_less(b, a, a, b); }

/* The two or four floats at p, repeated. */
INLINE vec v_splat_2(const float *p) { return (vec){p[0], p[1], p[0], p[1]}; }
INLINE vec v_splat_4(const float *p) { return v_load(p); }
/* The sums of neighbouring lanes: those of a, then those of b. */
INLINE vec v_add_pairs(vec a, vec b) { return (vec){a[0], a[2], b[0], b[2]} + (vec){a[1], a[3], b[1], b[3]}; }

/* Across the lanes. */
INLINE float v_total(vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE float v_largest(vec x) {
    x = v_max(x, (vec){x[2], x[3], x[0], x[1]});
    return x[0] > x[1] ? x[0] : x[1];
}

/* The same bits as the other type. */
INLINE ivec v_bits(vec x) { return (ivec)x; }
INLINE vec i_as_float(ivec x) { return (vec)x; }
INLINE ivec i_splat(int32_t x) { return (ivec){x, x, x, x}; }
typedef uint32_t wrapping __attribute__((vector_size(16)));
INLINE ivec i_add(ivec a, ivec b) { return (ivec)((wrapping)a + (wrapping)b); }
INLINE ivec i_and(ivec a, ivec b) { return a & b; }
INLINE ivec i_or(ivec a, ivec b) { return a | b; }
INLINE ivec i_xor(ivec a, ivec b) { return a ^ b; }
INLINE ivec i_shift_left(ivec x, int n) { return (ivec)((wrapping)x << n); }
/* The same value as a float. */
INLINE vec i_to_float(ivec x) { return __builtin_convertvector(x, vec); }

/* Transposes VL vectors in place. */
INLINE void v_transpose(vec r[VL]) {
    vec a = r[0], b = r[1], c = r[2], d = r[3];
    UNROLL for (int i = 0; i < 4; i++) r[i] = (vec){a[i], b[i], c[i], d[i]};
}
