#include "dot.h"

#include "int8_pixels.h"

enum { BYTES = 4 * VL }; /* in a vector */

/* Pixels without gaps are one long pixel. */
INLINE struct int8_rows joined(const struct int8_rows *rows) {
    struct int8_rows r = *rows;
    if (r.x_stride == r.channels && r.y_stride == r.channels) r.channels *= r.pixels, r.pixels = 1;
    return r;
}

/* Up to a vector of bytes, xored with `flip`, less their zero point. What lies past `count` is unspecified. */
INLINE void load_steps(vec steps[4], const qint8 *p, ptrdiff_t count, int zero, const int flip) {
#if defined(WB_NEON)
    UNROLL for (int half = 0; half < 2; half++) {
        const ptrdiff_t left = count - 8 * half;
        int8x8_t bytes = vdup_n_s8(0);
        if (left > 0) bytes = left >= 8 ? vld1_s8(p + 8 * half) : vcreate_s8(load_word((const uint8_t *)p + 8 * half, left));
        int16x8_t wide = vsubl_s8(veor_s8(bytes, vdup_n_s8(flip)), vdup_n_s8(zero - INT8_OFFSET));
        steps[2 * half] = i_to_float(vmovl_s16(vget_low_s16(wide)));
        steps[2 * half + 1] = i_to_float(vmovl_s16(vget_high_s16(wide)));
    }
#else
    UNROLL for (int i = 0; i < 4; i++) {
        const ptrdiff_t left = count - i * VL;
        ivec x = i_splat(0);
        if (left >= VL) x = c_widen(p + i * VL);
        else if (left > 0) x = i_xor(u_unpack((const uint8_t *)p + i * VL, left, 8), i_splat(INT8_OFFSET));
        steps[i] = i_to_float(i_add(i_xor(x, i_splat(flip)), i_splat(-zero)));
    }
#endif
}

#if defined(WB_AVX2) || defined(WB_AVX512)
/* A shuffle looks up 16 entries, and gives 0 for a negative index. So the rows of each half of the table are held as
 * differences, which add up to the right row just as the falling index turns negative. */
enum { LEAST_LOOKED_UP = 16 };
struct table {
    ivec rows[16];
};
INLINE void load_table(struct table *t, const uint8_t *table) {
    UNROLL for (int i = 0; i < 16; i++) {
        __m128i row = _mm_loadu_si128((const __m128i_u *)table + i);
        if (i % 8) row = _mm_xor_si128(row, _mm_loadu_si128((const __m128i_u *)table + i - 1));
#if defined(WB_AVX512)
        t->rows[i] = _mm512_broadcast_i32x4(row);
#else
        t->rows[i] = _mm256_broadcastsi128_si256(row);
#endif
    }
}
INLINE ptrdiff_t look_up_some(const struct table *t, uint8_t *y, const uint8_t *from, ptrdiff_t count) {
#if defined(WB_AVX512)
    count = count < BYTES ? count : BYTES;
    ivec x = _mm512_maskz_loadu_epi8(~0ull >> (BYTES - count), from);
#else
    count = count < BYTES ? 16 : BYTES;
    ivec x = count == BYTES ? i_load(from) : _mm256_zextsi128_si256(_mm_loadu_si128((const __m128i_u *)from));
#endif
    ivec index = i_and(x, i_splat(0x7f7f7f7f)), low = i_splat(0), high = low;
    UNROLL for (int i = 0; i < 8; i++) {
        low = i_xor(low, MM(shuffle_epi8)(t->rows[i], index));
        high = i_xor(high, MM(shuffle_epi8)(t->rows[8 + i], index));
        index = MM(sub_epi8)(index, i_splat(0x10101010));
    }
#if defined(WB_AVX512)
    b_store(y, _mm512_mask_blend_epi8(_mm512_movepi8_mask(x), low, high), count);
#else
    x = _mm256_blendv_epi8(low, high, x);
    count == BYTES ? b_store(y, x, BYTES) : b_store(y, x, 16);
#endif
    return count;
}
#elif defined(WB_NEON) && defined(__aarch64__)
enum { LEAST_LOOKED_UP = 16 };
struct table {
    uint8x16x4_t quarters[4];
};
INLINE void load_table(struct table *t, const uint8_t *table) {
    UNROLL for (int i = 0; i < 4; i++) t->quarters[i] = vld1q_u8_x4(table + 64 * i);
}
INLINE ptrdiff_t look_up_some(const struct table *t, uint8_t *y, const uint8_t *from, ptrdiff_t count) {
    uint8x16_t x = vld1q_u8(from), part[4];
    UNROLL for (int i = 0; i < 4; i++) part[i] = vqtbl4q_u8(t->quarters[i], veorq_u8(x, vdupq_n_u8(64 * i)));
    vst1q_u8(y, vorrq_u8(vorrq_u8(part[0], part[1]), vorrq_u8(part[2], part[3])));
    return (void)count, BYTES;
}
#else
enum { LEAST_LOOKED_UP = 4 };
struct table {
    const uint8_t *entries;
};
INLINE void load_table(struct table *t, const uint8_t *table) { t->entries = table; }
INLINE ptrdiff_t look_up_some(const struct table *t, uint8_t *y, const uint8_t *from, ptrdiff_t count) {
    const uint8_t found[4] = {t->entries[from[0]], t->entries[from[1]], t->entries[from[2]], t->entries[from[3]]};
    memcpy(y, found, 4);
    return (void)count, 4;
}
#endif

