#include "vec_math.h"

#include "reduce.h"

enum { GROUP = 8 };
enum { CHAINS = 4 }; /* independent running results, to hide the latency of an addition */

/* x in the first n lanes, and `rest` in the others. */
INLINE vec first_lanes(vec x, ptrdiff_t n, vec rest) {
    static const float lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return v_if_less(v_load(lanes), v_splat((int)n), x, rest);
}

INLINE vec neutral(const int kind) {
    return v_splat(kind == REDUCE_PRODUCT ? 1 : kind == REDUCE_MAX ? -INFINITY : kind == REDUCE_MIN ? INFINITY : 0);
}

/* Two partial results as one. */
INLINE vec merge(const int kind, vec a, vec b) {
    if (kind == REDUCE_MAX) return v_maximum(a, b);
    if (kind == REDUCE_MIN) return v_minimum(a, b);
    return kind == REDUCE_PRODUCT ? v_mul(a, b) : v_add(a, b);
}

INLINE vec include(const int kind, vec partial, vec x, vec centre) {
    if (kind == REDUCE_SQUARES) return v_fma(v_sub(x, centre), v_sub(x, centre), partial);
    return merge(kind, partial, kind == REDUCE_SIZES ? v_abs(x) : x);
}

/* A row, reduced to a vector. */
INLINE vec fold(const int kind, const float *x, ptrdiff_t count, vec centre) {
    vec all = neutral(kind);
    if (count >= CHAINS * VL) {
        vec partial[CHAINS];
        EACH(c, CHAINS) partial[c] = all;
        for (; count >= CHAINS * VL; count -= CHAINS * VL, x += CHAINS * VL)
            EACH(c, CHAINS) partial[c] = include(kind, partial[c], v_load(x + c * VL), centre);
        all = merge(kind, merge(kind, partial[0], partial[1]), merge(kind, partial[2], partial[3]));
    }
    ROLLED for (; count >= VL; count -= VL, x += VL) all = include(kind, all, v_load(x), centre);
    return count ? first_lanes(include(kind, all, v_load_part(x, count), centre), count, all) : all;
}

NOINLINE void transpose(vec x[VL]) {
    vec held[VL];
    EACH(i, VL) held[i] = x[i];
    v_transpose(held);
    EACH(i, VL) x[i] = held[i];
}

/* Lane i of the result is the reduction of x[i]. */
INLINE vec each_reduced(const int kind, vec x[VL]) {
    transpose(x);
    vec even = x[0], odd = x[1];
    ROLLED for (int i = 2; i < VL; i += 2) even = merge(kind, even, x[i]), odd = merge(kind, odd, x[i + 1]);
    return merge(kind, even, odd);
}

INLINE void whole_of(const int kind, float *y, const struct reduce_block *block) {
    const struct reduce_block b = *block;
    for (ptrdiff_t first = 0; first < b.results; first += VL) {
        const ptrdiff_t n = b.results - first;
        vec all[VL];
        ROLLED for (int i = 0; i < VL; i++) {
            all[i] = neutral(kind);
            if (i >= n) continue;
            const float *x = b.x + (first + i) * b.result_stride;
            vec centre = v_splat(b.centre ? b.centre[first + i] : 0);
            for (ptrdiff_t r = 0; r < b.rows; r++) {
                vec row = fold(kind, x + r * b.stride, b.count, centre);
                all[i] = r ? merge(kind, all[i], row) : row;
            }
        }
        vec result = each_reduced(kind, all);
        v_store_upto(y + first, b.fresh ? result : merge(kind, result, v_load_upto(y + first, n)), n);
    }
}

static void dots(float *y, const float *x, ptrdiff_t stride, ptrdiff_t rows, const float *with, ptrdiff_t count) {
    for (ptrdiff_t first = 0; first < rows; first += VL) {
        vec all[VL];
        ROLLED for (int i = 0; i < VL; i += CHAINS) {
            const float *row[CHAINS];
            vec sum[CHAINS];
            EACH(c, CHAINS) row[c] = x + (first + i + c < rows ? first + i + c : first) * stride, sum[c] = v_zero();
            for (ptrdiff_t k = 0; k < count; k += VL) {
                vec factor = v_load_upto(with + k, count - k);
                EACH(c, CHAINS) sum[c] = v_fma(v_load_upto(row[c] + k, count - k), factor, sum[c]);
            }
            EACH(c, CHAINS) all[i + c] = sum[c];
        }
        v_store_upto(y + first, each_reduced(REDUCE_SUM, all), rows - first);
    }
}

