/* Part of float.c: the inner loop of the widest microkernel, for the in-order Cortex-A53 and A55.
 *
 * There a load of 128 bits holds up the multiplier for two cycles. So a vector comes in halves. The lower takes one
 * cycle, which it shares with inserting the upper half of the vector before; and its own upper half goes into an integer
 * register, beside a multiply-add. Each vector is asked for some rows before it is needed, in the order written here.
 * The accumulators are the usual loop's, to the bit.
 */

/* The registers that are loaded: four columns of each row of A, and two rows of B. */
enum { A0, A1, A2, A3, A4, A5, B0, B1, B2, C0, C1, C2, LOADED, NOTHING = -1 };

/* What is asked for before each row's multiply-adds, for each of the four columns. */
static const signed char due[4][6] = {
    {A3, A4, A5, C0, C1, C2},
    {B0, NOTHING, B1, NOTHING, B2, NOTHING},
    {C0, NOTHING, C1, NOTHING, C2, NOTHING},
    {B0, B1, B2, A0, A1, A2},
};

#define LOWER_HALF(x, from) __asm__ volatile("ldr %d0, [%1], #16" : "=w"(x), "+r"(from) : : "memory")
#define UPPER_HALF(half, from) __asm__ volatile("ldr %0, [%1, #-8]" : "=r"(half) : "r"(from) : "memory")
#define INSERT(x, half) __asm__ volatile("ins %0.d[1], %1" : "+w"(x) : "r"(half))
#define MULTIPLY(acc, w, four, lane) \
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[" #lane "]" : "+w"(acc) : "w"(w), "w"(four))

/* Four columns of A by four rows of B. It finds B0 to A2 loaded, but for the `upper` half of A2; and unless it is the
 * `final` turn, it leaves the same for the next. from[B0] serves all of B, whose rows are `gap` floats apart. */
INLINE void turn_in_order(vec *acc, vec *x, const float **from, ptrdiff_t gap, uint64_t *upper, const int final) {
    int last = A2;
    UNROLL for (int lane = 0; lane < 4; lane++)
        UNROLL for (int r = 0; r < 6; r++) {
            const int next = final && lane == 3 ? NOTHING : due[lane][r], source = next < B0 ? next : B0;
            if (next != NOTHING) LOWER_HALF(x[next], from[source]);
            if (next != NOTHING || (lane == 3 && r == 0)) INSERT(x[last], *upper);
            if (next != NOTHING) {
                UPPER_HALF(*upper, from[source]);
                last = next;
            }
            UNROLL for (int v = 0; v < 3; v++) {
                const vec w = x[(lane % 2 ? C0 : B0) + v];
                if (lane == 0) MULTIPLY(acc[3 * r + v], w, x[r], 0);
                if (lane == 1) MULTIPLY(acc[3 * r + v], w, x[r], 1);
                if (lane == 2) MULTIPLY(acc[3 * r + v], w, x[r], 2);
                if (lane == 3) MULTIPLY(acc[3 * r + v], w, x[r], 3);
                if (v == 1 && (next == B2 || next == C2))
                    __asm__ volatile("add %0, %0, %1, lsl #2" : "+r"(from[B0]) : "r"(gap));
            }
        }
}

/* Adds the products of `turns` times four columns of A from k on, at least once, and returns the next row of B. */
INLINE const float *accumulate_in_order(vec *acc, const float **a, ptrdiff_t k, ptrdiff_t turns, const float *b,
                                        ptrdiff_t b_stride, uintptr_t *ahead, uintptr_t ahead_step) {
    const float *from[B0 + 1];
    vec x[LOADED];
    uint64_t upper;
    UNROLL for (int v = 0; v < 3; v++) x[B0 + v] = v_load(b + v * VL);
    UNROLL for (int r = A0; r <= A5; r++) from[r] = a[r] + k;
    UNROLL for (int r = A0; r < A2; r++) x[r] = v_load(from[r]), from[r] += VL;
    from[B0] = b + b_stride;
    LOWER_HALF(x[A2], from[A2]);
    UPPER_HALF(upper, from[A2]);
    ROLLED for (; --turns; *ahead += ahead_step) {
        __builtin_prefetch((const void *)*ahead, 0, 2);
        turn_in_order(acc, x, from, b_stride - 3 * VL, &upper, 0);
    }
    turn_in_order(acc, x, from, b_stride - 3 * VL, &upper, 1);
    return from[B0];
}
