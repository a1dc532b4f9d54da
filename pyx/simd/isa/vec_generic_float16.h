/* Half-precision arithmetic in plain C, so that the float16 microkernels can be tested on a CPU without it.
 *
 * It has the lanes and the registers of vec_neon_float16.h, and so the same tiles. A vector is held as floats, and each
 * result is rounded to the nearest float16. It is built for size, and is far slower than float32.
 */
#include <math.h>

#include "half.h"
#include "real.h"

#define VL 8
#define VREGS 32
typedef struct {
    float lane[VL];
} vec;

/* Nothing here lives in registers, so inlining and unrolling would only add bytes. */
#undef INLINE
#undef UNROLL
#define INLINE static __attribute__((unused))
#define UNROLL
#define LANEWISE(value)                               \
    vec y;                                            \
    for (int i = 0; i < VL; i++) y.lane[i] = (value); \
    return y

INLINE float nearest_half(float x) { return wb_from_half(wb_to_half(x)); }

INLINE float read_half(const real *p) {
    uint16_t bits;
    memcpy(&bits, p, sizeof bits);
    return wb_from_half(bits);
}

INLINE vec v_splat(float x) {
    x = nearest_half(x);
    LANEWISE(x);
}
INLINE vec v_splat_2(const real *p) { LANEWISE(read_half(p + i % 2)); }
INLINE vec v_splat_4(const real *p) { LANEWISE(read_half(p + i % 4)); }

INLINE vec v_load_part(const real *p, ptrdiff_t n) { LANEWISE(i < n ? read_half(p + i) : 0); }
INLINE void v_store_part(real *p, vec x, ptrdiff_t n) {
    for (int i = 0; i < n; i++) memcpy(p + i, &(uint16_t){wb_to_half(x.lane[i])}, sizeof *p);
}
INLINE vec v_load(const real *p) { return v_load_part(p, VL); }
INLINE void v_store(real *p, vec x) { v_store_part(p, x, VL); }

INLINE vec v_fma(vec a, vec b, vec c) { LANEWISE(nearest_half(a.lane[i] * b.lane[i] + c.lane[i])); }
INLINE vec v_fnma(vec a, vec b, vec c) { LANEWISE(nearest_half(c.lane[i] - a.lane[i] * b.lane[i])); }
INLINE vec v_add(vec a, vec b) { LANEWISE(nearest_half(a.lane[i] + b.lane[i])); }
INLINE vec v_sub(vec a, vec b) { LANEWISE(nearest_half(a.lane[i] - b.lane[i])); }
INLINE vec v_mul(vec a, vec b) { LANEWISE(nearest_half(a.lane[i] * b.lane[i])); }
INLINE vec v_div(vec a, vec b) { LANEWISE(nearest_half(a.lane[i] / b.lane[i])); }
INLINE vec v_if_less(vec a, vec b, vec x, vec z) { LANEWISE(a.lane[i] < b.lane[i] ? x.lane[i] : z.lane[i]); }
INLINE vec v_abs(vec x) { LANEWISE(fabsf(x.lane[i])); }
/* As on NEON, a NaN in either is the result. */
INLINE float greater(float a, float b) { return a > b || isnan(a) ? a : b; }
INLINE vec v_min(vec a, vec b) { LANEWISE(-greater(-a.lane[i], -b.lane[i])); }
INLINE vec v_max(vec a, vec b) { LANEWISE(greater(a.lane[i], b.lane[i])); }
INLINE float v_largest(vec x) {
    for (int i = 1; i < VL; i++) x.lane[0] = greater(x.lane[0], x.lane[i]);
    return x.lane[0];
}
INLINE vec v_add_pairs(vec a, vec b) {
    LANEWISE(nearest_half((i < VL / 2 ? a : b).lane[2 * i % VL] + (i < VL / 2 ? a : b).lane[2 * i % VL + 1]));
}

#define V_LANES
typedef const real *quad;
INLINE quad q_load(const real *p) { return p; }
INLINE vec v_fma_lane(vec a, quad q, int lane, vec c) { return v_fma(a, v_splat(read_half(q + lane)), c); }

/* To and from VL floats. */
INLINE vec v_load_floats(const float *p) { LANEWISE(nearest_half(p[i])); }
INLINE void v_store_floats(float *p, vec x) { memcpy(p, &x, sizeof x); }
INLINE void v_add_to_floats(float *p, vec x) {
    for (int i = 0; i < VL; i++) p[i] += x.lane[i];
}
