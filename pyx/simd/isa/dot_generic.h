/* dot.h for any CPU. */
typedef int16_t packed_value;
typedef int16_t weights __attribute__((vector_size(16)));
typedef weights activations;
enum { PACKED_OFFSET = 0, RUN = 1 };
INLINE activations a_one(const packed_value *p) { return (activations)i_splat(word_at(p)); }
INLINE ivec h_narrow(ivec a, ivec b) { return (ivec)(weights){a[0], a[1], a[2], a[3], b[0], b[1], b[2], b[3]}; }

#if defined(__x86_64__)
/* Compilers do not find SSE2's instructions for these. */
INLINE weights w_load(const int8_t *p) { return (weights)_mm_unpacklo_epi8(_mm_setzero_si128(), _mm_loadu_si64(p)) >> 8; }
INLINE ivec i_dot(ivec acc, activations a, int word, weights w) {
    return (void)word, i_add(acc, (ivec)_mm_madd_epi16((__m128i)a, (__m128i)w));
}
INLINE ivec spread_pairs(__m128i first, __m128i second) {
    return (ivec)_mm_unpacklo_epi8(_mm_unpacklo_epi8(first, second), _mm_setzero_si128());
}
INLINE ivec c_widen(const qint8 *p) { return spread_pairs(_mm_cvtsi32_si128(word_at(p)), _mm_setzero_si128()); }
INLINE ivec c_pairs(const qint8 *p, const qint8 *q) {
    return spread_pairs(_mm_cvtsi32_si128(word_at(p)), _mm_cvtsi32_si128(word_at(q)));
}
#else
INLINE weights w_load(const int8_t *p) {
    int8_t __attribute__((vector_size(8))) bytes;
    memcpy(&bytes, p, sizeof bytes);
    return __builtin_convertvector(bytes, weights);
}
/* An activation times a weight fits in 16 bits; the sum of two does not. */
INLINE ivec i_dot(ivec acc, activations a, int word, weights w) {
    ivec products = (ivec)(a * w);
    return (void)word, i_add(acc, (i_shift_left(products, 16) >> 16) + (products >> 16));
}
INLINE ivec c_widen(const qint8 *p) { return (ivec){p[0], p[1], p[2], p[3]} + INT8_OFFSET; }
INLINE ivec c_pairs(const qint8 *p, const qint8 *q) { return c_widen(p) | c_widen(q) << 16; }
#endif

INLINE ivec w_pairs(const int8_t *p) { return (ivec)w_load(p); }
INLINE ivec i_dot_pairs(ivec acc, ivec a, ivec w) { return i_dot(acc, (activations)a, 0, (weights)w); }
