/* AVX-512. bytes_generic.h says what each primitive does. */
INLINE ivec u_min(ivec a, ivec b) { return _mm512_min_epu32(a, b); }
INLINE ivec u_max(ivec a, ivec b) { return _mm512_max_epu32(a, b); }
INLINE ivec u_signed_max(ivec a, ivec b) { return _mm512_max_epi32(a, b); }
INLINE void u_signed_largest(ivec a, ivec b, int32_t *of_a, int32_t *of_b) {
    ivec x = u_signed_max(_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
    __m256i eight = _mm256_max_epi32(_mm512_castsi512_si256(x), _mm512_extracti64x4_epi64(x, 1));
    __m128i four = _mm_max_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    uint64_t both = _mm_cvtsi128_si64(_mm_max_epi32(four, _mm_unpackhi_epi64(four, four)));
    *of_a = both, *of_b = both >> 32;
}
INLINE ivec u_mul(ivec a, ivec b) { return _mm512_mullo_epi32(a, b); }
INLINE ivec u_shift_right(ivec x, int n) { return _mm512_srli_epi32(x, n); }
INLINE vec u_to_float(ivec x) { return _mm512_cvtepi32_ps(x); }
INLINE ivec u_round(vec x) { return _mm512_cvtps_epi32(x); }

INLINE vec v_fused(vec value, vec scale, vec bias) { return v_fma(value, scale, bias); }
INLINE vec v_load_halves(const uint16_t *p) { return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)p)); }
INLINE void v_store_halves(uint16_t *p, vec x) { _mm256_storeu_si256((__m256i_u *)p, _mm512_cvtps_ph(x, 0)); }
INLINE void v_splat_halves(const uint8_t *p, vec *first, vec *second) {
    vec pairs = _mm512_cvtph_ps(_mm256_set1_epi32(load_word(p, 4)));
    *first = _mm512_moveldup_ps(pairs), *second = _mm512_movehdup_ps(pairs);
}

INLINE ivec u_unpack(const uint8_t *p, ptrdiff_t n, int bits) {
    __m128i x = n < VL      ? _mm_maskz_loadu_epi8((1u << packed_size(n, bits)) - 1, p)
                : bits == 8 ? _mm_loadu_si128((const __m128i_u *)p)
                : bits == 4 ? _mm_loadu_si64(p)
                            : _mm_cvtsi32_si128(load_word(p, 4));
    if (bits == 8) return _mm512_cvtepu8_epi32(x);
    ivec places = u_mul(_mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15), i_splat(bits));
    ivec words = bits == 2 ? _mm512_broadcastd_epi32(x)
                           : _mm512_permutexvar_epi32(u_shift_right(places, 5), _mm512_castsi128_si512(x));
    return i_and(_mm512_rorv_epi32(words, places), i_splat((1 << bits) - 1));
}
/* A permutation looks at the low 4 bits of a lane, so it both masks and converts. At 4 bits, the lanes take turns at
 * the two words of the values. */
INLINE vec v_unpack_mixed(const uint8_t *p, ptrdiff_t n, int bits) {
    if (bits == 8 || n < VL) return u_to_float(u_unpack(p, n, bits));
    ivec lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    ivec x = bits == 4 ? _mm512_srlv_epi32(_mm512_set1_epi64(load_word(p, 8)), i_shift_left(u_shift_right(lanes, 1), 2))
                       : _mm512_srlv_epi32(i_splat(load_word(p, 4)), i_shift_left(lanes, 1));
    return _mm512_permutexvar_ps(x, u_to_float(i_and(lanes, i_splat((1 << bits) - 1))));
}
INLINE vec v_unmix(vec x, ptrdiff_t n, int bits) {
    if (bits != 4 || n < VL) return x;
    return _mm512_permutexvar_ps(_mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15), x);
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
    else if (n <= 16) _mm_mask_storeu_epi8(p, 0xffff >> (16 - n), _mm512_castsi512_si128(x));
    else _mm512_mask_storeu_epi8(p, UINT64_MAX >> (64 - n), x);
}
