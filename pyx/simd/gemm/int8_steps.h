/* The steps of the int8 microkernels, on `mr` rows by `nv` vectors of accumulators. The includer gives ROWS and VECTORS.
 *
 *   add_word(acc, a, k, run, word, b, ...)     adds the products of a word of each row with the weights at b. The word is
 *                                              at a[r] + k, or is number `word` of run[r].
 *   add_row_word(acc, x, b, narrow)            adds the products of a lone row's word x with the weights at each of
 *                                              ROW_GROUP addresses.
 *   add_taps(acc, a, taps, b, width, ..., n)   adds the products of the values at a[r] + taps[i] with each channel's
 *                                              weights, for n = 1 or TAP_STEP taps. A value counts as TAP_OFFSET less.
 *
 * Without dot products, NEON adds two products in 16 bits before it widens them. That is exact unless both are
 * -128 * -128, so it needs weights that are `narrow`.
 */
#if defined(WB_DOT)
enum { TAP_GROUP = 4, TAP_STEP = 4, TAP_OFFSET = INT8_OFFSET, NEEDS_NARROW_TAPS = 0 };

/* Each channel's values are zipped into a word. A lone tap fills it, and meets weights of 0 in the other places. */
INLINE void add_taps(ivec *acc, const void *const *a, const ptrdiff_t *taps, const int8_t *b, ptrdiff_t width,
                     const int mr, const int nv, const int count) {
    int8x16_t w[VECTORS], x[TAP_GROUP];
    UNROLL for (int v = 0; v < nv; v++) w[v] = w_load(b + v * VL * TAP_GROUP);
    UNROLL for (int r = 0; r < mr; r++) {
        UNROLL for (int i = 0; i < TAP_GROUP; i++) x[i] = vld1q_s8((const qint8 *)a[r] + taps[i < count ? i : 0]);
        const int8x16x2_t even = vzipq_s8(x[0], x[2]), odd = vzipq_s8(x[1], x[3]);
        UNROLL for (int v = 0; v < nv; v++) {
            const int8x16_t words = vzipq_s8(even.val[v / 2], odd.val[v / 2]).val[v % 2];
            __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(acc[r * nv + v]) : "w"(w[v]), "w"(words));
        }
    }
    (void)width;
}

#elif defined(WB_NEON)
enum { TAP_GROUP = 1, TAP_STEP = 2, TAP_OFFSET = INT8_OFFSET, NEEDS_NARROW_TAPS = 1 };

/* Eight channels, in two vectors of accumulators. Each step runs over all the rows, so that an in-order core need not wait. */
INLINE void add_eight(ivec *acc, const int16x8_t *products, int v, const int mr, const int nv) {
    UNROLL for (int r = 0; r < mr; r++) {
        acc[r * nv + v] = vaddw_s16(acc[r * nv + v], vget_low_s16(products[r]));
        if (v + 1 < nv) acc[r * nv + v + 1] = vaddw_s16(acc[r * nv + v + 1], vget_high_s16(products[r]));
    }
}

INLINE void add_taps(ivec *acc, const void *const *a, const ptrdiff_t *taps, const int8_t *b, ptrdiff_t width,
                     const int mr, const int nv, const int count) {
    int16x8_t low[ROWS], high[ROWS];
    UNROLL for (int i = 0; i < count; i++) {
        const ptrdiff_t tap = taps[i];
        if (nv > 2) {
            int8x16_t w = vld1q_s8(b + i * width), x[ROWS];
            UNROLL for (int r = 0; r < mr; r++) x[r] = vld1q_s8((const qint8 *)a[r] + tap);
            UNROLL for (int r = 0; r < mr; r++) {
                int8x8_t x0 = vget_low_s8(x[r]), w0 = vget_low_s8(w), x1 = vget_high_s8(x[r]), w1 = vget_high_s8(w);
                low[r] = i ? vmlal_s8(low[r], x0, w0) : vmull_s8(x0, w0);
                high[r] = i ? vmlal_s8(high[r], x1, w1) : vmull_s8(x1, w1);
            }
        } else {
            int8x8_t w = vld1_s8(b + i * width), x[ROWS];
            UNROLL for (int r = 0; r < mr; r++) x[r] = vld1_s8((const qint8 *)a[r] + tap);
            UNROLL for (int r = 0; r < mr; r++) low[r] = i ? vmlal_s8(low[r], x[r], w) : vmull_s8(x[r], w);
        }
    }
    add_eight(acc, low, 0, mr, nv);
    if (nv > 2) add_eight(acc, high, 2, mr, nv);
}

#elif defined(WB_REDUCED_RANGE)
enum { TAP_GROUP = 2, TAP_STEP = 2, TAP_OFFSET = 0, NEEDS_NARROW_TAPS = 0 };

/* This form has no depthwise convolution. */
INLINE void add_taps(ivec *acc, const void *const *a, const ptrdiff_t *taps, const int8_t *b, ptrdiff_t width,
                     const int mr, const int nv, const int count) {}

#else
enum { TAP_GROUP = 2, TAP_STEP = 2, TAP_OFFSET = 0, NEEDS_NARROW_TAPS = 0 };

INLINE void add_taps(ivec *acc, const void *const *a, const ptrdiff_t *taps, const int8_t *b, ptrdiff_t width,
                     const int mr, const int nv, const int count) {
    const ptrdiff_t first = taps[0], second = taps[count - 1];
    UNROLL for (int v = 0; v < nv; v++) {
        const ivec w = w_pairs(b + v * VL * TAP_GROUP);
        UNROLL for (int r = 0; r < mr; r++) {
            const qint8 *x = (const qint8 *)a[r] + v * VL;
            acc[r * nv + v] = i_dot_pairs(acc[r * nv + v], count == 2 ? c_pairs(x + first, x + second) : c_widen(x + first), w);
        }
    }
    (void)width;
}
#endif

