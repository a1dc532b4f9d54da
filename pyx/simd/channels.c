#include "bytes.h"

#include "formats.h"

/* By the floats' bits, as in rowwise.c. */
INLINE void widen_bounds(float *low, float *high, const float *x, ptrdiff_t stride, int rows, ptrdiff_t n) {
    ivec down = v_bits(v_load_upto(low, n)), up = v_bits(v_load_upto(high, n));
    UNROLL for (int row = 0; row < rows; row++) {
        ivec bits = n >= VL ? u_load_once(x + row * stride) : v_bits(v_load_part(x + row * stride, n));
        down = u_max(down, bits), up = u_signed_max(up, bits);
    }
    v_store_upto(low, i_as_float(down), n), v_store_upto(high, i_as_float(up), n);
}

INLINE void bound_rows(float *low, float *high, const float *x, ptrdiff_t stride, int rows, ptrdiff_t n,
                       ptrdiff_t ahead) {
    ptrdiff_t i = 0;
    for (; i + VL <= n; i += VL) {
        if (i % 16 == 0) UNROLL for (int row = 0; row < rows; row++) fetch(x + row * stride + i, ahead, 1);
        widen_bounds(low + i, high + i, x + i, stride, rows, VL);
    }
    if (i < n) widen_bounds(low + i, high + i, x + i, stride, rows, n - i);
}

static void bounds(float *low, float *high, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n,
                   ptrdiff_t ahead) {
    ptrdiff_t row = 0;
    for (; row + 4 <= rows; row += 4) bound_rows(low, high, x + row * stride, stride, 4, n, ahead);
    for (; row < rows; row++) bound_rows(low, high, x + row * stride, stride, 1, n, ahead);
}

/* Quantizes n <= 4 * VL values. It is a true division: a reciprocal rounds some differently. */
INLINE void encode_block(uint8_t *y, const float *x, ptrdiff_t n, const float *scales, const float *zeros, int each,
                         vec least, vec most) {
    ivec q[4];
    UNROLL for (int k = 0; k < 4; k++) {
        ptrdiff_t i = k * VL;
        q[k] = i_splat(0);
        if (i >= n) continue;
        vec scale = each ? v_load_padded(scales + i, n - i, v_splat(1)) : v_splat(*scales);
        vec zero = each ? v_load_upto(zeros + i, n - i) : v_splat(*zeros);
        vec steps = v_div(v_load_upto(x + i, n - i), scale);
        /* With 1.5 * 2^23 added, a float is rounded to an integer, and its low byte is that integer's. */
        vec level = v_add(v_add(steps, v_splat(0x1.8p23f)), zero);
        q[k] = i_and(v_bits(v_clamp(level, least, most)), i_splat(255));
    }
    b_store(y, b_narrow(q), n);
}

INLINE void encode_rows(uint8_t *restrict y, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n,
                        const float *scale, const float *zero, int each, vec least, vec most, ptrdiff_t ahead) {
    for (ptrdiff_t row = 0; row < rows; row++, x += stride, y += stride) {
        ptrdiff_t i = 0;
        for (; i + 4 * VL <= n; i += 4 * VL) {
            fetch(x + i, ahead, 16 * VL);
            encode_block(y + i, x + i, 4 * VL, scale + i * each, zero + i * each, each, least, most);
        }
        if (i < n) encode_block(y + i, x + i, n - i, scale + i * each, zero + i * each, each, least, most);
    }
}

static void encode(uint8_t *y, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, const float *scale,
                   const float *zero, int each, int least, int most, ptrdiff_t ahead) {
    vec low = v_splat(0x1.8p23f + least), high = v_splat(0x1.8p23f + most);
    if (each) encode_rows(y, x, stride, rows, n, scale, zero, 1, low, high, ahead);
    else encode_rows(y, x, stride, rows, n, scale, zero, 0, low, high, ahead);
}

INLINE void decode_vector(float *y, const uint8_t *x, ptrdiff_t n, const float *scale, const float *zero, int each,
                          int flip) {
    vec values = u_to_float(i_xor(u_unpack(x, n, 8), i_splat(flip)));
    vec steps = v_sub(values, each ? v_load_upto(zero, n) : v_splat(*zero));
    /* The operator, unlike v_mul, keeps a subnormal scale on armv7. */
    v_store_upto(y, steps * (each ? v_load_upto(scale, n) : v_splat(*scale)), n);
}

static void decode(float *restrict y, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, const float *scale,
                   const float *zero, int each, int flip) {
    for (ptrdiff_t row = 0; row < rows; row++, x += stride, y += stride) {
        ptrdiff_t i = 0;
        for (; i + VL <= n; i += VL) decode_vector(y + i, x + i, VL, scale + i * each, zero + i * each, each, flip);
        if (i < n) decode_vector(y + i, x + i, n - i, scale + i * each, zero + i * each, each, flip);
    }
}

MICROKERNELS(channels) = {bounds, encode, decode};
