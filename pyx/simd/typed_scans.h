/* The part of typed.c that works along lines: running sums, reductions and the positions of extremes. */

enum { LINES_ABREAST = 4 }; /* they hide the latency of an addition */

#define SCAN(name, type, F)                                                                         \
    INLINE void some_##name##_##type(type *y, const type *x, const struct lines l, const int lines) { \
        type running[LINES_ABREAST];                                                                \
        UNROLL for (int line = 0; line < lines; line++) running[line] = y[line * l.y_stride];       \
        ROLLED for (ptrdiff_t i = 0; i < l.count; i++)                                              \
            UNROLL for (int line = 0; line < lines; line++) {                                       \
                const type next = x[line * l.x_stride + i * l.x_step];                              \
                y[line * l.y_stride + (i + 1) * l.y_step] = running[line] = F(type, running[line], next); \
            }                                                                                       \
    }                                                                                               \
    static void scan_##name##_##type(void *to, const void *from, const struct lines *geometry) {    \
        const struct lines l = *geometry;                                                           \
        type *y = to;                                                                               \
        const type *x = from;                                                                       \
        ptrdiff_t line = 0;                                                                         \
        /* Integers may be reduced in any order, so the compiler uses vectors. */                   \
        if ((type)0.5 == 0 && l.y_step == 0 && l.x_step == 1 && l.count >= 4 * VL)                  \
            for (; line < l.lines; line++) {                                                        \
                type all = y[line * l.y_stride];                                                    \
                ROLLED for (ptrdiff_t i = 0; i < l.count; i++) all = F(type, all, x[line * l.x_stride + i]); \
                y[line * l.y_stride] = all;                                                         \
            }                                                                                       \
        for (; line + LINES_ABREAST <= l.lines; line += LINES_ABREAST)                              \
            some_##name##_##type(y + line * l.y_stride, x + line * l.x_stride, l, LINES_ABREAST);   \
        ROLLED for (; line < l.lines; line++) some_##name##_##type(y + line * l.y_stride, x + line * l.x_stride, l, 1); \
    }

#define RING_SCANS(type) SCAN(add, type, ADD) SCAN(mul, type, MUL)
#define EXTREME_SCANS(type) SCAN(max, type, MAX) SCAN(min, type, MIN)
#define SCANS                                                                         \
    RING_SCANS(float32) RING_SCANS(float64) RING_SCANS(int32) RING_SCANS(int64)       \
    EXTREME_SCANS(uint8) EXTREME_SCANS(float64) EXTREME_SCANS(int32) EXTREME_SCANS(int64)
SCANS
#undef SCAN
#define SCAN(name, type, F) {#name " " #type, scan_##name##_##type},
static const struct scan_entry scans[] = {SCANS{""}};

enum { ARG_LANES = 4 * VL };

/* Whether a takes the place of b. A NaN beats every number. */
#define BEATS(a, b, OP) (!((a) OP (b)) & ((b) == (b)))

/* A number's rank is an integer in the same order, or with a `flip` of -1 in the opposite one. NaN has the highest. */
#define FLOAT_RANK(type, rank, largest, infinity)                                                   \
    typedef rank rank_##type;                                                                       \
    INLINE rank rank_of_##type(const type *x, rank flip) {                                          \
        rank bits;                                                                                  \
        memcpy(&bits, x, sizeof bits);                                                              \
        const int top = 8 * sizeof bits - 1;                                                        \
        const rank size = bits & largest, sign = bits >> top ^ flip, nan = (infinity - size) >> top; \
        return (((size ^ sign) - sign) & ~nan) | (largest & nan);                                   \
    }
#define INTEGER_RANK(type) \
    typedef type rank_##type; \
    INLINE type rank_of_##type(const type *x, type flip) { return *x ^ flip; }
FLOAT_RANK(float32, int32, INT32_MAX, 0x7f800000)
FLOAT_RANK(float64, int64, INT64_MAX, 0x7ff0000000000000)
INTEGER_RANK(int32)
INTEGER_RANK(int64)
enum { FLIP_max = 0, FLIP_min = -1 };