static void look_up(const struct int8_rows *rows, const uint8_t table[256]) {
    const struct int8_rows r = joined(rows);
    struct table t;
    load_table(&t, table);
    for (ptrdiff_t pixel = 0; pixel < r.pixels; pixel++) {
        const uint8_t *x = (const uint8_t *)r.x + pixel * r.x_stride;
        uint8_t *y = (uint8_t *)r.y + pixel * r.y_stride;
        ptrdiff_t i = 0;
        ROLLED while (r.channels - i >= LEAST_LOOKED_UP) i += look_up_some(&t, y + i, x + i, r.channels - i);
        ROLLED for (; i < r.channels; i++) y[i] = table[x[i]];
    }
}

INLINE void combine_some(const struct int8_operation *c, const struct limits *limits, qint8 *y, const qint8 *x,
                         ptrdiff_t count) {
    vec a[4], b[4];
    load_steps(a, y, count, c->y_zero, 0);
    load_steps(b, x, count, c->x_zero, 0);
    if (c->multiplies) {
        UNROLL for (int i = 0; i < 4; i++) a[i] = v_mul(v_mul(a[i], b[i]), v_splat(c->y_factor));
    } else {
        UNROLL for (int i = 0; i < 4; i++) a[i] = v_mul(a[i], v_splat(c->y_factor));
        UNROLL for (int i = 0; i < 4; i++) b[i] = v_mul(b[i], v_splat(c->x_factor));
        UNROLL for (int i = 0; i < 4; i++) a[i] = v_add(a[i], b[i]);
    }
    b_store((uint8_t *)y, round_to_int8(limits, a), count);
}

static void combine(const struct int8_rows *rows, const struct int8_operation *arithmetic) {
    const struct int8_rows r = joined(rows);
    const struct int8_operation c = *arithmetic;
    const struct limits limits = limits_of(&c.rounding);
    for (ptrdiff_t pixel = 0; pixel < r.pixels; pixel++) {
        const qint8 *x = (const qint8 *)r.x + pixel * r.x_stride;
        qint8 *y = (qint8 *)r.y + pixel * r.y_stride;
        ptrdiff_t i = 0;
        ROLLED for (; i + BYTES <= r.channels; i += BYTES) combine_some(&c, &limits, y + i, x + i, BYTES);
        if (i < r.channels) combine_some(&c, &limits, y + i, x + i, (r.channels - i) % BYTES);
    }
}

