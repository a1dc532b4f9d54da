/* NEON's half-precision arithmetic: those primitives of vec_generic.h that the float16 families use. */
#include <arm_neon.h>

#include "real.h"

#define VL 8
#define VREGS 32
typedef float16x8_t vec;

INLINE vec v_splat(float x) { return vdupq_n_f16(x); }
INLINE vec v_load(const real *p) { return vld1q_f16(p); }
INLINE void v_store(real *p, vec x) { vst1q_f16(p, x); }
/* In pieces of one, two and four numbers, from the end. */
INLINE vec v_load_part(const real *p, ptrdiff_t n) {
    uint16_t one = 0;
    uint32_t two;
    uint64_t four;
    if (n & 1) memcpy(&one, p + n - 1, sizeof one);
    uint64_t rest = one;
    if (n & 2) memcpy(&two, p + (n & 4), sizeof two), rest = rest << 32 | two;
    if (!(n & 4)) return vcombine_f16(vcreate_f16(rest), vcreate_f16(0));
    memcpy(&four, p, sizeof four);
    return vcombine_f16(vcreate_f16(four), vcreate_f16(rest));
}
INLINE void v_store_part(real *p, vec x, ptrdiff_t n) {
    if (n & 4) vst1_f16(p, vget_low_f16(x)), p += 4, x = vextq_f16(x, x, 4);
    if (n & 2) memcpy(p, &x, 2 * sizeof *p), p += 2, x = vextq_f16(x, x, 2);
    if (n & 1) vst1q_lane_f16(p, x, 0);
}

INLINE vec v_add(vec a, vec b) { return vaddq_f16(a, b); }
INLINE vec v_sub(vec a, vec b) { return vsubq_f16(a, b); }
INLINE vec v_mul(vec a, vec b) { return vmulq_f16(a, b); }
INLINE vec v_div(vec a, vec b) { return vdivq_f16(a, b); }
INLINE vec v_abs(vec x) { return vabsq_f16(x); }
INLINE float v_largest(vec x) { return vmaxvq_f16(x); }
INLINE vec v_min(vec a, vec b) { return vminq_f16(a, b); }
INLINE vec v_max(vec a, vec b) { return vmaxq_f16(a, b); }
INLINE vec v_fma(vec a, vec b, vec c) { return vfmaq_f16(c, a, b); }
INLINE vec v_fnma(vec a, vec b, vec c) { return vfmsq_f16(c, a, b); }
INLINE vec v_if_less(vec a, vec b, vec x, vec y) { return vbslq_f16(vcltq_f16(a, b), x, y); }

INLINE vec v_splat_2(const real *p) {
    uint32_t two;
    memcpy(&two, p, sizeof two);
    return vreinterpretq_f16_u32(vdupq_n_u32(two));
}
INLINE vec v_splat_4(const real *p) {
    uint64_t four;
    memcpy(&four, p, sizeof four);
    return vreinterpretq_f16_u64(vdupq_n_u64(four));
}
INLINE vec v_add_pairs(vec a, vec b) { return vpaddq_f16(a, b); }

#define V_LANES
typedef float16x4_t quad;
INLINE quad q_load(const real *p) { return vld1_f16(p); }
#if defined(__clang__)
#define FMA_LANE(lane) c = vfmaq_lane_f16(c, a, q, lane)
#else
/* The lane must be in one of the first 16 registers. Given the intrinsic, GCC 12 keeps the accumulators there too, and spills. */
#define FMA_LANE(lane) __asm__("fmla %0.8h, %1.8h, %2.h[" #lane "]" : "+w"(c) : "w"(a), "x"(q))
#endif
INLINE vec v_fma_lane(vec a, quad q, int lane, vec c) {
    if (lane == 0) FMA_LANE(0);
    if (lane == 1) FMA_LANE(1);
    if (lane == 2) FMA_LANE(2);
    if (lane == 3) FMA_LANE(3);
    return c;
}

/* To and from VL floats. */
INLINE vec v_load_floats(const float *p) { return vcvt_high_f16_f32(vcvt_f16_f32(vld1q_f32(p)), vld1q_f32(p + 4)); }
INLINE void v_store_floats(float *p, vec x) {
    vst1q_f32(p, vcvt_f32_f16(vget_low_f16(x)));
    vst1q_f32(p + 4, vcvt_high_f32_f16(x));
}
INLINE void v_add_to_floats(float *p, vec x) {
    vst1q_f32(p, vaddq_f32(vld1q_f32(p), vcvt_f32_f16(vget_low_f16(x))));
    vst1q_f32(p + 4, vaddq_f32(vld1q_f32(p + 4), vcvt_high_f32_f16(x)));
}
