/* The part of typed.c that works element by element. */

INLINE uint64 bits_of(double x) { return (union { double x; uint64 bits; }){.x = x}.bits; }
INLINE double from_bits(uint64 bits) { return (union { uint64 bits; double x; }){.bits = bits}.x; }

/* exp(x), by a Taylor series of this degree around the nearest power of two. At 13 it is right to the last bit or two. */
INLINE double exp_series(double x, const int degree) {
    static const double terms[] = {
        1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800,
        1. / 39916800, 1. / 479001600, 1. / 6227020800,
    };
    const double rounder = 0x1.8p52; /* adding it leaves the nearest integer in the low bits */
    x = x < -750 ? -750 : x;
    x = x > 710 ? 710 : x;
    const double whole = x * 1.4426950408889634 + rounder, n = whole - rounder;
    const double rest = x - n * 0x1.62e42fee00000p-1 - n * 0x1.a39ef35793c76p-33; /* ln 2, in two parts */
    double y = terms[degree];
    UNROLL for (int k = degree - 1; k >= 0; k--) y = y * rest + terms[k];
    /* 2^n may be out of range, so it is applied as two factors. */
    const double first = n * 0.5 + (rounder + 1023), second = whole - first + (rounder + 2 * 1023);
    return y * from_bits(bits_of(first) << 52) * from_bits(bits_of(second) << 52);
}

/* log(x) to 1e-12, for a positive, normal and finite x. It is 2^n m, where m is within a factor of sqrt(2) of 1. */
INLINE double log_series(double x) {
    const uint64 least = bits_of(0.7071067811865476), shifted = bits_of(x) + (bits_of(1) - least);
    const double n = from_bits(shifted >> 52 | bits_of(0x1p52)) - (0x1p52 + 1023);
    const double m = from_bits((shifted & ((1ull << 52) - 1)) + least), s = (m - 1) / (m + 1);
    double y = 2. / 13;
    UNROLL for (int k = 11; k > 0; k -= 2) y = y * (s * s) + 2. / k;
    return n * 0.6931471805599453 + s * y;
}

/* Of integers below 2^31 in size, or floats whose quotient is below 2^29, doubles give the exact whole quotient. */
INLINE int32 quotient(double a, double b) { return (int32)(a / b); }
INLINE int is_short(int64 x) { return (uint64)x + INT32_MAX <= 2u * INT32_MAX; }
/* From a remainder with the sign of the dividend, the one with the sign of the divisor b. */
INLINE int64 floored(int64 rest, int64 b) { return (rest != 0) & ((rest ^ b) < 0) ? rest + b : rest; }

#define SIGNATURE(name) static int name(void *to, const void *first, const void *second, const void *third, ptrdiff_t count)

/* Defines the function `name`, where `result` is an expression of a and b. */
#define PLAIN(name, arity, in, out, result)                                                       \
    SIGNATURE(name) {                                                                             \
        INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) {                                       \
            const in a = ((const in *)first)[i], b = arity == 2 ? ((const in *)second)[i] : 0;    \
            (void)b;                                                                              \
            ((out *)to)[i] = result;                                                              \
        }                                                                                         \
        return 0;                                                                                 \
    }

/* The same with two formulas: a `fast` one for runs of elements that are all `ordinary`, and else a `general` one. */
#define GUARDED(name, type, ordinary, fast, general)                                 \
    SIGNATURE(name) {                                                                \
        const type *as = first, *bs = second;                                        \
        for (ptrdiff_t start = 0; start < count; start += 256) {                     \
            const ptrdiff_t stop = start + 256 < count ? start + 256 : count;        \
            int32 all = 1;                                                           \
            ROLLED for (ptrdiff_t i = start; i < stop; i++) {                        \
                const type a = as[i], b = bs[i];                                     \
                all &= ordinary;                                                     \
            }                                                                        \
            if (all) {                                                               \
                INDEPENDENT for (ptrdiff_t i = start; i < stop; i++) {               \
                    const type a = as[i], b = bs[i];                                 \
                    ((type *)to)[i] = fast;                                          \
                }                                                                    \
                continue;                                                            \
            }                                                                        \
            ROLLED for (ptrdiff_t i = start; i < stop; i++) {                        \
                const type a = as[i], b = bs[i];                                     \
                if ((type)0.5 == 0 && b == 0) return 1;                              \
                ((type *)to)[i] = general;                                           \
            }                                                                        \
        }                                                                            \
        return 0;                                                                    \
    }