INLINE void columns_of(const int kind, float *y, const struct reduce_block *b) {
    ptrdiff_t i = 0;
    for (; i + CHAINS * VL <= b->count; i += CHAINS * VL) {
        const float *x = b->x + i;
        vec partial[CHAINS], centre[CHAINS];
        EACH(c, CHAINS) partial[c] = neutral(kind), centre[c] = b->centre ? v_load(b->centre + i + c * VL) : v_zero();
        for (ptrdiff_t r = 0; r < b->rows; r++)
            EACH(c, CHAINS) partial[c] = include(kind, partial[c], v_load(x + r * b->stride + c * VL), centre[c]);
        EACH(c, CHAINS) v_store(y + i + c * VL, b->fresh ? partial[c] : merge(kind, partial[c], v_load(y + i + c * VL)));
    }
    for (; i < b->count; i += VL) {
        const ptrdiff_t n = b->count - i;
        const float *x = b->x + i;
        vec even = neutral(kind), odd = even, centre = b->centre ? v_load_upto(b->centre + i, n) : v_zero();
        for (ptrdiff_t r = 0; r < b->rows; r++) {
            vec next = include(kind, even, v_load_upto(x + r * b->stride, n), centre);
            even = odd, odd = next;
        }
        even = merge(kind, even, odd);
        v_store_upto(y + i, b->fresh ? even : merge(kind, even, v_load_upto(y + i, n)), n);
    }
}

#define BY_KIND(name)                                                    \
    static void name(float *y, const struct reduce_block *block) {       \
        switch (block->kind) {                                           \
        case REDUCE_SUM: name##_of(REDUCE_SUM, y, block); break;         \
        case REDUCE_SQUARES: name##_of(REDUCE_SQUARES, y, block); break; \
        case REDUCE_SIZES: name##_of(REDUCE_SIZES, y, block); break;     \
        case REDUCE_PRODUCT: name##_of(REDUCE_PRODUCT, y, block); break; \
        case REDUCE_MAX: name##_of(REDUCE_MAX, y, block); break;         \
        case REDUCE_MIN: name##_of(REDUCE_MIN, y, block); break;         \
        }                                                                \
    }
BY_KIND(whole)
BY_KIND(columns)

/* exp(x - top), where no x is above top. */
INLINE void exp_below(vec *x, const int n, vec top) {
    EACH(v, n) x[v] = v_max(v_splat(LEAST_POWER), v_mul(v_sub(x[v], top), v_splat(LOG2_E)));
    exp2_within(x, n);
}

/* A NaN that this misses still reaches the sum of the powers. */
INLINE float largest(const float *x, ptrdiff_t count) {
    vec top = v_splat(x[0]), other = top;
    ptrdiff_t i = 0;
    for (; i + 2 * VL <= count; i += 2 * VL) top = v_max(top, v_load(x + i)), other = v_max(other, v_load(x + i + VL));
    for (; i < count; i += VL) top = v_max(top, first_lanes(v_load_upto(x + i, count - i), count - i, top));
    return v_largest(v_max(top, other));
}

/* Stores exp(x - top), and returns the sum. */
INLINE float powers(float *y, const float *x, ptrdiff_t count, vec top) {
    vec sum = v_zero();
    ptrdiff_t i = 0;
    for (; i + ABREAST * VL <= count; i += ABREAST * VL) {
        vec e[ABREAST];
        EACH(v, ABREAST) e[v] = v_load(x + i + v * VL);
        exp_below(e, ABREAST, top);
        EACH(v, ABREAST) v_store(y + i + v * VL, e[v]);
        EACH(v, ABREAST - 1) e[0] = v_add(e[0], e[v + 1]);
        sum = v_add(sum, e[0]);
    }
    /* The rest is summed like one more group, so that masked scores at the end of a row do not change its rounding. */
    vec rest = v_zero();
    for (; i < count; i += VL) {
        vec e = v_load_upto(x + i, count - i);
        exp_below(&e, 1, top);
        v_store_upto(y + i, e, count - i);
        rest = v_add(rest, first_lanes(e, count - i, v_zero()));
    }
    /* The lanes are added in adjacent pairs, as narrow_softmax adds its elements. */
    sum = v_add(sum, rest);
    UNROLL for (int lanes = VL; lanes > 1; lanes /= 2) sum = v_add_pairs(sum, sum);
    return sum[0];
}

/* Short rows go through each pass in groups: one alone would mostly wait for its totals and their division. */
#define EACH_GROUP(n) for (ptrdiff_t first = 0, n = count > 512 ? 1 : GROUP; first < rows; first += n)
#define EACH_ROW(r, n) for (ptrdiff_t r = first; r < first + n && r < rows; r++)

