/* The primitives of bytes.h in the compiler's own vector types. */
typedef uint32_t words __attribute__((vector_size(16)));
typedef uint8_t byte_vector __attribute__((vector_size(16)));

INLINE ivec u_select(ivec mask, ivec a, ivec b) { return (mask & a) | (~mask & b); }
INLINE ivec u_min(ivec a, ivec b) { return u_select((words)a < (words)b, a, b); }
INLINE ivec u_max(ivec a, ivec b) { return u_select((words)a > (words)b, a, b); }
INLINE ivec u_signed_max(ivec a, ivec b) { return u_select(a > b, a, b); }
/* Across the lanes, of two vectors at once. */
INLINE void u_signed_largest(ivec a, ivec b, int32_t *of_a, int32_t *of_b) {
    ivec x = u_signed_max((ivec){a[0], b[0], a[1], b[1]}, (ivec){a[2], b[2], a[3], b[3]});
    *of_a = x[0] > x[2] ? x[0] : x[2], *of_b = x[1] > x[3] ? x[1] : x[3];
}
/* The low half of the product. */
INLINE ivec u_mul(ivec a, ivec b) { return (ivec)((words)a * (words)b); }
INLINE ivec u_shift_right(ivec x, int n) { return (ivec)((words)x >> n); }
INLINE vec u_to_float(ivec x) { return __builtin_convertvector(x, vec); }
/* To the nearest integer, ties to even, for -2^22 < x < 2^31. Below that, to some negative number. */
INLINE ivec u_round(vec x) {
    vec shift = v_if_less(x, v_splat(0x1p23f), v_splat(0x1p23f), v_zero());
    shift = v_if_less(x, v_zero(), v_splat(0x1.8p23f), shift);
    return __builtin_convertvector(x + shift - shift, ivec);
}

/* value * scale + bias, with the product exact. */
INLINE vec v_fused(vec value, vec scale, vec bias) {
    typedef double wide __attribute__((vector_size(32)));
    wide product = __builtin_convertvector(value, wide) * __builtin_convertvector(scale, wide);
    return __builtin_convertvector(product + __builtin_convertvector(bias, wide), vec);
}
INLINE vec v_load_halves(const uint16_t *p) {
    return (vec){wb_from_half(p[0]), wb_from_half(p[1]), wb_from_half(p[2]), wb_from_half(p[3])};
}
/* Rounds to nearest, ties to even. NaN becomes NaN or an infinity. */
INLINE void v_store_halves(uint16_t *p, vec x) { ROLLED for (int i = 0; i < VL; i++) p[i] = wb_to_half(x[i]); }
/* The two halves at p, each in all lanes. */
INLINE void v_splat_halves(const uint8_t *p, vec *first, vec *second) {
    *first = v_splat(wb_from_half(load_word(p, 2))), *second = v_splat(wb_from_half(load_word(p + 2, 2)));
}

/* The first n values of 8, 4 or 2 bits, 0 < n <= VL, one to a lane. The first value is in the low bits of its byte. */
INLINE ivec u_unpack(const uint8_t *p, ptrdiff_t n, int bits) {
    uint32_t word = load_word(p, packed_size(n, bits));
    return (ivec)(words){word, word >> bits, word >> 2 * bits, word >> 3 * bits} & ((1 << bits) - 1);
}

/* The lanes of four vectors as bytes, in order, each clamped to 0..255. */
INLINE ivec b_narrow(const ivec q[4]) {
    typedef uint8_t four __attribute__((vector_size(4)));
    ivec x = {0};
    UNROLL for (int i = 0; i < 4; i++)
        x[i] = (int32_t) __builtin_convertvector(u_min(u_signed_max(q[i], i_splat(0)), i_splat(255)), four);
    return x;
}
INLINE ivec b_min(ivec x, uint8_t top) { return u_select((ivec)((byte_vector)x < top), x, i_splat(top * 0x01010101u)); }
/* Joins neighbouring bytes that hold `bits` bits each. The result is in the first half of the vector. */
INLINE ivec b_join(ivec x, int bits) {
    typedef uint16_t pairs __attribute__((vector_size(16)));
    typedef uint8_t eight __attribute__((vector_size(8)));
    eight joined = __builtin_convertvector((pairs)x | (pairs)x >> (8 - bits), eight);
    memcpy(&x, &joined, 8);
    return x;
}
