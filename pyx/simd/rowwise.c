#include "codes.h"

#include "formats.h"

extern const struct rowwise_tiles wb_rowwise_generic;

static void widen(float *y, const uint16_t *halves, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + VL <= n; i += VL) v_store(y + i, v_load_halves(halves + i));
    ROLLED for (; i < n; i++) y[i] = wb_from_half(halves[i]);
}

/* Floats are compared by their bits, which loses neither a NaN, the sign of a zero nor a subnormal on any set. The
 * signed maximum is the greatest positive float, and the unsigned maximum the most negative one. Only a row of one
 * sign needs more: its other end is the unsigned minimum. */
static void bounds(float *low, float *high, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n) {
    for (ptrdiff_t row = 0; row < rows; row++, x += stride) {
        ivec last = v_bits(n >= VL ? v_load(x + n - VL) : v_load_padded(x, n, v_splat(x[0]))), up = last, down = last;
        ptrdiff_t i = 0;
        if (n >= 8 * VL) { /* a load across two lines takes twice as long */
            up = u_signed_max(up, v_bits(v_load(x))), down = u_max(down, v_bits(v_load(x)));
            i = VL - (uintptr_t)x / sizeof *x % VL;
        }
        for (; i + 2 * VL < n; i += 2 * VL) {
            ivec a = v_bits(v_load(x + i)), b = v_bits(v_load(x + i + VL));
            up = u_signed_max(up, u_signed_max(a, b)), down = u_max(down, u_max(a, b));
        }
        if (i + VL < n) up = u_signed_max(up, v_bits(v_load(x + i))), down = u_max(down, v_bits(v_load(x + i)));
        int32_t top, bottom;
        u_signed_largest(up, i_xor(down, i_splat(INT32_MIN)), &top, &bottom);
        bottom ^= INT32_MIN;
        if (top < 0 || bottom >= 0) {
            for (i = 0; i + 2 * VL < n; i += 2 * VL)
                last = u_min(last, u_min(v_bits(v_load(x + i)), v_bits(v_load(x + i + VL))));
            if (i + VL < n) last = u_min(last, v_bits(v_load(x + i)));
            int32_t nearest;
            last = i_xor(last, i_splat(INT32_MAX));
            u_signed_largest(last, last, &nearest, &nearest);
            if (top < 0) top = nearest ^ INT32_MAX;
            else bottom = nearest ^ INT32_MAX;
        }
        low[row] = wb_float(bottom), high[row] = wb_float(top);
    }
}

/* n <= 4 * VL codes. A subnormal cannot change one: the factor is at most 255e8. */
INLINE void encode_block(uint8_t *y, const float *x, ptrdiff_t n, int bits, vec bias, vec factor) {
    ivec q[4];
    UNROLL for (int i = 0; i < 4; i++)
        q[i] = i * VL < n ? u_round(v_mul(v_sub(v_load_padded(x + i * VL, n - i * VL, bias), bias), factor)) : i_splat(0);
    ivec codes = b_narrow(q);
    if (bits < 8) codes = b_join(b_min(codes, (1 << bits) - 1), bits);
    if (bits < 4) codes = b_join(codes, 4);
    b_store(y, codes, code_bytes(n, bits));
}

INLINE void encode_rows(uint8_t *y, ptrdiff_t y_stride, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n,
                        int bits, const float *biases, const float *factors, ptrdiff_t ahead) {
    for (ptrdiff_t row = 0; row < rows; row++, x += stride, y += y_stride) {
        vec bias = v_splat(biases[row]), factor = v_splat(factors[row]);
        uint8_t *codes = y;
        ptrdiff_t i = 0;
        for (; i + 4 * VL <= n; i += 4 * VL, codes += VL / 2 * bits) {
            fetch(x + i, ahead, 16 * VL), fetch_near(x + i, (size_t)4 * rows * stride, 16 * VL);
            encode_block(codes, x + i, 4 * VL, bits, bias, factor);
        }
        if (i < n) fetch(x + i, ahead, 1), encode_block(codes, x + i, n - i, bits, bias, factor);
    }
}

