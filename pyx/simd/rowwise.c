#include "bytes.h"

#include "formats.h"

extern const struct rowwise_microkernels wb_rowwise_generic;

static void widen(float *y, const uint16_t *halves, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + VL <= n; i += VL) v_store(y + i, v_load_halves(halves + i));
    ROLLED for (; i < n; i++) y[i] = wb_from_half(halves[i]);
}

/* Floats are compared by their bits, which loses neither a NaN, the sign of a zero nor a subnormal on any CPU. One end
 * of a row is its unsigned maximum. The other is its signed maximum if it has both signs, else its unsigned minimum. */
INLINE ivec other_end(ivec a, ivec b, int mixed) { return mixed ? u_signed_max(a, b) : u_min(a, b); }

/* Returns whether the row is as `mixed` supposes. */
INLINE int bound_row(float *low, float *high, const float *x, ptrdiff_t n, int mixed) {
    ivec far = v_bits(n >= VL ? v_load(x + n - VL) : v_load_padded(x, n, v_splat(x[0]))), other = far;
    const float *end = x + n;
    if (n >= 32 * VL) { /* a load across two lines takes twice as long */
        far = u_max(far, v_bits(v_load(x))), other = other_end(other, v_bits(v_load(x)), mixed);
        x += VL - (uintptr_t)x / sizeof *x % VL;
    }
    for (const float *stop = end - (size_t)(end - x) % (4 * VL); x != stop; x += 4 * VL) {
        ivec a = u_load_once(x), b = u_load_once(x + VL), c = u_load_once(x + 2 * VL), d = u_load_once(x + 3 * VL);
        far = u_max(far, u_max(u_max(a, b), u_max(c, d)));
        other = other_end(other, other_end(other_end(a, b, mixed), other_end(c, d, mixed), mixed), mixed);
    }
    UNROLL for (int i = 0; i < 3 * VL; i += VL) {
        if (end - x <= i + VL) break;
        ivec a = u_load_once(x + i);
        far = u_max(far, a), other = other_end(other, a, mixed);
    }
    int32_t a, b, flip = mixed ? 0 : INT32_MAX;
    u_signed_largest(i_xor(far, i_splat(INT32_MIN)), i_xor(other, i_splat(flip)), &a, &b);
    a ^= INT32_MIN, b ^= flip;
    *low = wb_float(mixed || a < 0 ? a : b), *high = wb_float(mixed || a < 0 ? b : a);
    return mixed ? a < 0 && b >= 0 : (a ^ b) >= 0;
}

static int bounds(float *low, float *high, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, int mixed) {
    for (ptrdiff_t row = 0;; mixed = !mixed) {
        if (mixed)
            while (row < rows && bound_row(low + row, high + row, x, n, 1)) row++, x += stride;
        else
            while (row < rows && bound_row(low + row, high + row, x, n, 0)) row++, x += stride;
        if (row == rows) return mixed;
    }
}

/* Whether the scale and the bias at p are finite: adding 1 to any other exponent reaches the sign. */
INLINE int is_sound(const uint8_t *p, int bits) {
    if (bits == 8) return !(((load_word(p, 8) & 0x7f8000007f800000) + 0x0080000000800000) & 0x8000000080000000);
    return !((((uint32_t)load_word(p, 4) & 0x7c007c00) + 0x04000400) & 0x80008000);
}

/* Writes each row's scale and bias at y, and keeps its bias and factor. It stops at a row where they are not finite.
 * The operators, unlike v_sub and v_div, are exact on armv7 too. */
INLINE ptrdiff_t choose_scales(uint8_t *y, ptrdiff_t y_stride, ptrdiff_t rows, int bits, const float *low,
                               const float *high, float *biases, float *factors) {
    const vec top = v_splat((1 << bits) - 1);
    float scales[GROUP_ROWS];
    uint16_t half_scales[GROUP_ROWS], half_biases[GROUP_ROWS];
    ROLLED for (ptrdiff_t row = 0; row < rows; row += VL) {
        vec bias = v_load_upto(low + row, rows - row);
        if (bits < 8) v_store_halves(half_biases + row, bias), bias = v_load_halves(half_biases + row);
        vec span = v_load_upto(high + row, rows - row) - bias, scale = span / top;
        if (bits < 8) v_store_halves(half_scales + row, v_if_less(v_abs(scale), v_splat(0x1.000002p-25f), v_splat(1), scale));
        v_store(scales + row, scale), v_store(biases + row, bias);
        v_store(factors + row, bits == 8 ? top / (span + v_splat(1e-8f)) : v_splat(1) / v_load_halves(half_scales + row));
    }
    ROLLED for (ptrdiff_t row = 0; row < rows; row++, y += y_stride) {
        uint64_t both = bits == 8 ? wb_bits(scales[row]) | (uint64_t)wb_bits(biases[row]) << 32
                                  : half_scales[row] | (uint32_t)half_biases[row] << 16;
        if (!is_sound((const uint8_t *)&both, bits)) return row;
        memcpy(y, &both, bits == 8 ? 8 : 4);
    }
    return rows;
}