/* Rows that fit in a vector, with one in each lane. */
INLINE void narrow_softmax(ROWS_TO_ROWS) {
    for (ptrdiff_t first = 0; first < rows; first += VL) {
        const int n = rows - first < VL ? rows - first : VL;
        vec e[VL], sums[VL];
        ROLLED for (int r = 0; r < VL; r++) e[r] = r < n ? v_load_upto(x + (first + r) * x_stride, count) : v_zero();
        transpose(e);
        vec top = e[0];
        ROLLED for (int i = 1; i < count; i++) top = v_max(top, e[i]);
        ROLLED for (int i = 0; i < count; i++) exp_below(&e[i], 1, top), sums[i] = e[i];
        ROLLED for (int step = 1; step < count; step *= 2)
            ROLLED for (int i = 0; i + step < count; i += 2 * step) sums[i] = v_add(sums[i], sums[i + step]);
        vec scale = v_div(v_splat(1.0f), sums[0]);
        ROLLED for (int i = 0; i < count; i++) e[i] = v_mul(e[i], scale);
        transpose(e);
        ROLLED for (int r = 0; r < n; r++) v_store_upto(y + (first + r) * y_stride, e[r], count);
    }
}

static void softmax(ROWS_TO_ROWS) {
    if (count <= VL) {
        narrow_softmax(y, y_stride, x, x_stride, rows, count);
        return;
    }
    float each[GROUP] = {0};
    EACH_GROUP(n) {
        EACH_ROW(r, n) each[r - first] = largest(x + r * x_stride, count);
        EACH_ROW(r, n)
            each[r - first] = 1 / powers(y + r * y_stride, x + r * x_stride, count, v_splat(each[r - first]));
        EACH_ROW(r, n) {
            float *row = y + r * y_stride;
            vec scale = v_splat(each[r - first]);
            ptrdiff_t i = 0;
            for (; i + VL <= count; i += VL) v_store(row + i, v_mul(v_load(row + i), scale));
            if (i < count) v_store_part(row + i, v_mul(v_load_part(row + i, count - i), scale), count - i);
        }
    }
}

/* The maximum's own power, 1, is summed apart, so that the logarithm of a probability near 1 keeps its digits. */
static void log_softmax_row(float *y, const float *x, ptrdiff_t count) {
    vec top = v_splat(largest(x, count)), ones = v_zero(), rest = v_zero();
    for (ptrdiff_t i = 0; i < count; i += VL) {
        vec value = v_load_upto(x + i, count - i), e = value;
        exp_below(&e, 1, top);
        e = first_lanes(e, count - i, v_zero());
        rest = v_add(rest, v_if_less(value, top, e, v_zero()));
        ones = v_add(ones, v_if_less(value, top, v_zero(), e));
    }
    vec shift = v_splat(log1pf(v_total(ones) - 1 + v_total(rest)));
    for (ptrdiff_t i = 0; i < count; i += VL)
        v_store_upto(y + i, v_sub(v_sub(v_load_upto(x + i, count - i), top), shift), count - i);
}

static void log_softmax(ROWS_TO_ROWS) {
    for (ptrdiff_t r = 0; r < rows; r++) log_softmax_row(y + r * y_stride, x + r * x_stride, count);
}

static void normalize(ROWS_TO_ROWS, const struct standard *standard) {
    const struct standard s = *standard;
    float means[GROUP] = {0}, factors[GROUP] = {0};
    EACH_GROUP(n) {
        if (s.centred)
            EACH_ROW(r, n) means[r - first] = v_total(fold(REDUCE_SUM, x + r * x_stride, count, v_zero())) / count;
        EACH_ROW(r, n) {
            float squares = v_total(fold(REDUCE_SQUARES, x + r * x_stride, count, v_splat(means[r - first])));
            factors[r - first] = 1 / sqrtf(squares / count + s.epsilon);
        }
        EACH_ROW(r, n) {
            const vec mean = v_splat(means[r - first]), factor = v_splat(factors[r - first]);
            for (ptrdiff_t i = 0; i < count; i += VL) {
                vec value = v_mul(v_sub(v_load_upto(x + r * x_stride + i, count - i), mean), factor);
                if (s.scale) value = v_mul(value, v_load_upto(s.scale + i, count - i));
                if (s.bias) value = v_add(value, v_load_upto(s.bias + i, count - i));
                v_store_upto(y + r * y_stride + i, value, count - i);
            }
        }
    }
}

MICROKERNELS(reduce) = {whole, columns, dots, softmax, log_softmax, normalize};
