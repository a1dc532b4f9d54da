/* For tests only. With -Dsimde=true this comes before the AVX-512 and VNNI microkernels, which then run on any CPU with AVX2. */
#define WB_EMULATED
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <math.h>
#include <simde/x86/avx512.h>
#include <string.h>

/* What SIMDe 0.7.4 lacks, or only approximates, lane by lane. Masked lanes touch no memory, as on a real CPU. */
#define LANES(type, count) type __attribute__((vector_size(sizeof(type) * (count))))
#define BY_LANE(result, type, count, value) ({ \
    LANES(type, count) lanes_ = {0}; \
    _Pragma("GCC unroll 1") for (int i = 0; i < (count); i++) lanes_[i] = (value); \
    (result)lanes_; })
#define EMULATED static __attribute__((noinline, unused))
typedef LANES(int32_t, 16) emulated_ints;

EMULATED __m512 emulated_cvtepi32_ps(__m512i x) { return BY_LANE(__m512, float, 16, ((emulated_ints)x)[i]); }
EMULATED __m512i emulated_cvtepu8_epi32(__m128i x) { return BY_LANE(__m512i, int32_t, 16, ((__v16qu)x)[i]); }
EMULATED __m512i emulated_cvtps_epi32(__m512 x) { return BY_LANE(__m512i, int32_t, 16, _mm_cvtss_si32(_mm_set_ss(x[i]))); }
EMULATED __m512 emulated_cvtph_ps(__m256i x) { return BY_LANE(__m512, float, 16, _cvtsh_ss(((__v16hu)x)[i])); }
EMULATED __m256i emulated_cvtps_ph(__m512 x, int nearest) { return BY_LANE(__m256i, uint16_t, 16, _cvtss_sh(x[i], 0)); }
EMULATED __m512 emulated_moveldup_ps(__m512 x) { return BY_LANE(__m512, float, 16, x[i & ~1]); }
EMULATED __m512 emulated_movehdup_ps(__m512 x) { return BY_LANE(__m512, float, 16, x[i | 1]); }
EMULATED __m512i emulated_zextsi256_si512(__m256i x) { return BY_LANE(__m512i, int64_t, 8, i < 4 ? x[i] : 0); }
EMULATED __m512 emulated_shuffle_f32x4(__m512 a, __m512 b, int order) {
    return BY_LANE(__m512, float, 16, (i < 8 ? a : b)[(order >> i / 4 * 2 & 3) * 4 + i % 4]);
}
EMULATED __m512 emulated_i32gather_ps(__m512i index, const float *table, int four) {
    return BY_LANE(__m512, float, 16, table[((emulated_ints)index)[i]]);
}
EMULATED __m512 emulated_reduce_ps(__m512 x, int down) {
    return BY_LANE(__m512, float, 16, isinf(x[i]) ? 0 : x[i] - floorf(x[i]));
}
EMULATED __m512 emulated_scalef_ps(__m512 x, __m512 power) {
    return BY_LANE(__m512, float, 16, x[i] * exp2(floor(power[i])));
}
EMULATED __m512 emulated_fmadd_ps(__m512 a, __m512 b, __m512 c) { return simde_mm512_fmadd_ps(a, b, c); }
EMULATED float emulated_reduce_add_ps(__m512 x) {
    for (int half = 8; half; half /= 2)
        for (int i = 0; i < half; i++) x[i] += x[i + half];
    return x[0];
}
EMULATED float emulated_reduce_max_ps(__m512 x) {
    for (int i = 1; i < 16; i++) x[0] = x[0] > x[i] ? x[0] : x[i];
    return x[0];
}
EMULATED void masked_copy(void *y, const void *x, uint64_t mask, int size) {
    for (int i = 0; mask; i++, mask >>= 1)
        if (mask & 1) memcpy((char *)y + i * size, (const char *)x + i * size, size);
}
#define MASKED_LOAD(type, mask, p, size) ({ type x_ = {0}; masked_copy(&x_, p, mask, size); x_; })
#define MASKED_STORE(type, p, mask, x, size) ({ type x_ = (x); masked_copy(p, &x_, mask, size); })

#undef _mm512_scalef_ps
#undef _mm512_fmadd_ps
#define _mm512_cvtepi32_ps emulated_cvtepi32_ps
#define _mm512_cvtepu8_epi32 emulated_cvtepu8_epi32
#define _mm512_cvtps_epi32 emulated_cvtps_epi32
#define _mm512_cvtph_ps emulated_cvtph_ps
#define _mm512_cvtps_ph emulated_cvtps_ph
#define _mm512_moveldup_ps emulated_moveldup_ps
#define _mm512_movehdup_ps emulated_movehdup_ps
#define _mm512_zextsi256_si512 emulated_zextsi256_si512
#define _mm512_shuffle_f32x4 emulated_shuffle_f32x4
#define _mm512_i32gather_ps emulated_i32gather_ps
#define _mm512_reduce_ps emulated_reduce_ps
#define _mm512_scalef_ps emulated_scalef_ps
#define _mm512_fmadd_ps emulated_fmadd_ps
#define _mm512_reduce_add_ps emulated_reduce_add_ps
#define _mm512_reduce_max_ps emulated_reduce_max_ps
#define _mm512_maskz_loadu_ps(mask, p) MASKED_LOAD(__m512, (uint16_t)(mask), p, 4)
#define _mm512_maskz_loadu_epi8(mask, p) MASKED_LOAD(__m512i, mask, p, 1)
#define _mm_maskz_loadu_epi8(mask, p) MASKED_LOAD(__m128i, (uint16_t)(mask), p, 1)
#define _mm512_mask_storeu_ps(p, mask, x) MASKED_STORE(__m512, p, (uint16_t)(mask), x, 4)
#define _mm512_mask_storeu_epi8(p, mask, x) MASKED_STORE(__m512i, p, mask, x, 1)
#define _mm_mask_storeu_epi8(p, mask, x) MASKED_STORE(__m128i, p, (uint16_t)(mask), x, 1)

#if defined(WB_AVX512)
EMULATED __m512i emulated_dpbusd(__m512i sum, __m512i a, __m512i b) { return simde_mm512_dpbusd_epi32(sum, a, b); }
EMULATED __m512i emulated_dpwssd(__m512i sum, __m512i a, __m512i b) { return simde_mm512_dpwssd_epi32(sum, a, b); }
#else
EMULATED __m256i emulated_dpbusd(__m256i sum, __m256i a, __m256i b) { return simde_mm256_dpbusd_epi32(sum, a, b); }
EMULATED __m256i emulated_dpwssd(__m256i sum, __m256i a, __m256i b) { return simde_mm256_dpwssd_epi32(sum, a, b); }
#endif
