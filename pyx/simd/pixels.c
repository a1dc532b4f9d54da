#include "vec.h"

#include "pixels.h"

enum form { PLAIN, GATED, ANY };

INLINE void combine_vectors(const struct combine_call *c, real *y, const real *x, ptrdiff_t at, ptrdiff_t tail,
                            const int count, const int combination, const enum form form) {
    vec value[4];
    UNROLL for (int i = 0; i < count; i++) {
        value[i] = v_load_upto((combination == COMBINE_ASSIGN ? x : y) + at + i * VL, tail);
        if (form == GATED || (form == ANY && c->gate))
            value[i] = v_mul(value[i], v_load_upto(c->gate + at + i * VL, tail));
        if (combination == COMBINE_ADD) value[i] = v_add(value[i], v_load_upto(x + at + i * VL, tail));
        if (combination == COMBINE_MULTIPLY) value[i] = v_mul(value[i], v_load_upto(x + at + i * VL, tail));
        if (combination == COMBINE_DIVIDE) value[i] = v_div(value[i], v_load_upto(x + at + i * VL, tail));
    }
    if (form == ANY) finish(&c->epilogue, value, count);
    UNROLL for (int i = 0; i < count; i++) v_store_upto(y + at + i * VL, value[i], tail);
}

INLINE void combine_as(const struct combine_call *call, const int combination, const enum form form) {
    const struct combine_call c = *call;
    const real *x = c.x;
    real *y = c.y;
    for (ptrdiff_t pixel = 0, left = c.repeat; pixel < c.pixels; pixel++, y += c.y_stride) {
        ptrdiff_t i = 0;
        for (; i + 4 * VL <= c.channels; i += 4 * VL) combine_vectors(&c, y, x, i, VL, 4, combination, form);
        ROLLED for (; i + VL <= c.channels; i += VL) combine_vectors(&c, y, x, i, VL, 1, combination, form);
        if (i < c.channels) combine_vectors(&c, y, x, i, (c.channels - i) % VL, 1, combination, form);
        if (!--left) left = c.repeat, x += c.x_stride;
    }
}

INLINE void combine_by(const struct combine_call *c, const int combination) {
    if (c->epilogue.kind || c->epilogue.affine)
        combine_as(c, combination, ANY);
    else if (combination != COMBINE_MULTIPLY && c->gate)
        combine_as(c, combination, GATED);
    else
        combine_as(c, combination, PLAIN);
}

static void combine(const struct combine_call *call) {
    struct combine_call c = *call;
    if (c.repeat == 1 && c.x_stride == c.channels && c.y_stride == c.channels && !c.gate)
        c.channels *= c.pixels, c.pixels = 1;
    if (c.combination == COMBINE_ASSIGN)
        combine_by(&c, COMBINE_ASSIGN);
    else if (c.combination == COMBINE_ADD)
        combine_by(&c, COMBINE_ADD);
    else if (c.combination == COMBINE_MULTIPLY)
        combine_by(&c, COMBINE_MULTIPLY);
    else
        combine_as(&c, COMBINE_DIVIDE, ANY);
}

enum { SPAN = 8 };

/* One vector of channels, `tail` of them real, of `count` pixels. */
INLINE void window_tile(const struct window_call *c, real *y, const real *x, ptrdiff_t channel, ptrdiff_t tail,
                        const int count, const int reduction) {
    const ptrdiff_t pitch = (c->channels + VL - 1) / VL * VL, x_stride = c->x_stride, y_stride = c->y_stride;
    vec sum[SPAN], start = reduction == WINDOW_MAX ? v_splat(-__builtin_inff()) : v_zero();
    if (reduction == WINDOW_WEIGHTED && c->bias) start = v_load_upto(c->bias + channel, tail);
    UNROLL for (int i = 0; i < count; i++) sum[i] = start;
    ROLLED for (ptrdiff_t tap = 0; tap < c->tap_count; tap++) {
        const real *from = x + c->taps[tap] + channel;
        vec weight = reduction == WINDOW_WEIGHTED ? v_load(c->weights + tap * pitch + channel) : start;
        UNROLL for (int i = 0; i < count; i++) {
            vec value = v_load_upto(from + i * x_stride, tail);
            sum[i] = reduction == WINDOW_WEIGHTED ? v_fma(value, weight, sum[i])
                     : reduction == WINDOW_SUM    ? v_add(sum[i], value)
                                                  : v_max(sum[i], value);
        }
    }
    finish(&c->epilogue, sum, count);
    UNROLL for (int i = 0; i < count; i++) v_store_upto(y + i * y_stride + channel, sum[i], tail);
}