/* Lines that lie side by side are taken a vector at a time. A dense line takes two reductions of integers, which the
 * compiler vectorizes: the highest rank, and the first position that has it. */
#define ARG(name, type, OP)                                                                                    \
    INLINE int32 first_##name##_##type(const type *x, int32 count) {                                           \
        rank_##type best = rank_of_##type(x, FLIP_##name);                                                     \
        int32 found = count;                                                                                   \
        ROLLED for (int32 i = 0; i < count; i++) {                                                             \
            const rank_##type rank = rank_of_##type(x + i, FLIP_##name);                                       \
            best = rank > best ? rank : best;                                                                  \
        }                                                                                                      \
        ROLLED for (int32 i = 0; i < count; i++) {                                                             \
            const int32 place = i | (INT32_MAX & -(int32)(rank_of_##type(x + i, FLIP_##name) != best));        \
            found = place < found ? place : found;                                                             \
        }                                                                                                      \
        return found;                                                                                          \
    }                                                                                                          \
    NOINLINE void abreast_##name##_##type(type *restrict best, int32 *restrict at, const type *x, ptrdiff_t step, \
                                          int32 count, ptrdiff_t lanes) {                                      \
        INDEPENDENT for (ptrdiff_t lane = 0; lane < lanes; lane++) best[lane] = x[lane], at[lane] = 0;         \
        ROLLED for (int32 i = 1; i < count; i++)                                                               \
            INDEPENDENT for (ptrdiff_t lane = 0; lane < lanes; lane++) {                                       \
                const type next = x[i * step + lane], held = best[lane];                                       \
                const int32 beats = BEATS(next, held, OP);                                                     \
                best[lane] = beats ? next : held;                                                              \
                at[lane] = MAX(int32, at[lane], i & -beats);                                                   \
            }                                                                                                  \
    }                                                                                                          \
    static void arg_##name##_##type(int64 *y, const void *from, const struct lines *geometry) {                \
        const struct lines l = *geometry;                                                                      \
        type best[8 * ARG_LANES];                                                                              \
        int32 at[8 * ARG_LANES];                                                                               \
        if (l.x_stride == 1 && l.y_stride == 1 && l.lines >= VL) {                                             \
            for (ptrdiff_t line = 0; line < l.lines; line += 8 * ARG_LANES) {                                  \
                const ptrdiff_t lanes = MIN(ptrdiff_t, l.lines - line, 8 * ARG_LANES);                         \
                abreast_##name##_##type(best, at, (const type *)from + line, l.x_step, l.count, lanes);        \
                INDEPENDENT for (ptrdiff_t lane = 0; lane < lanes; lane++) y[line + lane] = at[lane];          \
            }                                                                                                  \
            return;                                                                                            \
        }                                                                                                      \
        for (ptrdiff_t line = 0; line < l.lines; line++) {                                                     \
            const type *x = (const type *)from + line * l.x_stride;                                            \
            ptrdiff_t found = 0;                                                                               \
            type held = x[0];                                                                                  \
            if (l.x_step == 1 && l.count >= 2 * VL) found = first_##name##_##type(x, l.count);                 \
            else                                                                                               \
                ROLLED for (ptrdiff_t i = 1; i < l.count; i++)                                                 \
                    if (BEATS(x[i * l.x_step], held, OP)) held = x[i * l.x_step], found = i;                   \
            y[line * l.y_stride] = found;                                                                      \
        }                                                                                                      \
    }

#define BOTH_ARGS(type) ARG(max, type, <=) ARG(min, type, >=)
#define ARGS BOTH_ARGS(float32) BOTH_ARGS(float64) BOTH_ARGS(int32) BOTH_ARGS(int64)
ARGS
#undef ARG
#define ARG(name, type, OP) {#name " " #type, arg_##name##_##type},
static const struct arg_entry args[] = {ARGS{""}};