/* Quantizes n <= 4 * VL values. A subnormal cannot change one: the factor is at most 255e8. */
INLINE void encode_block(uint8_t *y, const float *x, ptrdiff_t n, int bits, vec bias, vec factor) {
    ivec q[4];
    UNROLL for (int i = 0; i < 4; i++)
        q[i] = i * VL < n ? u_round(v_mul(v_sub(v_load_padded(x + i * VL, n - i * VL, bias), bias), factor)) : i_splat(0);
    ivec values = b_narrow(q);
    if (bits < 8) values = b_join(b_min(values, (1 << bits) - 1), bits);
    if (bits < 4) values = b_join(values, 4);
    b_store(y, values, packed_size(n, bits));
}

/* The same n <= 4 * VL columns of each row. */
INLINE void encode_strip(uint8_t *y, ptrdiff_t y_stride, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n,
                         int bits, const float *biases, const float *factors, ptrdiff_t ahead) {
    ROLLED for (ptrdiff_t row = 0; row < rows; row++, x += stride, y += y_stride)
        fetch(x, ahead, 1), encode_block(y, x, n, bits, v_splat(biases[row]), v_splat(factors[row]));
}

INLINE ptrdiff_t encode_rows(uint8_t *y, ptrdiff_t y_stride, const float *x, ptrdiff_t stride, ptrdiff_t rows,
                             ptrdiff_t n, int bits, const float *low, const float *high, ptrdiff_t ahead) {
    float biases[GROUP_ROWS], factors[GROUP_ROWS];
    rows = choose_scales(y + packed_size(n, bits), y_stride, rows, bits, low, high, biases, factors);
    const ptrdiff_t rest = (size_t)n % (4 * VL), whole = n - rest, next = (size_t)4 * rows * stride;
    for (ptrdiff_t row = 0; whole && row < rows; row++) {
        vec bias = v_splat(biases[row]), factor = v_splat(factors[row]);
        const float *at = x + row * stride, *last = at + whole - 4 * VL;
        uint8_t *values = y + row * y_stride, *last_values = values + packed_size(whole - 4 * VL, bits);
        ptrdiff_t skew = -(uintptr_t)at / sizeof *at % VL;
        if (whole >= 64 * VL && skew && skew * bits % 8 == 0) { /* aligned loads are worth one block more */
            encode_block(values, at, 4 * VL, bits, bias, factor);
            at += skew, values += skew * bits / 8;
        }
        for (; at < last; at += 4 * VL, values += VL / 2 * bits) {
            if (ahead) fetch(at, ahead, 16 * VL);
            fetch_near(at, next, 16 * VL), encode_block(values, at, 4 * VL, bits, bias, factor);
        }
        fetch_near(last, next, 16 * VL), encode_block(last_values, last, 4 * VL, bits, bias, factor);
    }
    y += packed_size(whole, bits), x += whole;
    if (rest == VL) encode_strip(y, y_stride, x, stride, rows, VL, bits, biases, factors, ahead);
    else if (rest == 2 * VL) encode_strip(y, y_stride, x, stride, rows, 2 * VL, bits, biases, factors, ahead);
    else if (rest) encode_strip(y, y_stride, x, stride, rows, rest, bits, biases, factors, ahead);
    return rows;
}

static ptrdiff_t encode(uint8_t *y, ptrdiff_t y_stride, const float *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n,
                        int bits, const float *low, const float *high, ptrdiff_t ahead) {
    return bits == 8   ? encode_rows(y, y_stride, x, stride, rows, n, 8, low, high, ahead)
           : bits == 4 ? encode_rows(y, y_stride, x, stride, rows, n, 4, low, high, ahead)
                       : encode_rows(y, y_stride, x, stride, rows, n, 2, low, high, ahead);
}

INLINE void load_trailer(const uint8_t *p, int bits, vec *scale, vec *bias) {
    if (bits == 8)
        *scale = v_pinned(v_splat(wb_float(load_word(p, 4)))), *bias = v_pinned(v_splat(wb_float(load_word(p + 4, 4))));
    else v_splat_halves(p, scale, bias);
}

/* A 4-bit or 2-bit value times a half is exact anyway. */
INLINE vec decoded(const uint8_t *values, ptrdiff_t n, int bits, vec scale, vec bias) {
    vec x = u_to_float(u_unpack(values, n, bits));
    return bits == 8 ? v_fused(x, scale, bias) : v_fma(x, scale, bias);
}

