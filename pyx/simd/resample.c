#include "bytes.h"
#include "vec_math.h"

#include "resample.h"

INLINE void blend_vectors(float *y, const char *x, const int itemsize, ptrdiff_t stride, const struct taps *taps,
                          ptrdiff_t lanes, const int vectors) {
    vec acc[4];
    EACH(v, vectors) acc[v] = v_splat(*taps->offsets);
    ROLLED for (ptrdiff_t tap = 0; tap < taps->count; tap++) {
        const float weight = taps->weights[tap];
        if (weight == 0) continue;
        const char *row = x + (ptrdiff_t)taps->indices[tap] * stride * itemsize;
        EACH(v, vectors) {
            const void *from = row + v * VL * itemsize;
            const vec values = itemsize == 1 ? u_to_float(u_unpack(from, lanes, 8)) : v_load_upto(from, lanes);
            acc[v] = v_fma(v_splat(weight), values, acc[v]);
        }
    }
    EACH(v, vectors) v_store_upto(y + v * VL, acc[v], lanes);
}

INLINE void blend_rows_of(float *y, const char *x, const int itemsize, ptrdiff_t stride, const struct taps taps,
                          ptrdiff_t count) {
    ptrdiff_t i = 0;
    for (; i + 4 * VL <= count; i += 4 * VL) blend_vectors(y + i, x + i * itemsize, itemsize, stride, &taps, VL, 4);
    for (; i + VL <= count; i += VL) blend_vectors(y + i, x + i * itemsize, itemsize, stride, &taps, VL, 1);
    if (i < count) blend_vectors(y + i, x + i * itemsize, itemsize, stride, &taps, count - i, 1);
}

static void blend_rows(float *y, const void *x, int itemsize, ptrdiff_t stride, const struct taps *taps, ptrdiff_t count) {
    if (itemsize == 1) blend_rows_of(y, x, 1, stride, *taps, count);
    else blend_rows_of(y, x, sizeof(float), stride, *taps, count);
}

INLINE void blend_columns_of(float *y, ptrdiff_t y_step, const float *x, ptrdiff_t origin, ptrdiff_t x_step,
                             const struct taps taps, const ptrdiff_t tap_count, ptrdiff_t count, vec scale, vec shift) {
    enum { VECTORS = RESAMPLE_LINES / VL };
    ROLLED for (ptrdiff_t i = 0; i < count; i++) {
        vec acc[VECTORS];
        EACH(v, VECTORS) acc[v] = v_splat(taps.offsets[i]);
        for (ptrdiff_t tap = 0; tap < tap_count; tap++) {
            const float *weight = taps.weights + i * tap_count + tap;
            if (wb_bits(*weight) << 1 == 0) continue;
            const float *lines = x + (origin + (ptrdiff_t)taps.indices[i * tap_count + tap] * x_step) * RESAMPLE_LINES;
            EACH(v, VECTORS) acc[v] = v_fma(v_splat(*weight), v_load(lines + v * VL), acc[v]);
        }
        EACH(v, VECTORS) v_store(y + i * y_step * RESAMPLE_LINES + v * VL, v_fma(acc[v], scale, shift));
    }
}

static void blend_columns(float *y, ptrdiff_t y_step, const float *x, ptrdiff_t origin, ptrdiff_t x_step,
                          const struct taps *taps, ptrdiff_t count, float scale, float shift) {
    if (taps->count == 2) blend_columns_of(y, y_step, x, origin, x_step, *taps, 2, count, v_splat(scale), v_splat(shift));
    else blend_columns_of(y, y_step, x, origin, x_step, *taps, taps->count, count, v_splat(scale), v_splat(shift));
}

/* Along one axis, the pixels that each point reads, and their weights. A pixel outside the image has the weight 0. */
struct grid_taps {
    float pixels[4][GRID_POINTS], weights[4][GRID_POINTS];
};

/* Brings a coordinate into the image, as the padding asks. */
INLINE vec padded(vec at, const struct grid_image *image, float size) {
    const float low = image->unit == GRID_EDGES ? -0.5f : 0, span = image->unit == GRID_EDGES ? size : size - 1;
    if (image->padding == GRID_REFLECTION && span > 0) {
        const vec period = v_splat(2 * span), distance = v_sub(at, v_splat(low));
        at = v_add(v_splat(low), v_abs(v_fnma(v_nearest(v_div(distance, period)), period, distance)));
    }
    return image->padding == GRID_ZEROS ? at : v_clamp(at, v_zero(), v_splat(size - 1));
}

