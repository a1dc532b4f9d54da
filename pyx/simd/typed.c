/* These are plain loops, which the compiler turns into vectors of each type: vec.h has only floats. */
#include "vec.h"

#include <math.h>

#include "convert.h"
#include "typed.h"

typedef uint8_t boolean, uint8;
typedef int8_t int8;
typedef int16_t int16;
typedef uint16_t uint16, float16;
typedef int32_t int32;
typedef uint32_t uint32;
typedef int64_t int64;
typedef uint64_t uint64;
typedef float float32;
typedef double float64;

/* The type in which sums and products wrap around, without undefined behaviour. */
typedef uint32_t wrapping_int32;
typedef uint64_t wrapping_int64;
typedef float wrapping_float32;
typedef double wrapping_float64;

/* A loop whose turns do not depend on each other, though its output may be its input. */
#if defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety) interleave(disable) unroll(disable)")
#else
#define INDEPENDENT _Pragma("GCC ivdep") ROLLED
#endif

#define ADD(type, a, b) (type)((wrapping_##type)(a) + (wrapping_##type)(b))
#define SUB(type, a, b) (type)((wrapping_##type)(a) - (wrapping_##type)(b))
#define MUL(type, a, b) (type)((wrapping_##type)(a) * (wrapping_##type)(b))
/* A NaN on either side is the result. */
#define MAX(type, a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))
#define MIN(type, a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))

#include "typed_maps.h"
#include "typed_products.h"
#include "typed_scans.h"

#define MOVE(type)                                                                                       \
    INLINE void move_##type(type *y, ptrdiff_t y_step, const type *x, ptrdiff_t x_step, ptrdiff_t count) { \
        INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) y[i * y_step] = x[i * x_step];                   \
    }                                                                                                    \
    NOINLINE void moves_##type(type *y, ptrdiff_t y_step, const type *x, ptrdiff_t x_step, ptrdiff_t count) { \
        /* The steps of a broadcast, of pairs and of a pixel's colours are worth loops of their own. */  \
        const int gathers = y_step == 1 && (sizeof(type) == 1 || sizeof(type) == 4);                     \
        if (y_step == 1 && x_step == 0) move_##type(y, 1, &(type){*x}, 0, count);                        \
        else if (gathers && x_step == 2) move_##type(y, 1, x, 2, count);                                 \
        else if (gathers && x_step == 3) move_##type(y, 1, x, 3, count);                                 \
        else if (gathers && x_step == 4) move_##type(y, 1, x, 4, count);                                 \
        else UNROLL_4 for (ptrdiff_t i = 0; i < count; i++) y[i * y_step] = x[i * x_step];               \
    }
#define UNROLL_4 _Pragma("GCC unroll 4")
MOVE(uint8)
MOVE(uint16)
MOVE(uint32)
MOVE(uint64)

static void move(void *y, ptrdiff_t y_step, const void *x, ptrdiff_t x_step, ptrdiff_t count, int itemsize) {
    switch (itemsize) {
    case 1: moves_uint8(y, y_step, x, x_step, count); break;
    case 2: moves_uint16(y, y_step, x, x_step, count); break;
    case 4: moves_uint32(y, y_step, x, x_step, count); break;
    default: moves_uint64(y, y_step, x, x_step, count);
    }
}

MICROKERNELS(typed) = {maps, scans, args, products, move};