/* With `few`, a row is at most three whole vectors. */
INLINE ptrdiff_t decode_rows(float *y, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, int bits, int few) {
    for (ptrdiff_t row = 0; row < rows; row++, x += stride, y += n) {
        vec scale, bias;
        if (!is_sound(x + packed_size(n, bits), bits)) return row;
        load_trailer(x + packed_size(n, bits), bits, &scale, &bias);
        if (bits == 8 && (is_flushed(scale[0]) || is_flushed(bias[0]))) {
            wb_rowwise_generic.decode(y, x, 0, 1, n, 8);
            continue;
        }
        if (few) {
            UNROLL for (int i = 0; i < 3 * VL; i += VL)
                if (i < n) v_store(y + i, decoded(x + i * bits / 8, VL, bits, scale, bias));
            continue;
        }
        const uint8_t *values = x;
        ptrdiff_t i = 0, skew = -(uintptr_t)y / sizeof *y % VL;
        if (n >= 32 * VL && skew && skew * bits % 8 == 0) { /* a store across two lines takes twice as long */
            v_store(y, decoded(x, VL, bits, scale, bias));
            i = skew, values += skew * bits / 8;
        }
        for (; i + 4 * VL <= n; i += 4 * VL, values += VL / 2 * bits) {
            fetch(y + i, FAR, 16 * VL);
            UNROLL for (int k = 0; k < 4; k++)
                v_store(y + i + k * VL, decoded(values + k * VL * bits / 8, VL, bits, scale, bias));
        }
        for (; i + VL <= n; i += VL, values += VL * bits / 8) v_store(y + i, decoded(values, VL, bits, scale, bias));
        if (i == n) continue;
        if (i && n * bits % 8 == 0) v_store(y + n - VL, decoded(x + packed_size(n - VL, bits), VL, bits, scale, bias));
        else v_store_part(y + i, decoded(values, n - i, bits, scale, bias), n - i);
    }
    return rows;
}

static ptrdiff_t decode(float *y, const uint8_t *x, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t n, int bits) {
#define DECODE(bits) \
    (n < 4 * VL && n % VL == 0 ? decode_rows(y, x, stride, rows, n, bits, 1) : decode_rows(y, x, stride, rows, n, bits, 0))
    return bits == 8 ? DECODE(8) : bits == 4 ? DECODE(4) : DECODE(2);
}

enum { STRIP = VL == 16 ? 4 : 8 };

INLINE uint64_t index_at(const uint8_t *p, int size) {
    return __builtin_expect(size == 8, 1) ? *(const int64_t *)p : *(const int32_t *)p;
}

/* The index is not checked, and only its low half counts. */
INLINE const void *row_to_fetch(const uint8_t *table, ptrdiff_t stride, const uint8_t *index) {
    return (const void *)((uintptr_t)table + (uintptr_t)(uint32_t)load_word(index, 4) * stride);
}

/* One bag's result in registers: `vectors` of them from `column` on, the last of which has n lanes. Every instruction
 * counts here: the fewer a row takes, the more rows the CPU has under way. */
INLINE ptrdiff_t bag_strip(float *y, const struct lookups *l, ptrdiff_t first, ptrdiff_t stop, float divisor,
                           ptrdiff_t column, int vectors, ptrdiff_t n, int bits, int maximum) {
    const uint8_t *table = l->table + packed_size(column, bits), *indices = l->indices;
    const ptrdiff_t trailer = packed_size(l->columns, bits) - packed_size(column, bits), size = l->index_bytes;
    vec total[STRIP];
    UNROLL for (int k = 0; k < vectors; k++) total[k] = v_splat(maximum ? -__builtin_inff() : 0);
    const float *weight = l->weights ? l->weights + first : NULL;
    const uint8_t *at = indices + first * size;
    /* First the lookups that have others far enough ahead of them to fetch, then the last ones of the call. */
    ROLLED for (ptrdiff_t ahead = l->ahead; at < indices + stop * size; ahead = 0) {
        const uint8_t *end = indices + (stop < l->count - ahead ? stop : ahead < l->count ? l->count - ahead : 0) * size;
        for (; at < end; at += size) {
            /* A short row's end is asked for later, when its page's address is known. */
            fetch(row_to_fetch(table, l->stride, at + ahead * size), 0, 1);
            fetch(row_to_fetch(table, l->stride, at + (bits < 8 ? ahead / 2 : ahead) * size), trailer + (bits == 8 ? 7 : 3), 1);
            uint64_t index = index_at(at, size);
            if (__builtin_expect(index >= (uint64_t)l->rows, 0)) return (at - indices) / size;
            const uint8_t *row = table + (ptrdiff_t)index * l->stride;
            if (maximum && !is_sound(row + trailer, bits)) return (at - indices) / size;
            vec scale, bias;
            load_trailer(row + trailer, bits, &scale, &bias);
            if (!maximum && __builtin_expect(weight != NULL, 0))
                scale = v_mul(scale, v_splat(*weight)), bias = v_mul(bias, v_splat(*weight)), weight++;
            UNROLL for (int k = 0; k < vectors; k++) {
                vec values = v_unpack_mixed(row + k * VL * bits / 8, n, bits);
                total[k] = maximum ? v_max(total[k], v_fused(values, scale, bias))
                                   : v_fused(values, scale, v_add(total[k], bias));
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
            if (!is_sound(l.table + (ptrdiff_t)index * l.stride + packed_size(l.columns, l.bits), l.bits)) return i;
        }
    return stop;
}

MICROKERNELS(rowwise) = {widen, bounds, encode, decode, bag};
