/* AVX-512 F, BW, DQ and VL. vec_generic.h says what each primitive does. */
#include <immintrin.h>

#define VL 16
#define VREGS 32
typedef __m512 vec;
typedef __m512i ivec;

INLINE vec v_splat(float x) { return _mm512_set1_ps(x); }
INLINE vec v_load(const float *p) { return _mm512_loadu_ps(p); }
INLINE void v_store(float *p, vec x) { _mm512_storeu_ps(p, x); }
INLINE vec v_load_part(const float *p, ptrdiff_t n) { return _mm512_maskz_loadu_ps((1u << n) - 1, p); }
INLINE void v_store_part(float *p, vec x, ptrdiff_t n) { _mm512_mask_storeu_ps(p, (1u << n) - 1, x); }

INLINE vec v_add(vec a, vec b) { return _mm512_add_ps(a, b); }
INLINE vec v_sub(vec a, vec b) { return _mm512_sub_ps(a, b); }
INLINE vec v_mul(vec a, vec b) { return _mm512_mul_ps(a, b); }
INLINE vec v_div(vec a, vec b) { return _mm512_div_ps(a, b); }
INLINE vec v_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec v_fnma(vec a, vec b, vec c) { return _mm512_fnmadd_ps(a, b, c); }
INLINE vec v_sqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE vec v_abs(vec x) { return _mm512_abs_ps(x); }
INLINE vec v_if_less(vec a, vec b, vec x, vec y) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), y, x);
}
INLINE vec v_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec v_max(vec a, vec b) { return _mm512_max_ps(a, b); }

INLINE vec v_splat_2(const float *p) {
    double pair;
    memcpy(&pair, p, sizeof pair);
    return _mm512_castpd_ps(_mm512_set1_pd(pair));
}
INLINE vec v_splat_4(const float *p) { return _mm512_broadcast_f32x4(_mm_loadu_ps(p)); }
INLINE vec v_add_pairs(vec a, vec b) {
    const ivec even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const ivec odd = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
    return _mm512_add_ps(_mm512_permutex2var_ps(a, even, b), _mm512_permutex2var_ps(a, odd, b));
}

INLINE float v_total(vec x) { return _mm512_reduce_add_ps(x); }
INLINE float v_largest(vec x) { return _mm512_reduce_max_ps(x); }

INLINE ivec v_bits(vec x) { return _mm512_castps_si512(x); }
INLINE vec i_as_float(ivec x) { return _mm512_castsi512_ps(x); }
INLINE ivec i_splat(int32_t x) { return _mm512_set1_epi32(x); }
INLINE ivec i_add(ivec a, ivec b) { return _mm512_add_epi32(a, b); }
INLINE ivec i_and(ivec a, ivec b) { return _mm512_and_si512(a, b); }
INLINE ivec i_or(ivec a, ivec b) { return _mm512_or_si512(a, b); }
INLINE ivec i_xor(ivec a, ivec b) { return _mm512_xor_si512(a, b); }
INLINE ivec i_shift_left(ivec x, int n) { return _mm512_slli_epi32(x, n); }
INLINE vec i_to_float(ivec x) { return _mm512_cvtepi32_ps(x); }

INLINE void v_transpose(vec r[VL]) {
    vec t[16], u[16];
    UNROLL for (int i = 0; i < 16; i += 2) {
        t[i] = _mm512_unpacklo_ps(r[i], r[i + 1]);
        t[i + 1] = _mm512_unpackhi_ps(r[i], r[i + 1]);
    }
    UNROLL for (int i = 0; i < 8; i++) {
        int from = (i & 6) * 2 + (i & 1);
        u[2 * i] = _mm512_shuffle_ps(t[from], t[from + 2], 0x44);
        u[2 * i + 1] = _mm512_shuffle_ps(t[from], t[from + 2], 0xee);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        vec a = _mm512_shuffle_f32x4(u[i], u[i + 4], 0x88), b = _mm512_shuffle_f32x4(u[i + 8], u[i + 12], 0x88);
        vec c = _mm512_shuffle_f32x4(u[i], u[i + 4], 0xdd), d = _mm512_shuffle_f32x4(u[i + 8], u[i + 12], 0xdd);
        r[i] = _mm512_shuffle_f32x4(a, b, 0x88);
        r[i + 4] = _mm512_shuffle_f32x4(c, d, 0x88);
        r[i + 8] = _mm512_shuffle_f32x4(a, b, 0xdd);
        r[i + 12] = _mm512_shuffle_f32x4(c, d, 0xdd);
    }
}