INLINE void window_pixels(const struct window_call *c, real *y, const real *x, const int count, const int reduction) {
    ptrdiff_t channel = 0;
    for (; channel + VL <= c->channels; channel += VL) window_tile(c, y, x, channel, VL, count, reduction);
    if (channel < c->channels) window_tile(c, y, x, channel, (c->channels - channel) % VL, count, reduction);
}

/* A line's last span overlaps the one before it, so only a line shorter than a span needs the narrow tile. */
INLINE void window_as(const struct window_call *c, const int reduction) {
    const ptrdiff_t span = c->pixels < SPAN ? 1 : SPAN;
    for (ptrdiff_t line = 0; line < c->lines; line++)
        for (ptrdiff_t next = 0; next < c->pixels; next += span) {
            ptrdiff_t pixel = next + span > c->pixels ? c->pixels - span : next;
            real *y = c->y + line * c->y_line_stride + pixel * c->y_stride;
            const real *x = c->x + line * c->x_line_stride + pixel * c->x_stride;
            span == 1 ? window_pixels(c, y, x, 1, reduction) : window_pixels(c, y, x, SPAN, reduction);
        }
}

static void window(const struct window_call *c) {
    if (c->reduction == WINDOW_WEIGHTED)
        window_as(c, WINDOW_WEIGHTED);
    else if (c->reduction == WINDOW_SUM)
        window_as(c, WINDOW_SUM);
    else
        window_as(c, WINDOW_MAX);
}

/* `count` neighbouring pixels, down all the lines. Each vector of x is loaded once for all the windows that hold it,
 * and a line finds most of its input in the first-level cache, from the line above. */
INLINE void slide_tile(const struct window_call *c, ptrdiff_t pixel, const int count, const int width, const int step) {
    const ptrdiff_t pitch = (c->channels + VL - 1) / VL * VL, x_stride = c->x_stride / step, y_stride = c->y_stride;
    for (ptrdiff_t channel = 0; channel < c->channels; channel += VL) {
        const ptrdiff_t tail = c->channels - channel;
        const vec bias = c->bias ? v_load_upto(c->bias + channel, tail) : v_zero();
        for (ptrdiff_t line = 0; line < c->lines; line++) {
            const real *x = c->x + line * c->x_line_stride + pixel * c->x_stride + channel;
            const ptrdiff_t row = c->row + line * c->row_step, first = row < 0 ? -row * width : 0;
            const ptrdiff_t stop = (c->rows - row) * width < c->tap_count ? (c->rows - row) * width : c->tap_count;
            const real *weights = c->weights + first * pitch + channel;
            vec sum[SPAN];
            UNROLL for (int i = 0; i < count; i++) sum[i] = bias;
            ROLLED for (ptrdiff_t tap = first; tap < stop; tap += width) {
                const real *from = x + c->taps[tap];
                const int reach = (count - 1) * step + width;
                vec weight[7], value[2 * SPAN + 7];
                UNROLL for (int k = 0; k < width; k++, weights += pitch) weight[k] = v_load(weights);
                UNROLL for (int j = -LOADS_AHEAD; j < reach; j++) {
                    if (j + LOADS_AHEAD < reach) {
                        value[j + LOADS_AHEAD] = v_load(from);
                        KEEP_IN_REGISTER(from);
                        from += x_stride;
                    }
                    UNROLL for (int i = 0; i < count; i++)
                        if (j >= i * step && j < i * step + width)
                            sum[i] = v_accumulate(value[j], weight[j - i * step], sum[i]);
                }
            }
            finish(&c->epilogue, sum, count);
            real *y = c->y + line * c->y_line_stride + pixel * y_stride + channel;
            if (tail >= VL) {
                UNROLL for (int i = 0; i < count; i++, y += y_stride) v_store(y, sum[i]);
            } else {
                UNROLL for (int i = 0; i < count; i++, y += y_stride) v_store_part(y, sum[i], tail);
            }
        }
    }
}

