/* NEON on aarch64 and armv7. bytes_generic.h says what each primitive does. */
#define WORDS vreinterpretq_u32_s32
#define OF_WORDS vreinterpretq_s32_u32

INLINE ivec u_min(ivec a, ivec b) { return OF_WORDS(vminq_u32(WORDS(a), WORDS(b))); }
INLINE ivec u_max(ivec a, ivec b) { return OF_WORDS(vmaxq_u32(WORDS(a), WORDS(b))); }
INLINE ivec u_signed_max(ivec a, ivec b) { return vmaxq_s32(a, b); }
INLINE void u_signed_largest(ivec a, ivec b, int32_t *of_a, int32_t *of_b) {
    int32x2_t both = vpmax_s32(vmax_s32(vget_low_s32(a), vget_high_s32(a)), vmax_s32(vget_low_s32(b), vget_high_s32(b)));
    *of_a = vget_lane_s32(both, 0), *of_b = vget_lane_s32(both, 1);
}
INLINE ivec u_mul(ivec a, ivec b) { return OF_WORDS(vmulq_u32(WORDS(a), WORDS(b))); }
INLINE ivec u_shift_right(ivec x, int n) { return OF_WORDS(WORDS(x) >> n); }
INLINE vec u_to_float(ivec x) { return vcvtq_f32_s32(x); }
/* armv7 rounds the product too. */
INLINE vec v_fused(vec value, vec scale, vec bias) { return v_fma(value, scale, bias); }

#if defined(__aarch64__)
INLINE ivec u_round(vec x) { return vcvtnq_s32_f32(x); }
INLINE vec v_load_halves(const uint16_t *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
INLINE void v_store_halves(uint16_t *p, vec x) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(x))); }
#else
INLINE void v_store_halves(uint16_t *p, vec x) { ROLLED for (int i = 0; i < VL; i++) p[i] = wb_to_half(x[i]); }
/* The conversion truncates, so an addition rounds first: of 2^23 with x's sign, unless x is too large for a fraction. */
INLINE ivec u_round(vec x) {
    ivec signed_shift = i_or(i_and(v_bits(x), i_splat(INT32_MIN)), v_bits(v_splat(0x1p23f)));
    vec shift = i_as_float(i_and(signed_shift, OF_WORDS(vcaltq_f32(x, v_splat(0x1p23f)))));
    return vcvtq_s32_f32(v_sub(v_add(x, shift), shift));
}
/* Plain NEON has no conversion from halves. */
INLINE vec v_load_halves(const uint16_t *p) {
    ivec half = OF_WORDS(vmovl_u16(vld1_u16(p))), size = i_and(half, i_splat(0x7fff));
    ivec exponent = vbslq_s32(vcltq_s32(size, i_splat(0x7c00)), i_splat((127 - 15) << 23), i_splat((255 - 31) << 23));
    ivec normal = i_add(vshlq_n_s32(size, 13), exponent), subnormal = v_bits(vcvtq_n_f32_s32(size, 24));
    ivec sign = vshlq_n_s32(i_xor(half, size), 16);
    return i_as_float(i_or(sign, vbslq_s32(vcltq_s32(size, i_splat(0x400)), subnormal, normal)));
}
#endif

INLINE void v_splat_halves(const uint8_t *p, vec *first, vec *second) {
    uint16_t halves[4] = {load_word(p, 2), load_word(p + 2, 2)};
    float32x2_t pair = vget_low_f32(v_load_halves(halves));
    *first = vdupq_lane_f32(pair, 0), *second = vdupq_lane_f32(pair, 1);
}

INLINE ivec u_unpack(const uint8_t *p, ptrdiff_t n, int bits) {
    uint32x4_t word = vdupq_n_u32(load_word(p, packed_size(n, bits)));
    return i_and(OF_WORDS(vshlq_u32(word, (ivec){0, -bits, -2 * bits, -3 * bits})), i_splat((1 << bits) - 1));
}

INLINE ivec b_narrow(const ivec q[4]) {
    int16x8_t a = vcombine_s16(vqmovn_s32(q[0]), vqmovn_s32(q[1])), b = vcombine_s16(vqmovn_s32(q[2]), vqmovn_s32(q[3]));
    return vreinterpretq_s32_u8(vcombine_u8(vqmovun_s16(a), vqmovun_s16(b)));
}
INLINE ivec b_min(ivec x, uint8_t top) { return vreinterpretq_s32_u8(vminq_u8(vreinterpretq_u8_s32(x), vdupq_n_u8(top))); }
INLINE ivec b_join(ivec x, int bits) {
    uint16x8_t pairs = vreinterpretq_u16_s32(x);
    uint8x8_t joined = vmovn_u16(bits == 2 ? vsraq_n_u16(pairs, pairs, 6) : vsraq_n_u16(pairs, pairs, 4));
    return vreinterpretq_s32_u8(vcombine_u8(joined, joined));
}
