/* Every set has these shuffles of 16 bytes as single instructions, so they are in the compiler's own vector types. */
#include "vec.h"

#include "interleave.h"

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

static void block(uint8_t *y, ptrdiff_t y_stride, const uint8_t *const *columns, int count, ptrdiff_t rows, int width) {
    if (width == 1) squares(y, y_stride, columns, count, rows, 1);
    else if (width == 2) squares(y, y_stride, columns, count, rows, 2);
    else if (width == 4) squares(y, y_stride, columns, count, rows, 4);
    else squares(y, y_stride, columns, count, rows, 8);
}

TILES(interleave) = {block};
