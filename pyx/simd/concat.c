#include "bytes.h"

#include "concat.h"

/* Rows of `size` to 2 * size bytes, as one move or as two that may overlap. */
INLINE void move(uint8_t *y, ptrdiff_t y_stride, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t width,
                 int size) {
    ptrdiff_t rest = width - size;
    if (rest)
        _Pragma("GCC unroll 2") for (; rows; rows--, y += y_stride, x += stride)
            memcpy(y, x, size), memcpy(y + rest, x + rest, size);
    else
        _Pragma("GCC unroll 4") for (; rows; rows--, y += y_stride, x += stride) memcpy(y, x, size);
}

INLINE void copy_line(uint8_t *y, const uint8_t *x) {
    UNROLL for (int i = 0; i < 64; i += sizeof(ivec)) memcpy(y + i, x + i, sizeof(ivec));
}

/* More than 64 bytes, with the stores on whole lines. */
INLINE void copy_long(uint8_t *y, const uint8_t *x, ptrdiff_t width) {
    enum { AHEAD = 2048 };
    ptrdiff_t i = 64 - (uintptr_t)y % 64;
    copy_line(y, x);
    for (; i < width - AHEAD; i += 64) fetch_near(x + i, AHEAD, 64), fetch_near(y + i, AHEAD, 64), copy_line(y + i, x + i);
    for (; i < width - 64; i += 64) copy_line(y + i, x + i);
    copy_line(y + width - 64, x + width - 64);
}

/* The C library knows each CPU's best way with a long run. Only on AMD's cores before AVX-512 is copy_long faster. */
INLINE int suits_memcpy(ptrdiff_t width) {
#if defined(WB_AVX2)
    if (__builtin_cpu_is("amd") && !__builtin_cpu_supports("avx512f")) return 0;
#endif
    return width >= 8192;
}

NOINLINE void copy_wide(uint8_t *y, ptrdiff_t y_stride, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t width) {
    if (suits_memcpy(width))
        for (; rows; rows--, y += y_stride, x += stride) memcpy(y, x, width);
    else
        for (; rows; rows--, y += y_stride, x += stride) copy_long(y, x, width);
}

static void copy(uint8_t *y, ptrdiff_t y_stride, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t width) {
    if (width > 64) {
        copy_wide(y, y_stride, x, stride, rows, width);
        return;
    }
    for (ptrdiff_t count; rows; rows -= count, y += count * y_stride, x += count * stride) {
        count = rows < 64 ? rows : 64;
        /* These loops have too many instructions to a line for the CPU to read ahead by itself. */
        if (y_stride <= 64 && stride <= 64) {
            ROLLED for (ptrdiff_t i = 0; i < count * y_stride; i += 64) fetch(y, i + 2 * FAR, 1);
            ROLLED for (ptrdiff_t i = 0; i < count * stride; i += 64) fetch(x, i + 2 * FAR, 1);
        }
        if (width >= 32) move(y, y_stride, x, stride, count, width, 32);
        else if (width >= 16) move(y, y_stride, x, stride, count, width, 16);
        else if (width >= 8) move(y, y_stride, x, stride, count, width, 8);
        else if (width >= 4) move(y, y_stride, x, stride, count, width, 4);
        else if (width >= 2) move(y, y_stride, x, stride, count, width, 2);
        else move(y, y_stride, x, stride, count, 1, 1);
    }
}

/* Each of these shuffles of 16 bytes is one instruction on every CPU, so they use the compiler's own vector types. */
typedef uint8_t sixteen __attribute__((vector_size(16)));

/* Where byte i comes from when the items of one half of two vectors alternate. */
#define FROM(i, w, half) ((i) / (w) % 2 * 16 + (half) * 8 + (i) / (2 * (w)) * (w) + (i) % (w))
#define FOUR(i, w, half) FROM(i, w, half), FROM(i + 1, w, half), FROM(i + 2, w, half), FROM(i + 3, w, half)
#define ORDER(w, half) FOUR(0, w, half), FOUR(4, w, half), FOUR(8, w, half), FOUR(12, w, half)
#if defined(__clang__)
#define SHUFFLE(w, half) __builtin_shufflevector(a, b, ORDER(w, half))
#else
#define SHUFFLE(w, half) __builtin_shuffle(a, b, (sixteen){ORDER(w, half)})
#endif
#define ZIP(half) (width == 1 ? SHUFFLE(1, half) : width == 2 ? SHUFFLE(2, half) : width == 4 ? SHUFFLE(4, half) : SHUFFLE(8, half))

/* Transposes a square of 16 / width items a side. */
INLINE void square(uint8_t *y, ptrdiff_t y_stride, const uint8_t *const *columns, ptrdiff_t row, int width) {
    const int side = 16 / width, rounds = __builtin_ctz(side);
    sixteen r[16], zipped[16];
    UNROLL for (int i = 0; i < side; i++) memcpy(&r[i], columns[i] + row * width, 16);
    UNROLL for (int round = 0; round < rounds; round++) {
        UNROLL for (int i = 0; i < side / 2; i++) {
            sixteen a = r[i], b = r[i + side / 2];
            zipped[2 * i] = ZIP(0), zipped[2 * i + 1] = ZIP(1);
        }
        UNROLL for (int i = 0; i < side; i++) r[i] = zipped[i];
    }
    UNROLL for (int i = 0; i < side; i++) memcpy(y + i * y_stride, &r[i], 16);
}

/* Whole lines go through a buffer and are written at once: rows a page apart would push each other out of the cache. */
INLINE void squares(uint8_t *y, ptrdiff_t y_stride, const uint8_t *const *columns, int count, ptrdiff_t rows, int width) {
    const int side = 16 / width, whole = count * width == 64;
    uint8_t lines[16 * 64] __attribute__((aligned(64)));
    for (ptrdiff_t row = 0; row < rows; row += side, y += side * y_stride) {
        ROLLED for (int c = 0; c < count; c += side)
            square((whole ? lines : y) + c * width, whole ? 64 : y_stride, columns + c, row, width);
        if (whole) ROLLED for (int i = 0; i < side; i++) {
            __builtin_prefetch((const void *)((uintptr_t)y + (i + side) * y_stride + 63), 1, 2);
            memcpy(y + i * y_stride, lines + 64 * i, 64);
        }
    }
}

static void zip(uint8_t *y, ptrdiff_t y_stride, const uint8_t *const *columns, int count, ptrdiff_t rows, int width) {
    if (width == 1) squares(y, y_stride, columns, count, rows, 1);
    else if (width == 2) squares(y, y_stride, columns, count, rows, 2);
    else if (width == 4) squares(y, y_stride, columns, count, rows, 4);
    else squares(y, y_stride, columns, count, rows, 8);
}

MICROKERNELS(concat) = {copy, zip};
