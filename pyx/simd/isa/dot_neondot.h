/* dot.h for NEON with the dot product extension. */
typedef int8_t packed_value;
typedef int8x16_t weights, activations;
enum { PACKED_OFFSET = 128, RUN = 4 };
INLINE weights w_load(const int8_t *p) { return vld1q_s8(p); }
INLINE activations a_run(const packed_value *p) { return vld1q_s8(p); }
INLINE activations a_one(const packed_value *p) {
    activations x;
    __asm__("ldr %s0, %1" : "=w"(x) : "m"(*(const packed_value(*)[4])p));
    return x;
}

/* With the intrinsic, GCC copies accumulators from register to register. */
#define DOT_WORD(n) __asm__ volatile("sdot %0.4s, %1.16b, %2.4b[" #n "]" : "+w"(acc) : "w"(w), "w"(a))
INLINE ivec i_dot(ivec acc, activations a, int word, weights w) {
    if (word == 0) DOT_WORD(0);
    else if (word == 1) DOT_WORD(1);
    else if (word == 2) DOT_WORD(2);
    else DOT_WORD(3);
    return acc;
}
