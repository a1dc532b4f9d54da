/* dot.h for VNNI, on 512 bits or on 256. */
typedef uint8_t packed_code;
typedef ivec weights, activations;
enum { PACKED_OFFSET = 0, RUN = 1 };

INLINE weights w_load(const int8_t *p) { return i_load(p); }
INLINE activations a_one(const packed_code *p) { return v_bits(v_splat(wb_float(word_at(p)))); }
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    VNNI(dpbusd, sum, a, w);
    return (void)word, sum;
}
INLINE ivec i_dot_pairs(ivec sum, ivec a, ivec w) {
    VNNI(dpwssd, sum, a, w);
    return sum;
}