/* A line's last span overlaps the one before it. Spans are one shorter where as many still cover the line. */
INLINE void slide_as(const struct window_call *c, const int width, const int step) {
    const int shorter = step == 1 && width < 7 && (c->pixels + SPAN - 1) / SPAN * (SPAN - 1) >= c->pixels;
    for (ptrdiff_t next = 0; next < c->pixels;) {
        const int whole = c->pixels - next > SPAN / 2 && c->pixels >= SPAN - shorter;
        next += whole ? SPAN - shorter : SPAN / 2;
        const ptrdiff_t stop = next < c->pixels ? next : c->pixels;
        if (!whole)
            slide_tile(c, stop - SPAN / 2, SPAN / 2, width, step);
        else if (shorter)
            slide_tile(c, stop - (SPAN - 1), SPAN - 1, width, step);
        else
            slide_tile(c, stop - SPAN, SPAN, width, step);
    }
}

/* Adds a column of three pixels to the windows that hold it, the first of which has it as column `last`. */
INLINE void add_column(vec *sum, const vec *weight, const real *x, const ptrdiff_t *rows, const int last) {
    UNROLL for (int row = 0; row < 3; row++) {
        const vec value = v_load(x + rows[row]);
        UNROLL for (int i = 0; i <= last; i++) sum[i] = v_fma(value, weight[3 * row + last - i], sum[i]);
    }
}

enum { STRETCH = 32 };

/* Windows of 3x3 at a step of 1, clamped, one after another, with the weights in registers. That takes the fewest
 * loads, but each sum is one long chain: it suits the cores with wide vectors, which look far ahead. */
NOINLINE void roll(const struct window_call *c, ptrdiff_t pixel, ptrdiff_t count) {
    const ptrdiff_t pitch = (c->channels + VL - 1) / VL * VL, x_stride = c->x_stride, y_stride = c->y_stride;
    const ptrdiff_t rows[3] = {0, c->taps[3], c->taps[6]};
    const vec low = v_splat(c->epilogue.kind ? c->epilogue.alpha : -__builtin_inff());
    const vec high = v_splat(c->epilogue.kind ? c->epilogue.beta : __builtin_inff());
    for (ptrdiff_t channel = 0; channel < c->channels; channel += VL) {
        const ptrdiff_t tail = c->channels - channel;
        const vec bias = c->bias ? v_load_upto(c->bias + channel, tail) : v_zero();
        vec weight[9];
        UNROLL for (int tap = 0; tap < 9; tap++) weight[tap] = v_load(c->weights + tap * pitch + channel);
        for (ptrdiff_t line = 0; line < c->lines; line++) {
            const real *x = c->x + line * c->x_line_stride + pixel * x_stride + channel;
            real *y = c->y + line * c->y_line_stride + pixel * y_stride + channel;
            vec sum[3] = {bias, bias, bias};
            UNROLL for (int column = 0; column < 2; column++, x += x_stride) add_column(sum, weight, x, rows, column);
            for (ptrdiff_t left = count; left; left--, x += x_stride, y += y_stride) {
                add_column(sum, weight, x, rows, 2);
                v_store_upto(y, v_clamp(sum[0], low, high), tail);
                sum[0] = sum[1], sum[1] = sum[2], sum[2] = bias;
            }
        }
    }
}

#define SLIDE(width, step) \
    NOINLINE void slide_##width##_##step(const struct window_call *c) { slide_as(c, width, step); }
SLIDE(3, 1)
SLIDE(3, 2)
SLIDE(5, 1)
SLIDE(5, 2)
SLIDE(7, 1)

static int slide(const struct window_call *c, int width, int step) {
    void (*microkernel)(const struct window_call *) = NULL;
    const int clamps = c->epilogue.kind <= EPILOGUE_CLAMP && !c->epilogue.affine;
    if (sizeof(vec) >= 32 && width == 3 && step == 1 && c->tap_count == 9 && clamps) {
        /* A stretch at a time, so that a line finds the rows that it shares with the one above in the cache. */
        for (ptrdiff_t pixel = 0; pixel < c->pixels; pixel += STRETCH)
            roll(c, pixel, c->pixels - pixel < STRETCH ? c->pixels - pixel : STRETCH);
        return 1;
    }
    if (step == 1) microkernel = width == 3 ? slide_3_1 : width == 5 ? slide_5_1 : width == 7 ? slide_7_1 : NULL;
    if (step == 2) microkernel = width == 3 ? slide_3_2 : width == 5 ? slide_5_2 : NULL;
    if (!microkernel || c->pixels < SPAN / 2) return 0;
    microkernel(c);
    return 1;
}

MICROKERNELS(pixels) = {combine, window, slide};
