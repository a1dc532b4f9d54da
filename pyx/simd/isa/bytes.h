/* What microkernels for quantized values need beyond vec.h: lanes as unsigned words (u_), and an ivec as 4 * VL bytes (b_).
 * bytes_generic.h documents the primitives. They give the same bits on every instruction set, but for v_fused on armv7.
 */
#ifndef WB_BYTES_H
#define WB_BYTES_H

#include "half.h"
#include "vec.h"

/* Up to 8 bytes, as a little-endian number. */
INLINE uint64_t load_word(const uint8_t *p, ptrdiff_t n) {
    uint64_t word = 0;
    if (__builtin_constant_p(n)) memcpy(&word, p, n);
    else
        ROLLED while (n) word = word << 8 | p[--n];
    return word;
}

/* Returns the bytes that n bit-packed values take. */
INLINE ptrdiff_t packed_size(ptrdiff_t n, int bits) { return bits == 8 ? n : (ptrdiff_t)(((size_t)n * bits + 7) / 8); }

#if defined(WB_AVX512)
#include "bytes_avx512.h"
#elif defined(WB_AVX2)
#include "bytes_avx2.h"
#elif defined(WB_NEON)
#include "bytes_neon.h"
#else
#include "bytes_generic.h"
#endif

#if !defined(WB_AVX512)
/* The first n bytes, 0 < n <= 4 * VL. */
INLINE void b_store(uint8_t *p, ivec x, ptrdiff_t n) {
    const uint8_t *from = (const uint8_t *)&x;
    UNROLL for (int piece = 4 * VL; piece; piece /= 2)
        if (n & piece) memcpy(p, from, piece), p += piece, from += piece;
}
/* u_unpack as floats, with the lanes in whichever order is cheapest; and the way back to their own. */
INLINE vec v_unpack_mixed(const uint8_t *p, ptrdiff_t n, int bits) { return u_to_float(u_unpack(p, n, bits)); }
INLINE vec v_unmix(vec x, ptrdiff_t n, int bits) { return x; }
#endif

/* VNNI's dot products. With the intrinsics, GCC copies each accumulator to another register and back. */
#if defined(WB_EMULATED)
#define VNNI(name, sum, a, b) sum = emulated_##name(sum, a, b)
#elif defined(WB_AVX512)
#define VNNI(name, sum, a, b) __asm__("vp" #name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define VNNI(name, sum, a, b) __asm__("%{vex%} vp" #name " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif

/* Hides where a vector comes from. On x86, GCC would load it again for each use, or broadcast it late and slowly. */
INLINE vec v_pinned(vec x) {
#if (defined(WB_AVX2) || defined(WB_AVX512)) && !defined(WB_EMULATED)
    __asm__("" : "+v"(x));
#endif
    return x;
}
INLINE ivec u_load_once(const float *p) { return v_bits(v_pinned(v_load(p))); }

/* 0, 1, 2, ... */
INLINE ivec u_lanes(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec x;
    memcpy(&x, numbers, sizeof x);
    return x;
}

/* The first n floats, for any n from 1 up, and `rest` in the other lanes. */
INLINE vec v_load_padded(const float *p, ptrdiff_t n, vec rest) {
    return n >= VL ? v_load(p) : v_if_less(u_to_float(u_lanes()), v_splat(n), v_load_part(p, n), rest);
}

/* Asks for the lines that lie `ahead` bytes after the `bytes` at p. They need not exist. They go to the second cache,
 * which can wait for more lines at a time than the first. FAR covers the latency of memory for a stream. */
enum { FAR = 8192 };
INLINE void fetch(const void *p, ptrdiff_t ahead, int bytes) {
    UNROLL for (int i = 0; i < bytes; i += 64) __builtin_prefetch((const void *)((uintptr_t)p + ahead + i), 0, 2);
}
INLINE void fetch_near(const void *p, ptrdiff_t ahead, int bytes) {
    UNROLL for (int i = 0; i < bytes; i += 64) __builtin_prefetch((const void *)((uintptr_t)p + ahead + i));
}

/* Returns whether this instruction set takes x for zero. A row that depends on x then goes to the generic microkernel. */
INLINE int is_flushed(float x) {
#if defined(WB_NEON) && !defined(__aarch64__)
    return (wb_bits(x) & INT32_MAX) - 1 < 0x7fffff;
#else
    return (void)x, 0;
#endif
}

#endif
