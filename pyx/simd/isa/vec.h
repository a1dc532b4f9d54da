/* A thin layer over each instruction set's vectors, so that a microkernel is written once.
 *
 * The header of each gives `vec` (VL floats), `ivec` (VL 32-bit integers), VREGS (how many vector registers there are) and
 * the primitives that vec_generic.h documents. Microkernels do arithmetic through these only: on armv7, GCC turns + and * on
 * float vectors into scalar code. Nothing here needs alignment beyond the element's, or touches memory past a count.
 */
#ifndef WB_VEC_H
#define WB_VEC_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
/* Loops over registers have constant bounds and must unroll, or their arrays end up in memory. */
#if defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#elif defined(__SANITIZE_ADDRESS__) && !defined(__AVX2__)
#define UNROLL /* With a check on every lane, the unrolled generic loops take minutes to compile. */
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#define ROLLED _Pragma("GCC unroll 1")
/* Makes a pointer that steps through a loop stay one register, where the compiler would spill a table of offsets. */
#define KEEP_IN_REGISTER(pointer) __asm__("" : "+r"(pointer))

/* Defines this instruction set's table of a family: MICROKERNELS(gemm) = {...} is a `struct gemm_microkernels`. */
#define MICROKERNELS(family) TABLE_OF(family, WB_ISA)
#define TABLE_OF(family, set) TABLE_NAMED(family, set)
#define TABLE_NAMED(family, set) const struct family##_microkernels wb_##family##_##set

#include "real.h"
#if defined(WB_FLOAT16) && defined(WB_NEON)
#include "vec_neon_float16.h"
#elif defined(WB_FLOAT16)
#include "vec_generic_float16.h"
#elif defined(WB_AVX512)
#include "vec_avx512.h"
#elif defined(WB_AVX2)
#include "vec_avx2.h"
#elif defined(WB_NEON)
#include "vec_neon.h"
#else
#include "vec_generic.h"
#endif

INLINE vec v_zero(void) { return v_splat(0.0f); }
/* NaN stays NaN. */
INLINE vec v_clamp(vec x, vec low, vec high) { return v_min(high, v_max(low, x)); }
/* For a finite `high` above 0; NaN gives anything. AMD's AVX2 cores take integer minima beside their multipliers. */
INLINE vec v_clamp_from_0(vec x, vec high) {
#ifdef WB_AVX2
    return i_as_float(_mm256_min_epi32(_mm256_max_epi32(v_bits(x), i_splat(0)), v_bits(high)));
#else
    return v_clamp(x, v_zero(), high);
#endif
}
/* The first n floats, for any n from 1 up. */
INLINE vec v_load_upto(const real *p, ptrdiff_t n) { return n >= VL ? v_load(p) : v_load_part(p, n); }
INLINE void v_store_upto(real *p, vec x, ptrdiff_t n) { n >= VL ? v_store(p, x) : v_store_part(p, x, n); }

/* Returns sum + a * b, in the accumulator's own register and in the order written. Left to itself, GCC reorders an unrolled
 * loop on x86 until the accumulators spill, which costs a quarter of its speed; on armv7 it spills some too. */
INLINE vec v_accumulate(vec a, vec b, vec sum) {
#if (defined(WB_AVX2) || defined(WB_AVX512)) && !defined(WB_EMULATED)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#elif defined(WB_NEON) && VREGS == 16
    __asm__ volatile("vmla.f32 %q0, %q1, %q2" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#else
    return v_fma(a, b, sum);
#endif
}

/* An in-order ARM core waits for a load that is used at once. Only aarch64 has the registers to load earlier. */
#if defined(V_LANES) && VREGS == 32
enum { LOADS_AHEAD = 3 };
#else
enum { LOADS_AHEAD = 0 };
#endif

#ifndef V_LANES
/* Where a broadcast from memory costs no more than a load, "four floats in a register" is only their address. */
typedef const float *quad;
INLINE quad q_load(const float *p) { return p; }
INLINE vec v_fma_lane(vec a, quad q, int lane, vec c) { return v_accumulate(a, v_splat(q[lane]), c); }
#endif

#endif
