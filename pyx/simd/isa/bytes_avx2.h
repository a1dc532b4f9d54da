/* AVX2. bytes_generic.h says what each primitive does. */
INLINE ivec u_min(ivec a, ivec b) { return _mm256_min_epu32(a, b); }
INLINE ivec u_max(ivec a, ivec b) { return _mm256_max_epu32(a, b); }
INLINE ivec u_signed_max(ivec a, ivec b) { return _mm256_max_epi32(a, b); }
INLINE void u_signed_largest(ivec a, ivec b, int32_t *of_a, int32_t *of_b) {
    ivec eight = u_signed_max(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    __m128i four = _mm_max_epi32(_mm256_castsi256_si128(eight), _mm256_extracti128_si256(eight, 1));
    uint64_t both = _mm_cvtsi128_si64(_mm_max_epi32(four, _mm_unpackhi_epi64(four, four)));
    *of_a = both, *of_b = both >> 32;
}
INLINE ivec u_mul(ivec a, ivec b) { return _mm256_mullo_epi32(a, b); }
INLINE ivec u_shift_right(ivec x, int n) { return _mm256_srli_epi32(x, n); }
INLINE vec u_to_float(ivec x) { return _mm256_cvtepi32_ps(x); }
INLINE ivec u_round(vec x) { return _mm256_cvtps_epi32(x); }

INLINE vec v_fused(vec value, vec scale, vec bias) { return v_fma(value, scale, bias); }
INLINE vec v_load_halves(const uint16_t *p) { return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)p)); }
INLINE void v_store_halves(uint16_t *p, vec x) { _mm_storeu_si128((__m128i_u *)p, _mm256_cvtps_ph(x, 0)); }
INLINE void v_splat_halves(const uint8_t *p, vec *first, vec *second) {
    vec pairs = _mm256_cvtph_ps(_mm_set1_epi32(load_word(p, 4)));
    *first = _mm256_moveldup_ps(pairs), *second = _mm256_movehdup_ps(pairs);
}

INLINE ivec u_unpack(const uint8_t *p, ptrdiff_t n, int bits) {
    if (bits == 8) return _mm256_cvtepu8_epi32(n == VL ? _mm_loadu_si64(p) : _mm_cvtsi64_si128(load_word(p, n)));
    uint64_t word = load_word(p, packed_size(n, bits));
    ivec shifts = _mm256_setr_epi32(0, bits, 2 * bits, 3 * bits, 4 * bits, 5 * bits, 6 * bits, 7 * bits);
    return i_and(_mm256_srlv_epi32(bits == 4 ? i_splat(word) : _mm256_set1_epi16(word), shifts), i_splat((1 << bits) - 1));
}

INLINE ivec b_narrow(const ivec q[4]) {
    ivec x = _mm256_packus_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
    return _mm256_permutevar8x32_epi32(x, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}
INLINE ivec b_min(ivec x, uint8_t top) { return _mm256_min_epu8(x, _mm256_set1_epi8(top)); }
INLINE ivec b_join(ivec x, int bits) {
    x = _mm256_maddubs_epi16(x, _mm256_set1_epi16(1 | 256 << bits));
    return _mm256_permute4x64_epi64(_mm256_packus_epi16(x, x), 0x08);
}
