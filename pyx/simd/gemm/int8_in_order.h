/* Part of int8_panel.h: the steps of a whole tile of 4 rows by 4 vectors, scheduled for the in-order Cortex-A55.
 *
 * There a load of 128 bits holds up the vector unit for two cycles, but one of 64 bits issues beside a vector
 * instruction. So the loops load halves, each after an instruction of the step before, and no result is used by the
 * next instruction. The compiler keeps the order that is written here. The results are the usual steps', to the bit.
 */
#define HALF_AT(p) (*(const int8_t(*)[8])(p))
#define LOAD_HALF(x, p) __asm__ volatile("ldr %d0, %1" : "=w"(x) : "m"(HALF_AT(p)))
#define ZIP(n, y, a, b) __asm__ volatile("zip" #n " %0.16b, %1.16b, %2.16b" : "=w"(y) : "w"(a), "w"(b))
#define DOT(acc, a, b) __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(acc) : "w"(a), "w"(b))
/* One step for each of `count` vectors, all before the next step. */
#define EACH(count, y, value) UNROLL for (int i = 0; i < count; i++) { y[i] = value; __asm__ volatile("" : : "w"(y[i])); }

/* Multiplies one of the two words in each x by the weights w. Unless it is the `final` word, it loads the `next` weights
 * from b meanwhile, with their upper halves by way of integer registers; and after the second word, each x from k. */
INLINE void word_in_order(ivec *acc, activations *x, const int word, const weights *w, weights *next,
                          const void *const *rows, ptrdiff_t k, const int8_t *b, const int final) {
    uint64_t upper[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++)
        UNROLL for (int r = 0; r < ROWS; r++) {
            acc[r * VECTORS + v] = i_dot(acc[r * VECTORS + v], x[r], word, w[v]);
            if (final) continue;
            const int8_t *from = b + r * VL * GROUP; /* The tile is square, so r also counts the vectors of B. */
            if (v == 0) LOAD_HALF(next[r], from);
            if (v == 1) __asm__ volatile("ldr %0, %1" : "=r"(upper[r]) : "m"(HALF_AT(from + 8)));
            if (v == 2) __asm__ volatile("ins %0.d[1], %1" : "+w"(next[r]) : "r"(upper[r]));
            if (v == 3 && word) LOAD_HALF(x[r], (const int8_t *)rows[r] + k);
        }
}

/* Adds the products of each row's pairs of words from *k to `end`, of which there must be one. It moves *k past them,
 * and returns the next row of B. */
INLINE const int8_t *multiply_in_order(ivec *acc, const void *const *rows, ptrdiff_t *k, ptrdiff_t end, const int8_t *b,
                                       ptrdiff_t b_stride, uintptr_t *ahead, uintptr_t ahead_step) {
    activations x[ROWS];
    weights even[VECTORS], odd[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) even[v] = w_load(b + v * VL * GROUP);
    UNROLL for (int r = 0; r < ROWS; r++) LOAD_HALF(x[r], (const int8_t *)rows[r] + *k);
    b += b_stride;
    ROLLED for (*k += 2 * GROUP; *k <= end - 2 * GROUP; *k += 2 * GROUP, b += b_stride) {
        word_in_order(acc, x, 0, even, odd, rows, *k, b, 0);
        __builtin_prefetch((const void *)*ahead, 0, 2);
        *ahead += ahead_step, b += b_stride;
        /* This keeps GCC from multiplying out their final values for every tile. */
        __asm__("" : "+r"(*k), "+r"(b), "+r"(*ahead));
        word_in_order(acc, x, 1, odd, even, rows, *k, b, 0);
    }
    word_in_order(acc, x, 0, even, odd, rows, *k, b, 0);
    word_in_order(acc, x, 1, odd, even, rows, *k, b, 1);
    return b + b_stride;
}

/* This is add_taps for TAP_GROUP taps. A step zips eight channels of a row, multiplies those of the step before, and
 * loads those of the next. */
INLINE void add_taps_in_order(ivec *acc, const void *const *rows, const ptrdiff_t *taps, const int8_t *b) {
    enum { STEPS = 2 * ROWS };
    int8x16_t w[VECTORS], x[TAP_GROUP], pairs[2], words[2];
    UNROLL for (int i = 0; i < TAP_GROUP; i++) LOAD_HALF(x[i], (const int8_t *)rows[0] + taps[i]);
    EACH(VECTORS, w, w_load(b + i * VL * TAP_GROUP))
    UNROLL for (int step = 0; step < STEPS; step++) {
        const int8_t *next = (const int8_t *)rows[(step + 1) / 2 % ROWS] + (step + 1) % 2 * 8;
        __asm__("" : "+r"(next));
        UNROLL for (int i = 0; i < TAP_GROUP; i++) {
            if (i < 2) ZIP(1, pairs[i], x[i], x[i + 2]);
            else if (step) DOT(acc[2 * step + i - 4], w[(2 * step + i) % VECTORS], words[i - 2]);
            if (step + 1 < STEPS) LOAD_HALF(x[i], next + taps[i]);
        }
        ZIP(1, words[0], pairs[0], pairs[1]);
        ZIP(2, words[1], pairs[0], pairs[1]);
    }
    UNROLL for (int i = 0; i < 2; i++) DOT(acc[2 * STEPS - 2 + i], w[2 + i], words[i]);
}

/* Scales and stores a tile that only rounds, by the steps of round_to_int8. No sum is taken for short, since this core
 * converts as fast as it subtracts. */
INLINE void store_in_order(const struct columns *columns, ivec *acc, void *const *c) {
    enum { COUNT = ROWS * VECTORS };
    vec y[COUNT], scale[VECTORS], bias[VECTORS], rounder = v_splat(ROUNDER);
    int16x4_t quarters[COUNT / 2];
    int16x8_t halves[COUNT / 2];
    int8x8_t low[ROWS];
    int8x16_t bytes[ROWS];
    struct limits limits = columns->limits;
    __asm__ volatile("" : "+w"(rounder), "+w"(limits.zero), "+w"(limits.least), "+w"(limits.most));
    UNROLL for (int v = 0; v < VECTORS; v++) scale[v] = columns->scale[v], bias[v] = columns->bias[v];
    UNROLL for (int v = 0; v < VECTORS; v++) HOLD(scale[v]);
    UNROLL for (int v = 0; v < VECTORS; v++) HOLD(bias[v]);
    EACH(COUNT, y, i_to_float(acc[i]))
    EACH(COUNT, y, v_mul(y[i], scale[i % VECTORS]))
    EACH(COUNT, y, v_add(y[i], bias[i % VECTORS]))
    EACH(COUNT, y, v_add(y[i], rounder))
    EACH(COUNT, acc, vqsubq_s32(v_bits(y[i]), limits.zero))
    EACH(COUNT / 2, quarters, vqmovn_s32(acc[2 * i]))
    EACH(COUNT / 2, halves, vqmovn_high_s32(quarters[i], acc[2 * i + 1]))
    EACH(ROWS, low, vqmovn_s16(halves[2 * i]))
    EACH(ROWS, bytes, vqmovn_high_s16(low[i], halves[2 * i + 1]))
    EACH(ROWS, bytes, vminq_s8(bytes[i], (int8x16_t)limits.most))
    EACH(ROWS, bytes, vmaxq_s8(bytes[i], (int8x16_t)limits.least))
    UNROLL for (int r = 0; r < ROWS; r++) vst1q_s8(c[r], bytes[r]);
}
