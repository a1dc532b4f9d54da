/* The part of typed.c that multiplies matrices of the types which the GEMM table lacks. Nothing is packed. */

enum { PRODUCT_ROWS = 4 };

/* A tile has `rows` rows of two `unit`s, which are vectors; or of one, which is a number. */
#define PRODUCT_TILE(name, type, unit, units)                                                                     \
    INLINE void name(type *y, const type *a, const type *b, ptrdiff_t depth, ptrdiff_t stride, const int rows) {  \
        unit accumulators[PRODUCT_ROWS][units] = {0};                                                             \
        ROLLED for (ptrdiff_t k = 0; k < depth; k++)                                                              \
            UNROLL for (int u = 0; u < units; u++) {                                                              \
                unit factor;                                                                                      \
                memcpy(&factor, b + k * stride + u * (sizeof(unit) / sizeof(type)), sizeof(unit));                \
                UNROLL for (int r = 0; r < rows; r++) accumulators[r][u] += a[r * depth + k] * factor;            \
            }                                                                                                     \
        UNROLL for (int r = 0; r < rows; r++)                                                                     \
            UNROLL for (int u = 0; u < units; u++)                                                                \
                memcpy(y + r * stride + u * (sizeof(unit) / sizeof(type)), &accumulators[r][u], sizeof(unit));    \
    }                                                                                                             \
    NOINLINE void name##s(type *y, const type *a, const type *b, ptrdiff_t rows, ptrdiff_t depth, ptrdiff_t stride) { \
        ptrdiff_t r = 0;                                                                                          \
        for (; r + PRODUCT_ROWS <= rows; r += PRODUCT_ROWS) name(y + r * stride, a + r * depth, b, depth, stride, PRODUCT_ROWS); \
        ROLLED for (; r < rows; r++) name(y + r * stride, a + r * depth, b, depth, stride, 1);                    \
    }

#define PRODUCT(type)                                                                                             \
    typedef wrapping_##type vector_##type __attribute__((vector_size(4 * VL)));                                   \
    PRODUCT_TILE(wide_##type##_tile, wrapping_##type, vector_##type, 2)                                           \
    PRODUCT_TILE(thin_##type##_tile, wrapping_##type, wrapping_##type, 1)                                         \
    static void multiply_##type(void *to, const void *a, const void *second, ptrdiff_t rows, ptrdiff_t depth,     \
                                ptrdiff_t columns, ptrdiff_t stride) {                                            \
        const ptrdiff_t width = 2 * sizeof(vector_##type) / sizeof(type);                                         \
        const wrapping_##type *b = second;                                                                        \
        wrapping_##type *y = to;                                                                                  \
        if (columns < width) {                                                                                    \
            ROLLED for (ptrdiff_t c = 0; c < columns; c++) thin_##type##_tiles(y + c, a, b + c, rows, depth, stride); \
            return;                                                                                               \
        }                                                                                                         \
        for (ptrdiff_t start = 0; start < columns; start += width) {                                              \
            const ptrdiff_t c = MIN(ptrdiff_t, start, columns - width); /* the last tile overlaps the one before */ \
            wide_##type##_tiles(y + c, a, b + c, rows, depth, stride);                                            \
        }                                                                                                         \
    }
PRODUCT(float64)
PRODUCT(int32)
PRODUCT(int64)

static const struct product_entry products[] = {
    {"float64", multiply_float64}, {"int32", multiply_int32}, {"int64", multiply_int64}, {""},
};