#if defined(WB_NEON) && !defined(WB_DOT)
enum { HALVED = 1, NEEDS_NARROW = 1 };

/* These are written out, so that they keep their order: left to itself, GCC starts more products than it has registers for. */
#if defined(__aarch64__)
#define LOAD_PAIR(x, p) __asm__ volatile("ld1r {%0.4h}, [%1], #2" : "=w"(x), "+r"(p) : "m"(*(const packed_value(*)[2])p))
#define MULTIPLY(y, a, b) __asm__ volatile("smull %0.8h, %1.8b, %2.8b" : "=&w"(y) : "w"(a), "w"(b))
#define MULTIPLY_ADD(y, a, b) __asm__ volatile("smlal %0.8h, %1.8b, %2.8b" : "+w"(y) : "w"(a), "w"(b))
#define ADD_PAIRS(y, x) __asm__ volatile("sadalp %0.4s, %1.8h" : "+w"(y) : "w"(x))
#else
#define LOAD_PAIR(x, p) __asm__ volatile("vld1.16 {%P0[]}, [%1]!" : "=w"(x), "+r"(p) : "m"(*(const packed_value(*)[2])p))
#define MULTIPLY(y, a, b) __asm__ volatile("vmull.s8 %q0, %P1, %P2" : "=w"(y) : "w"(a), "w"(b))
#define MULTIPLY_ADD(y, a, b) __asm__ volatile("vmlal.s8 %q0, %P1, %P2" : "+w"(y) : "w"(a), "w"(b))
#define ADD_PAIRS(y, x) __asm__ volatile("vpadal.s16 %q0, %q1" : "+w"(y) : "w"(x))
#endif

/* It moves the rows on by itself, and so has no use for k. */
INLINE void add_word(ivec *acc, const packed_value **a, ptrdiff_t k, const activations *run, int word, const int8_t *b,
                     const int mr, const int nv, const int narrow) {
    const int together = VREGS == 32 ? mr : 2; /* rows whose products are under way */
    int8x8_t x[2][ROWS];
    int16x8_t products[ROWS];
    weights w = w_load(b); /* each some steps before its use, which an in-order core would wait for */
    UNROLL for (int i = 0; i < 2 * mr; i++) LOAD_PAIR(x[i / mr][i % mr], a[i % mr]);
    UNROLL for (int v = 0; v < nv; v++) {
        UNROLL for (int first = 0; first < mr; first += together) {
            UNROLL for (int half = 0; half < 2; half++) {
                UNROLL for (int r = first; r < first + together; r++) {
                    if (half && narrow) MULTIPLY_ADD(products[r], x[half][r], w.val[half]);
                    else MULTIPLY(products[r], x[half][r], w.val[half]);
                }
                if (narrow && !half) continue;
                if (half && first + together == mr && v + 1 < nv) w = w_load(b + (v + 1) * VL * GROUP);
                UNROLL for (int r = first; r < first + together; r++) ADD_PAIRS(acc[r * nv + v], products[r]);
            }
        }
    }
    (void)k, (void)run, (void)word;
}

enum { ROW_GROUP = 4 };

INLINE void add_row_word(ivec *acc, activations x, const int8_t *const *b, const int narrow) {
    int16x8_t products[ROW_GROUP];
    int8x8_t w[2][ROW_GROUP];
    UNROLL for (int half = 0; half < 2; half++) {
        UNROLL for (int i = 0; i < ROW_GROUP; i++) {
            w[half][i] = vld1_s8(b[i] + 8 * half);
            HOLD(w[half][i]);
        }
        if (half && !narrow) UNROLL for (int i = 0; i < ROW_GROUP; i++) ADD_PAIRS(acc[i], products[i]);
        UNROLL for (int i = 0; i < ROW_GROUP; i++) {
            if (half && narrow) MULTIPLY_ADD(products[i], x.val[half], w[half][i]);
            else MULTIPLY(products[i], x.val[half], w[half][i]);
        }
    }
    UNROLL for (int i = 0; i < ROW_GROUP; i++) ADD_PAIRS(acc[i], products[i]);
}

#else
enum { HALVED = 0, NEEDS_NARROW = 0 };

INLINE void add_word(ivec *acc, const packed_value **a, ptrdiff_t k, const activations *run, int word, const int8_t *b,
                     const int mr, const int nv, const int narrow) {
    weights w[VECTORS];
    UNROLL for (int v = 0; v < nv; v++) w[v] = w_load(b + v * VL * GROUP);
    UNROLL for (int r = 0; r < mr; r++) {
        activations x = run ? run[r] : a_one(a[r] + k);
        UNROLL for (int v = 0; v < nv; v++) acc[r * nv + v] = i_dot(acc[r * nv + v], x, word, w[v]);
    }
    (void)narrow;
}

enum { ROW_GROUP = LOADS_AHEAD ? 2 * VECTORS : VECTORS };

INLINE void add_row_word(ivec *acc, activations x, const int8_t *const *b, const int narrow) {
    weights w[ROW_GROUP];
    UNROLL for (int i = 0; i < ROW_GROUP; i++) {
        w[i] = w_load(b[i]);
        HOLD(w[i]);
    }
    UNROLL for (int i = 0; i < ROW_GROUP; i++) acc[i] = i_dot(acc[i], x, 0, w[i]);
}
#endif
