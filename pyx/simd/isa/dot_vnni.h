/* dot.h for VNNI, on 512 bits or on 256. */
typedef uint8_t cell;
typedef ivec weights, activations;
enum { CELL_OFFSET = 0, RUN = 1 };
#define SPEED 4

/* With the intrinsics, GCC copies each sum to another register and back. */
#if defined(WB_AVX512)
#define VNNI(name, sum, a, b) __asm__("vp" #name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define VNNI(name, sum, a, b) __asm__("%{vex%} vp" #name " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif

INLINE weights w_load(const int8_t *p) { return i_load(p); }
INLINE activations a_one(const cell *p) { return v_bits(v_splat(wb_float(word_at(p)))); }
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    VNNI(dpbusd, sum, a, w);
    return (void)word, sum;
}
INLINE ivec i_dot_pairs(ivec sum, ivec a, ivec w) {
    VNNI(dpwssd, sum, a, w);
    return sum;
}
