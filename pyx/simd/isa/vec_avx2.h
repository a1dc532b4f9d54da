/* AVX2 with FMA and F16C. vec_generic.h says what each primitive does. */
#include <immintrin.h>

#define VL 8
#define VREGS 16
typedef __m256 vec;
typedef __m256i ivec;

INLINE vec v_splat(float x) { return _mm256_set1_ps(x); }
INLINE vec v_load(const float *p) { return _mm256_loadu_ps(p); }
INLINE void v_store(float *p, vec x) { _mm256_storeu_ps(p, x); }
INLINE vec v_load_part(const float *p, ptrdiff_t n) {
    return _mm256_maskload_ps(p, _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
}
/* In pieces: a masked store takes tens of cycles on AMD CPUs before Zen 4. */
INLINE void v_store_part(float *p, vec x, ptrdiff_t n) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (n & 4) _mm_storeu_ps(p, rest), rest = _mm256_extractf128_ps(x, 1), p += 4;
    if (n & 2) _mm_storeu_si64(p, _mm_castps_si128(rest)), rest = _mm_movehl_ps(rest, rest), p += 2;
    if (n & 1) _mm_store_ss(p, rest);
}

INLINE vec v_add(vec a, vec b) { return _mm256_add_ps(a, b); }
INLINE vec v_sub(vec a, vec b) { return _mm256_sub_ps(a, b); }
INLINE vec v_mul(vec a, vec b) { return _mm256_mul_ps(a, b); }
INLINE vec v_div(vec a, vec b) { return _mm256_div_ps(a, b); }
INLINE vec v_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec v_fnma(vec a, vec b, vec c) { return _mm256_fnmadd_ps(a, b, c); }
INLINE vec v_sqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE vec v_abs(vec x) { return _mm256_andnot_ps(_mm256_set1_ps(-0.0f), x); }
INLINE vec v_if_less(vec a, vec b, vec x, vec y) { return _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_LT_OQ)); }
INLINE vec v_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec v_max(vec a, vec b) { return _mm256_max_ps(a, b); }

INLINE vec v_splat_2(const float *p) {
    double pair;
    memcpy(&pair, p, sizeof pair);
    return _mm256_castpd_ps(_mm256_set1_pd(pair));
}
INLINE vec v_splat_4(const float *p) { return _mm256_broadcast_ps((const void *)p); }
INLINE vec v_add_pairs(vec a, vec b) {
    vec sums = _mm256_add_ps(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xdd));
    return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(sums), 0xd8));
}

INLINE float v_total(vec x) {
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}
INLINE float v_largest(vec x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

INLINE ivec v_bits(vec x) { return _mm256_castps_si256(x); }
INLINE vec i_as_float(ivec x) { return _mm256_castsi256_ps(x); }
INLINE ivec i_splat(int32_t x) { return _mm256_set1_epi32(x); }
INLINE ivec i_add(ivec a, ivec b) { return _mm256_add_epi32(a, b); }
INLINE ivec i_and(ivec a, ivec b) { return _mm256_and_si256(a, b); }
INLINE ivec i_or(ivec a, ivec b) { return _mm256_or_si256(a, b); }
INLINE ivec i_xor(ivec a, ivec b) { return _mm256_xor_si256(a, b); }
INLINE ivec i_shift_left(ivec x, int n) { return _mm256_slli_epi32(x, n); }
INLINE vec i_to_float(ivec x) { return _mm256_cvtepi32_ps(x); }

INLINE void v_transpose(vec r[VL]) {
    vec t[8], u[8];
    UNROLL for (int i = 0; i < 8; i += 2) {
        t[i] = _mm256_unpacklo_ps(r[i], r[i + 1]);
        t[i + 1] = _mm256_unpackhi_ps(r[i], r[i + 1]);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        int from = (i & 2) * 2 + (i & 1);
        u[2 * i] = _mm256_shuffle_ps(t[from], t[from + 2], 0x44);
        u[2 * i + 1] = _mm256_shuffle_ps(t[from], t[from + 2], 0xee);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        r[i] = _mm256_permute2f128_ps(u[i], u[i + 4], 0x20);
        r[i + 4] = _mm256_permute2f128_ps(u[i], u[i + 4], 0x31);
    }
}