static void encode(uint8_t *y, ptrdiff_t y_stride, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n,
                   int bits, const float *bias, const float *factor, ptrdiff_t ahead) {
    if (bits == 8) encode_rows(y, y_stride, x, stride, rows, n, 8, bias, factor, ahead);
    else if (bits == 4) encode_rows(y, y_stride, x, stride, rows, n, 4, bias, factor, ahead);
    else encode_rows(y, y_stride, x, stride, rows, n, 2, bias, factor, ahead);
}

/* Whether the scale and the bias at p are finite: adding 1 to any other exponent reaches the sign. */
INLINE int is_sound(const uint8_t *p, int bits) {
    if (bits == 8) return !(((load_word(p, 8) & 0x7f8000007f800000) + 0x0080000000800000) & 0x8000000080000000);
    return !((((uint32_t)load_word(p, 4) & 0x7c007c00) + 0x04000400) & 0x80008000);
}

INLINE void load_trailer(const uint8_t *p, int bits, vec *scale, vec *bias) {
    if (bits == 8) *scale = v_splat(wb_float(load_word(p, 4))), *bias = v_splat(wb_float(load_word(p + 4, 4)));
    else v_splat_halves(p, scale, bias);
}

/* A 4-bit or 2-bit code times a half is exact anyway. */
INLINE vec decoded(const uint8_t *codes, ptrdiff_t n, int bits, vec scale, vec bias) {
    vec x = u_to_float(u_load_codes(codes, n, bits));
    return bits == 8 ? v_fused(x, scale, bias) : v_fma(x, scale, bias);
}

INLINE ptrdiff_t decode_rows(float *y, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, int bits) {
    for (ptrdiff_t row = 0; row < rows; row++, x += stride, y += n) {
        vec scale, bias;
        if (!is_sound(x + code_bytes(n, bits), bits)) return row;
        load_trailer(x + code_bytes(n, bits), bits, &scale, &bias);
        if (bits == 8 && (is_flushed(scale[0]) || is_flushed(bias[0]))) {
            wb_rowwise_generic.decode(y, x, 0, 1, n, 8);
            continue;
        }
        const uint8_t *codes = x;
        ptrdiff_t i = 0;
        for (; i + 4 * VL <= n; i += 4 * VL, codes += VL / 2 * bits) {
            fetch(y + i, FAR, 16 * VL);
            UNROLL for (int k = 0; k < 4; k++)
                v_store(y + i + k * VL, decoded(codes + k * VL * bits / 8, VL, bits, scale, bias));
        }
        for (; i + VL <= n; i += VL, codes += VL * bits / 8) v_store(y + i, decoded(codes, VL, bits, scale, bias));
        if (i < n) v_store_part(y + i, decoded(codes, n - i, bits, scale, bias), n - i);
    }
    return rows;
}

static ptrdiff_t decode(float *y, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, int bits) {
    return bits == 8   ? decode_rows(y, x, stride, rows, n, 8)
           : bits == 4 ? decode_rows(y, x, stride, rows, n, 4)
                       : decode_rows(y, x, stride, rows, n, 2);
}

enum { STRIP = VL == 16 ? 4 : 8 };

INLINE uint64_t index_at(const uint8_t *p, int size) { return size == 8 ? *(const int64_t *)p : *(const int32_t *)p; }

/* One bag's result in registers: `vectors` of them from `column` on, the last of which has n lanes. Every instruction
 * counts here: the fewer a row takes, the more rows the CPU has under way. */