#define SHORT_OPERANDS is_short(a) & is_short(b) & (b != 0)
#define SHORT_QUOTIENT quotient((int32)a, (int32)b)
#define DIVISIONS(type)                                                                                 \
    GUARDED(div_##type, type, SHORT_OPERANDS, SHORT_QUOTIENT, b == -1 ? SUB(type, 0, a) : a / b)        \
    GUARDED(fmod_##type, type, SHORT_OPERANDS, (int32)a - SHORT_QUOTIENT * (int32)b, b == -1 ? 0 : a % b) \
    GUARDED(mod_##type, type, SHORT_OPERANDS, floored((int32)a - SHORT_QUOTIENT * (int32)b, b),         \
            b == -1 ? 0 : floored(a % b, b))
DIVISIONS(int32)
DIVISIONS(int64)
GUARDED(fmod_float32, float32, (fabsf(a) < fabsf(b) * 0x1p28f) & (fabsf(b) < INFINITY),
        copysignf(a - quotient(a, b) * (double)b, a), fmodf(a, b))
GUARDED(pow_float32, float32, ((a > 0) | ((bits_of(a) == 0) & (b > 0))) & (a < INFINITY) & (fabsf(b) < INFINITY),
        exp_series(a == 0 ? -INFINITY : b * log_series(a), 9), powf(a, b))

#define SELECT(type)                                                                     \
    SIGNATURE(select_##type) {                                                           \
        INDEPENDENT for (ptrdiff_t i = 0; i < count; i++) {                              \
            const type yes = ((const type *)second)[i], no = ((const type *)third)[i];   \
            const type mask = -(type)(((const boolean *)first)[i] != 0);                 \
            ((type *)to)[i] = (yes & mask) | (no & ~mask);                               \
        }                                                                                \
        return 0;                                                                        \
    }
SELECT(uint8)
SELECT(uint16)
SELECT(uint32)
SELECT(uint64)

extern MICROKERNELS(convert);
#define CONVERSION(name, set) CONVERSION_OF(name, set)
#define CONVERSION_OF(name, set) SIGNATURE(name##_half) { wb_convert_##set.name(to, first, count); return 0; }
CONVERSION(narrow, WB_ISA)
CONVERSION(widen, WB_ISA)

/* A float that the integer cannot hold gives the least integer, as it does on x86. */
#define TRUNCATED(in, out) (out)((a < -(in)LEAST_##out) & (a > (in)LEAST_##out) ? a : (in)LEAST_##out)
#define LEAST_int32 INT32_MIN
#define LEAST_int64 INT64_MIN

/* The lists call UNARY(name, type, result), BINARY(name, type, result), TEST(name, type, result) and CAST(from, to, result). */
#define COMPARISONS(type) \
    TEST(equal, type, a == b) TEST(not_equal, type, a != b) TEST(less, type, a < b) TEST(less_equal, type, a <= b)
#define EXTREMES(type) BINARY(max, type, MAX(type, a, b)) BINARY(min, type, MIN(type, a, b))
#define RING(type) BINARY(add, type, ADD(type, a, b)) BINARY(mul, type, MUL(type, a, b))
#define NUMBERS(type)                                                                     \
    COMPARISONS(type) EXTREMES(type) RING(type) BINARY(sub, type, SUB(type, a, b))        \
    UNARY(sign, type, a > 0 ? 1 : a < 0 ? -1 : a)
#define BITS(type) BINARY(and, type, a & b) BINARY(or, type, a | b) BINARY(xor, type, a ^ b)
#define INTEGERS(type, bits)                                                              \
    NUMBERS(type) BITS(type) UNARY(abs, type, a < 0 ? SUB(type, 0, a) : a)                \
    BINARY(shift_left, type, (wrapping_##type)b < bits ? (wrapping_##type)a << b : 0)     \
    BINARY(shift_right, type, a >> ((wrapping_##type)b < bits ? b : bits - 1))
#define LIBM(name) UNARY(name, float64, name(a))
#define BOTH_WAYS(narrow, wide) CAST(narrow, wide, a) CAST(wide, narrow, a)
#define FLOAT_AND_INTEGER(real, whole) CAST(whole, real, a) CAST(real, whole, TRUNCATED(real, whole))
#define PLAIN_MAPS                                                                                      \
    COMPARISONS(float32) RING(float32) COMPARISONS(uint8) EXTREMES(uint8) BITS(uint8)                   \
    INTEGERS(int32, 32) INTEGERS(int64, 64) NUMBERS(float64)                                            \
    BINARY(div, float64, a / b) BINARY(fmod, float64, fmod(a, b)) BINARY(pow, float64, pow(a, b))       \
    UNARY(abs, float64, fabs(a)) UNARY(round, float64, rint(a)) UNARY(exp, float64, exp_series(a, 13))  \
    LIBM(sqrt) LIBM(floor) LIBM(ceil) LIBM(log) LIBM(tanh) LIBM(erf) LIBM(sin) LIBM(cos)                \
    BINARY(and, boolean, (a != 0) & (b != 0)) BINARY(or, boolean, (a | b) != 0)                         \
    BINARY(xor, boolean, (a != 0) ^ (b != 0))                                                           \
    CAST(boolean, int32, a != 0) CAST(boolean, float32, a != 0)                                         \
    CAST(uint8, float32, a) CAST(float32, uint8, TRUNCATED(float32, int32))                             \
    BOTH_WAYS(uint8, int32) BOTH_WAYS(int8, int32) BOTH_WAYS(uint16, int32) BOTH_WAYS(int16, int32)     \
    BOTH_WAYS(int32, int64) BOTH_WAYS(uint32, int64) BOTH_WAYS(float32, float64)                        \
    FLOAT_AND_INTEGER(float32, int32) FLOAT_AND_INTEGER(float32, int64)                                 \
    FLOAT_AND_INTEGER(float64, int32) FLOAT_AND_INTEGER(float64, int64)

#define UNARY(name, type, result) PLAIN(name##_##type, 1, type, type, result)
#define BINARY(name, type, result) PLAIN(name##_##type, 2, type, type, result)
#define TEST(name, type, result) PLAIN(name##_##type, 2, type, boolean, result)
#define CAST(in, out, result) PLAIN(in##_to_##out, 1, in, out, result)
PLAIN_MAPS
#undef UNARY
#undef BINARY
#undef TEST
#undef CAST

#define UNARY(name, type, ...) {#name " " #type, 1, sizeof(type), name##_##type},
#define BINARY(name, type, ...) {#name " " #type, 2, sizeof(type), name##_##type},
#define TEST(name, type, ...) {#name " " #type, 2, sizeof(boolean), name##_##type},
#define CAST(in, out, ...) {"cast " #in " " #out, 1, sizeof(out), in##_to_##out},
static const struct map_entry maps[] = {
    {"select uint8", 3, 1, select_uint8},
    {"select uint16", 3, 2, select_uint16},
    {"select uint32", 3, 4, select_uint32},
    {"select uint64", 3, 8, select_uint64},
    {"cast float32 float16", 1, 2, narrow_half},
    {"cast float16 float32", 1, 4, widen_half},
    BINARY(div, int32, ) BINARY(fmod, int32, ) BINARY(mod, int32, )
    BINARY(div, int64, ) BINARY(fmod, int64, ) BINARY(mod, int64, )
    BINARY(fmod, float32, ) BINARY(pow, float32, )
    PLAIN_MAPS
    {""},
};
