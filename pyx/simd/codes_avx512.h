/* AVX-512. codes_generic.h says what each primitive does. */
INLINE ivec u_min(ivec a, ivec b) { return _mm512_min_epu32(a, b); }
INLINE ivec u_max(ivec a, ivec b) { return _mm512_max_epu32(a, b); }
INLINE ivec u_signed_max(ivec a, ivec b) { return _mm512_max_epi32(a, b); }
INLINE int32_t u_signed_largest(ivec x) { return _mm512_reduce_max_epi32(x); }
INLINE ivec u_mul(ivec a, ivec b) { return _mm512_mullo_epi32(a, b); }
INLINE ivec u_shift_right(ivec x, int n) { return _mm512_srli_epi32(x, n); }
INLINE vec u_to_float(ivec x) { return _mm512_cvtepi32_ps(x); }
INLINE ivec u_round(vec x) { return _mm512_cvtps_epi32(x); }

INLINE vec v_fused(vec code, vec scale, vec bias) { return v_fma(code, scale, bias); }
INLINE vec v_load_halves(const uint16_t *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)p)); }

INLINE ivec u_load_codes(const uint8_t *p, ptrdiff_t n, int bits) {
    __m128i x = n < VL      ? _mm_maskz_loadu_epi8((1u << code_bytes(n, bits)) - 1, p)
                : bits == 8 ? _mm_loadu_si128((const __m128i_u *)p)
                : bits == 4 ? _mm_loadu_si64(p)
                            : _mm_cvtsi32_si128(load_word(p, 4));
    if (bits == 8) return _mm512_cvtepu8_epi32(x);
    ivec places = u_mul(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), i_splat(bits));
    ivec words = bits == 2 ? _mm512_broadcastd_epi32(x)
                           : _mm512_permutexvar_epi32(u_shift_right(places, 5), _mm512_castsi128_si512(x));
    return i_and(_mm512_rorv_epi32(words, places), i_splat((1 << bits) - 1));
}

INLINE ivec b_narrow(const ivec q[4]) {
    ivec x = _mm512_packus_epi16(_mm512_packs_epi32(q[0], q[1]), _mm512_packs_epi32(q[2], q[3]));
    return _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), x);
}
INLINE ivec b_min(ivec x, uint8_t top) { return _mm512_min_epu8(x, _mm512_set1_epi8(top)); }
INLINE ivec b_join(ivec x, int bits) {
    return _mm512_zextsi256_si512(_mm512_cvtepi16_epi8(_mm512_maddubs_epi16(x, _mm512_set1_epi16(1 | 256 << bits))));
}
INLINE void b_store(uint8_t *p, ivec x, ptrdiff_t n) {
    if (__builtin_constant_p(n) && n % 16 == 0) memcpy(p, &x, n);
    else _mm512_mask_storeu_epi8(p, UINT64_MAX >> (64 - n), x);
}
