/* dot.h for VNNI, on 512 bits or on 256. */
typedef uint8_t packed_value;
typedef ivec weights, activations;
enum { PACKED_OFFSET = 0, RUN = 1 };

INLINE weights w_load(const int8_t *p) { return i_load(p); }
INLINE activations a_one(const packed_value *p) { return v_bits(v_splat(wb_float(word_at(p)))); }
INLINE ivec i_dot(ivec acc, activations a, int word, weights w) {
    VNNI(dpbusd, acc, a, w);
    return (void)word, acc;
}
INLINE ivec i_dot_pairs(ivec acc, ivec a, ivec w) {
    VNNI(dpwssd, acc, a, w);
    return acc;
}
