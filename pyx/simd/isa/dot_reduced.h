/* dot.h for AVX2 and weights of reduced range, on activations of one byte.
 *
 * It adds each two neighbouring products in 16 bits, which takes a third fewer instructions. That is exact only for
 * weights that are WEIGHTS_REDUCED_RANGE, so the caller must have checked them.
 */
typedef uint8_t packed_value;
typedef ivec weights, activations;
enum { PACKED_OFFSET = 0, RUN = 1 };
INLINE weights w_load(const int8_t *p) { return _mm256_loadu_si256((const __m256i_u *)p); }
INLINE activations a_one(const packed_value *p) { return v_bits(_mm256_broadcast_ss((const void *)p)); }
/* No register is left for the ones. */
INLINE ivec i_dot(ivec acc, activations a, int word, weights w) {
    static const __v16hi ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    ivec product;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+x"(acc), "=&x"(product)
            : "x"(a), "x"(w), "m"(ones));
    return (void)word, acc;
}