INLINE ptrdiff_t bag_strip(float *y, const struct lookups *l, ptrdiff_t first, ptrdiff_t stop, float divisor,
                           ptrdiff_t column, int vectors, ptrdiff_t n, int bits, int maximum) {
    const uint8_t *table = l->table + code_bytes(column, bits), *indices = l->indices;
    const ptrdiff_t trailer = code_bytes(l->columns, bits) - code_bytes(column, bits), size = l->index_bytes;
    vec total[STRIP];
    UNROLL for (int k = 0; k < vectors; k++) total[k] = v_splat(maximum ? -__builtin_inff() : 0);
    const float *weight = l->weights ? l->weights + first : NULL;
    const uint8_t *at = indices + first * size;
    /* First the lookups that have others far enough ahead of them to fetch, then the last ones of the call. */
    ROLLED for (ptrdiff_t ahead = l->ahead; at < indices + stop * size; ahead = 0) {
        const uint8_t *end = indices + (stop < l->count - ahead ? stop : ahead < l->count ? l->count - ahead : 0) * size;
        for (; at < end; at += size) {
            const void *coming = (void *)((uintptr_t)table + (uintptr_t)(uint32_t)load_word(at + ahead * size, 4) * l->stride);
            ptrdiff_t last = trailer + (bits == 8 ? 7 : 3);
            if (l->far) fetch(coming, 0, 1), fetch(coming, last, 1);
            else fetch_near(coming, 0, 1), fetch_near(coming, last, 1);
            uint64_t index = index_at(at, size);
            if (index >= (uint64_t)l->rows) return (at - indices) / size;
            const uint8_t *row = table + (ptrdiff_t)index * l->stride;
            if (maximum && !is_sound(row + trailer, bits)) return (at - indices) / size;
            vec scale, bias;
            load_trailer(row + trailer, bits, &scale, &bias);
            if (!maximum && __builtin_expect(weight != NULL, 0))
                scale = v_mul(scale, v_splat(*weight)), bias = v_mul(bias, v_splat(*weight)), weight++;
            UNROLL for (int k = 0; k < vectors; k++) {
                vec codes = v_load_mixed_codes(row + k * VL * bits / 8, n, bits);
                total[k] = maximum ? v_max(total[k], v_fused(codes, scale, bias))
                                   : v_fused(codes, scale, v_add(total[k], bias));
            }
        }
    }
    UNROLL for (int k = 0; k < vectors; k++) total[k] = v_unmix(total[k], n, bits);
    UNROLL for (int k = 0; k < vectors; k++)
        v_store_upto(y + column + k * VL, divisor == 1 ? total[k] : v_div(total[k], v_splat(divisor)), n);
    return stop;
}

INLINE ptrdiff_t bag_strips(float *y, const struct lookups *l, ptrdiff_t first, ptrdiff_t stop, float divisor, int bits,
                            int maximum) {
    ptrdiff_t column = 0;
    for (; column + STRIP * VL <= l->columns; column += STRIP * VL)
        stop = bag_strip(y, l, first, stop, divisor, column, STRIP, VL, bits, maximum);
    for (; column + STRIP / 2 * VL <= l->columns; column += STRIP / 2 * VL)
        stop = bag_strip(y, l, first, stop, divisor, column, STRIP / 2, VL, bits, maximum);
    for (; column + VL <= l->columns; column += VL)
        stop = bag_strip(y, l, first, stop, divisor, column, 1, VL, bits, maximum);
    if (column < l->columns) stop = bag_strip(y, l, first, stop, divisor, column, 1, l->columns - column, bits, maximum);
    return stop;
}

static ptrdiff_t bag(float *y, const struct lookups *lookups, ptrdiff_t first, ptrdiff_t stop, float divisor) {
    const struct lookups l = *lookups;
    const ptrdiff_t last = stop;
#define BAG(bits) l.maximum ? bag_strips(y, &l, first, stop, 1, bits, 1) : bag_strips(y, &l, first, stop, divisor, bits, 0)
    stop = l.bits == 8 ? (BAG(8)) : l.bits == 4 ? (BAG(4)) : (BAG(2));
    /* A scale, bias or weight that is not finite spoils every column of a sum, so one look at the result is enough. */
    if (stop == last && !__builtin_isfinite(y[0]))
        for (ptrdiff_t i = first; i < stop; i++) {
            uint64_t index = index_at((const uint8_t *)l.indices + i * l.index_bytes, l.index_bytes);
            if (index >= (uint64_t)l.rows || (l.weights && !__builtin_isfinite(l.weights[i]))) return i;
            if (!is_sound(l.table + (ptrdiff_t)index * l.stride + code_bytes(l.columns, l.bits), l.bits)) return i;
        }
    return stop;
}

TILES(rowwise) = {widen, bounds, encode, decode, bag};