/* Keys' cubic convolution with a = -0.75, at a distance of up to 1, and from 1 to 2. */
INLINE vec near_cubic(vec distance) { return POLYNOMIAL(distance, 1.25f, -2.25f, 0.0f, 1.0f); }
INLINE vec far_cubic(vec distance) {
    const vec to_end = v_sub(distance, v_splat(2.0f));
    return v_mul(v_mul(to_end, to_end), POLYNOMIAL(distance, -0.75f, 0.75f));
}

NOINLINE void locate(struct grid_taps *taps, const float *coordinates, const struct grid_image *image, float size) {
    const vec one = v_splat(1.0f), half = v_splat(0.5f), far = v_splat(0x1p30f), last = v_splat(size - 1);
    ROLLED for (int i = 0; i < GRID_POINTS; i += VL) {
        vec at = v_load(coordinates + i), weights[4] = {one, one, one, one};
        if (image->unit == GRID_CENTRES) at = v_mul(v_mul(v_add(at, one), half), last);
        if (image->unit == GRID_EDGES) at = v_mul(v_sub(v_mul(v_add(at, one), v_splat(size)), one), half);
        at = v_if_less(v_sub(v_zero(), far), at, v_min(at, far), v_sub(v_zero(), far)); /* NaN goes far outside too */
        if (image->taps < 4) at = padded(at, image, size);
        vec first = image->taps == 1 ? v_nearest(at) : v_floor(at);
        const vec t = v_sub(at, first), rest = v_sub(one, t);
        if (image->taps == 2) weights[0] = rest, weights[1] = t;
        if (image->taps == 4) {
            weights[0] = far_cubic(v_add(one, t)), weights[1] = near_cubic(t);
            weights[2] = near_cubic(rest), weights[3] = far_cubic(v_add(one, rest));
            first = v_sub(first, one);
        }
        ROLLED for (int tap = 0; tap < image->taps; tap++) {
            vec pixel = v_add(first, v_splat(tap));
            if (image->taps == 4) pixel = padded(pixel, image, size);
            const vec inside = v_clamp(pixel, v_zero(), last);
            v_store(taps->pixels[tap] + i, inside);
            v_store(taps->weights[tap] + i, v_if_less(v_zero(), v_abs(v_sub(pixel, inside)), v_zero(), weights[tap]));
        }
    }
}

INLINE void sample_of(float *y, const struct grid_image *image, const struct grid_taps *across,
                      const struct grid_taps *down, ptrdiff_t count, const int taps) {
    const ptrdiff_t channels = image->channels, row_floats = image->width * channels;
    const float *data = image->data;
    ROLLED for (ptrdiff_t point = 0; point < count; point++) {
        ptrdiff_t columns[4];
        EACH(c, taps) columns[c] = (int32_t)across->pixels[c][point] * channels;
        ROLLED for (ptrdiff_t channel = 0; channel < channels; channel += VL) {
            const ptrdiff_t lanes = channels - channel;
            vec total = v_zero();
            for (int r = 0; r < taps; r++) {
                const float *row = data + (int32_t)down->pixels[r][point] * row_floats + channel;
                vec sum = v_zero();
                /* A select, where a branch on the weight would often be mispredicted. */
                EACH(c, taps) {
                    const vec weight = v_splat(across->weights[c][point]);
                    sum = v_if_less(v_zero(), v_abs(weight), v_fma(weight, v_load_upto(row + columns[c], lanes), sum), sum);
                }
                const vec weight = v_splat(down->weights[r][point]);
                total = v_if_less(v_zero(), v_abs(weight), v_fma(weight, sum, total), total);
            }
            v_store_upto(y + point * channels + channel, total, lanes);
        }
    }
}

static void sample(float *y, const struct grid_image *image, const float *points, ptrdiff_t count) {
    float coordinates[2][GRID_POINTS] = {{0}};
    struct grid_taps across, down;
    ROLLED for (ptrdiff_t i = 0; i < count; i++) coordinates[0][i] = points[2 * i], coordinates[1][i] = points[2 * i + 1];
    locate(&across, coordinates[0], image, image->width);
    locate(&down, coordinates[1], image, image->height);
    if (image->taps == 1) sample_of(y, image, &across, &down, count, 1);
    else if (image->taps == 2) sample_of(y, image, &across, &down, count, 2);
    else sample_of(y, image, &across, &down, count, 4);
}

MICROKERNELS(resample) = {blend_rows, blend_columns, sample};
