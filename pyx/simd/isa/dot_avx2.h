/* dot.h for AVX2. */
typedef int16_t packed_value;
typedef ivec weights, activations;
enum { PACKED_OFFSET = 0, RUN = 1 };
INLINE weights w_load(const int8_t *p) { return w_pairs(p); }
/* As a float: on AMD CPUs that is only a load, where the integer broadcast also takes a vector unit. */
INLINE activations a_one(const packed_value *p) { return v_bits(_mm256_broadcast_ss((const void *)p)); }
/* As one statement, so that only one product is ever waiting for its addition. */
INLINE ivec i_dot(ivec acc, activations a, int word, weights w) {
    ivec product;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(acc), "=&x"(product) : "x"(a), "x"(w));
    return (void)word, acc;
}
INLINE ivec h_narrow(ivec a, ivec b) { return _mm256_permute4x64_epi64(_mm256_packs_epi32(a, b), 0xd8); }
INLINE ivec i_dot_pairs(ivec acc, ivec a, ivec w) { return i_dot(acc, a, 0, w); }
