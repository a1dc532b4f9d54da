/* NEON on aarch64 and armv7. vec_generic.h says what each primitive does.
 *
 * The armv7 forms use vmla, never vfma: it has a form by lane, and needs no VFPv4.
 */
#include <arm_neon.h>
#include <math.h>

#define VL 4
typedef float32x4_t vec;
typedef int32x4_t ivec;

INLINE vec v_splat(float x) { return vdupq_n_f32(x); }
INLINE vec v_load(const float *p) { return vld1q_f32(p); }
INLINE void v_store(float *p, vec x) { vst1q_f32(p, x); }
INLINE vec v_load_part(const float *p, ptrdiff_t n) {
    vec x = vld1q_lane_f32(p, vdupq_n_f32(0), 0);
    if (n > 1) x = vld1q_lane_f32(p + 1, x, 1);
    if (n > 2) x = vld1q_lane_f32(p + 2, x, 2);
    return x;
}
INLINE void v_store_part(float *p, vec x, ptrdiff_t n) {
    vst1q_lane_f32(p, x, 0);
    if (n > 1) vst1q_lane_f32(p + 1, x, 1);
    if (n > 2) vst1q_lane_f32(p + 2, x, 2);
}

INLINE vec v_add(vec a, vec b) { return vaddq_f32(a, b); }
INLINE vec v_sub(vec a, vec b) { return vsubq_f32(a, b); }
INLINE vec v_mul(vec a, vec b) { return vmulq_f32(a, b); }
INLINE vec v_abs(vec x) { return vabsq_f32(x); }
INLINE vec v_min(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec v_max(vec a, vec b) { return vmaxq_f32(a, b); }

INLINE vec v_splat_2(const float *p) { return vcombine_f32(vld1_f32(p), vld1_f32(p)); }
INLINE vec v_splat_4(const float *p) { return vld1q_f32(p); }
INLINE vec v_add_pairs(vec a, vec b) {
    float32x4x2_t sorted = vuzpq_f32(a, b);
    return vaddq_f32(sorted.val[0], sorted.val[1]);
}

/* Four floats in a register, and a * q[lane] + c. */
#define V_LANES
typedef float32x4_t quad;
INLINE quad q_load(const float *p) { return vld1q_f32(p); }

#if defined(__aarch64__)
#define VREGS 32
INLINE vec v_if_less(vec a, vec b, vec x, vec y) { return vbslq_f32(vcltq_f32(a, b), x, y); }
INLINE vec v_div(vec a, vec b) { return vdivq_f32(a, b); }
INLINE vec v_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec v_fnma(vec a, vec b, vec c) { return vfmsq_f32(c, a, b); }
INLINE vec v_fma_lane(vec a, quad q, int lane, vec c) {
    return lane == 0   ? vfmaq_laneq_f32(c, a, q, 0)
           : lane == 1 ? vfmaq_laneq_f32(c, a, q, 1)
           : lane == 2 ? vfmaq_laneq_f32(c, a, q, 2)
                       : vfmaq_laneq_f32(c, a, q, 3);
}
INLINE vec v_sqrt(vec x) { return vsqrtq_f32(x); }
INLINE float v_total(vec x) { return vaddvq_f32(x); }
INLINE float v_largest(vec x) { return vmaxvq_f32(x); }
#else
#define VREGS 16
/* GCC turns vcltq_f32 into four scalar comparisons, which also keeps its operands to half of the registers. */
INLINE vec v_if_less(vec a, vec b, vec x, vec y) {
    uint32x4_t less;
    __asm__("vcgt.f32 %q0, %q1, %q2" : "=w"(less) : "w"(b), "w"(a));
    return vbslq_f32(less, x, y);
}
/* armv7 NEON has no exact divide or root: these two go through the scalar unit. */
INLINE vec v_div(vec a, vec b) { return (vec){a[0] / b[0], a[1] / b[1], a[2] / b[2], a[3] / b[3]}; }
INLINE vec v_sqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE vec v_fma(vec a, vec b, vec c) { return vmlaq_f32(c, a, b); }
INLINE vec v_fnma(vec a, vec b, vec c) { return vmlsq_f32(c, a, b); }
INLINE vec v_fma_lane(vec a, quad q, int lane, vec c) {
    float32x2_t half = lane < 2 ? vget_low_f32(q) : vget_high_f32(q);
    return lane & 1 ? vmlaq_lane_f32(c, a, half, 1) : vmlaq_lane_f32(c, a, half, 0);
}
INLINE float v_total(vec x) {
    float32x2_t half = vadd_f32(vget_low_f32(x), vget_high_f32(x));
    return vget_lane_f32(vpadd_f32(half, half), 0);
}
INLINE float v_largest(vec x) {
    float32x2_t half = vmax_f32(vget_low_f32(x), vget_high_f32(x));
    return vget_lane_f32(vpmax_f32(half, half), 0);
}
#endif

INLINE ivec v_bits(vec x) { return vreinterpretq_s32_f32(x); }
INLINE vec i_as_float(ivec x) { return vreinterpretq_f32_s32(x); }
INLINE ivec i_splat(int32_t x) { return vdupq_n_s32(x); }
INLINE ivec i_add(ivec a, ivec b) {
    return vreinterpretq_s32_u32(vaddq_u32(vreinterpretq_u32_s32(a), vreinterpretq_u32_s32(b)));
}
INLINE ivec i_and(ivec a, ivec b) { return vandq_s32(a, b); }
INLINE ivec i_or(ivec a, ivec b) { return vorrq_s32(a, b); }
INLINE ivec i_xor(ivec a, ivec b) { return veorq_s32(a, b); }
INLINE ivec i_shift_left(ivec x, int n) { return vshlq_s32(x, vdupq_n_s32(n)); }
INLINE vec i_to_float(ivec x) { return vcvtq_f32_s32(x); }

INLINE void v_transpose(vec r[VL]) {
    float32x4x2_t a = vtrnq_f32(r[0], r[1]), b = vtrnq_f32(r[2], r[3]);
    UNROLL for (int i = 0; i < 2; i++) {
        r[i] = vcombine_f32(vget_low_f32(a.val[i]), vget_low_f32(b.val[i]));
        r[i + 2] = vcombine_f32(vget_high_f32(a.val[i]), vget_high_f32(b.val[i]));
    }
}