static void largest(const struct int8_rows *rows, const ptrdiff_t *taps, ptrdiff_t tap_count) {
    const struct int8_rows r = *rows;
    for (ptrdiff_t pixel = 0; pixel < r.pixels; pixel++)
        for (ptrdiff_t i = 0; i < r.channels; i += BYTES) {
            const qint8 *x = (const qint8 *)r.x + pixel * r.x_stride + i;
            uint8_t *y = (uint8_t *)r.y + pixel * r.y_stride + i;
            ivec most = i_load(x + taps[0]);
            ROLLED for (ptrdiff_t tap = 1; tap < tap_count; tap++) most = c_max(most, i_load(x + taps[tap]));
            r.channels - i >= BYTES ? b_store(y, most, BYTES) : b_store(y, most, r.channels - i);
        }
}

INLINE void store_scaled(float *y, const vec steps[4], ptrdiff_t count, float scale) {
    UNROLL for (int i = 0; i < 4; i++)
        if (i * VL < count) v_store_upto(y + i * VL, v_mul(steps[i], v_splat(scale)), count - i * VL);
}

INLINE void dequantize_as(const struct int8_rows *rows, int zero, float scale, const int flip) {
    const struct int8_rows r = joined(rows);
    vec steps[4];
    for (ptrdiff_t pixel = 0; pixel < r.pixels; pixel++) {
        const qint8 *x = (const qint8 *)r.x + pixel * r.x_stride;
        float *y = (float *)r.y + pixel * r.y_stride;
        ptrdiff_t i = 0;
        ROLLED for (; i < r.channels && is_flushed(scale); i++) y[i] = ((uint8_t)(x[i] ^ flip ^ INT8_OFFSET) - zero) * scale;
        ROLLED for (; i + BYTES <= r.channels; i += BYTES) {
            load_steps(steps, x + i, BYTES, zero, flip);
            store_scaled(y + i, steps, BYTES, scale);
        }
        if (i < r.channels) {
            load_steps(steps, x + i, (r.channels - i) % BYTES, zero, flip);
            store_scaled(y + i, steps, (r.channels - i) % BYTES, scale);
        }
    }
}

static void dequantize(const struct int8_rows *rows, int zero, float scale, int is_signed) {
    !is_signed == !INT8_OFFSET ? dequantize_as(rows, zero, scale, 0) : dequantize_as(rows, zero, scale, 0x80);
}

/* Floats add this many steps exactly. */
enum { EXACT_PIXELS = 1 << 16 };

INLINE void total_some(const struct int8_rows *r, ptrdiff_t first, ptrdiff_t count, int zero, float scale) {
    vec all[4] = {0}, steps[4];
    for (ptrdiff_t pixel = 0; pixel < r->pixels;) {
        const ptrdiff_t stop = r->pixels - pixel < EXACT_PIXELS ? r->pixels : pixel + EXACT_PIXELS;
        vec sum[4] = {0};
        ROLLED for (; pixel < stop; pixel++) {
            load_steps(steps, (const qint8 *)r->x + pixel * r->x_stride + first, count, zero, 0);
            UNROLL for (int i = 0; i < 4; i++) sum[i] = v_add(sum[i], steps[i]);
        }
        UNROLL for (int i = 0; i < 4; i++) all[i] = v_add(all[i], sum[i]);
    }
    store_scaled((float *)r->y + first, all, count, scale);
}

static void total(const struct int8_rows *r, int zero, float scale) {
    ptrdiff_t i = 0;
    for (; i + BYTES <= r->channels; i += BYTES) total_some(r, i, BYTES, zero, scale);
    if (i < r->channels) total_some(r, i, (r->channels - i) % BYTES, zero, scale);
}

MICROKERNELS(int8_pixels) = {look_up, combine, largest, dequantize, total};
