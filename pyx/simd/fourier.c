/* vec.h has only floats, so these microkernels use the compiler's own vectors of the same width. */
#include "vec.h"

#include "fourier.h"

typedef double doubles __attribute__((vector_size(VL * sizeof(float))));
typedef struct {
    doubles re, im;
} point;

INLINE point plus(point a, point b) { return (point){a.re + b.re, a.im + b.im}; }
INLINE point minus(point a, point b) { return (point){a.re - b.re, a.im - b.im}; }
INLINE point scaled(point a, double factor) { return (point){a.re * factor, a.im * factor}; }
INLINE point times_minus_i(point a) { return (point){a.im, -a.re}; }
INLINE point conjugate(point a) { return (point){a.re, -a.im}; }
INLINE point turned(point a, struct root w) {
    return (point){a.re * w.real - a.im * w.imaginary, a.re * w.imaginary + a.im * w.real};
}

/* A butterfly transforms points that lie `gap` apart, and turns its result k by roots[k * twiddle]. */
INLINE void butterfly_2(point *z, ptrdiff_t gap, const struct root *roots, ptrdiff_t twiddle) {
    const point a = z[0], b = z[gap];
    z[0] = plus(a, b);
    z[gap] = turned(minus(a, b), roots[twiddle]);
}

INLINE void butterfly_4(point *z, ptrdiff_t gap, const struct root *roots, ptrdiff_t twiddle) {
    const point even_sum = plus(z[0], z[2 * gap]), even_difference = minus(z[0], z[2 * gap]);
    const point odd_sum = plus(z[gap], z[3 * gap]), odd_difference = times_minus_i(minus(z[gap], z[3 * gap]));
    z[0] = plus(even_sum, odd_sum);
    z[gap] = turned(plus(even_difference, odd_difference), roots[twiddle]);
    z[2 * gap] = turned(minus(even_sum, odd_sum), roots[2 * twiddle]);
    z[3 * gap] = turned(minus(even_difference, odd_difference), roots[3 * twiddle]);
}

/* Points j and radix - j meet conjugate roots, so their sum takes the cosine and their difference the sine. */
INLINE void butterfly_odd(point *z, ptrdiff_t gap, const struct root *roots, ptrdiff_t twiddle, int radix,
                          ptrdiff_t root_step) {
    point sums[LARGEST_RADIX / 2 + 1], differences[LARGEST_RADIX / 2 + 1];
    const point first = z[0];
    ROLLED for (int j = 1; 2 * j < radix; j++) {
        sums[j] = plus(z[j * gap], z[(radix - j) * gap]);
        differences[j] = times_minus_i(minus(z[j * gap], z[(radix - j) * gap]));
        z[0] = plus(z[0], sums[j]);
    }
    ROLLED for (int k = 1; 2 * k < radix; k++) {
        point cosines = first, sines = {{0}, {0}};
        ROLLED for (int j = 1, power = k; 2 * j < radix; j++, power += power + k < radix ? k : k - radix) {
            const struct root w = roots[power * gap * root_step];
            cosines = plus(cosines, scaled(sums[j], w.real));
            sines = minus(sines, scaled(differences[j], w.imaginary));
        }
        z[k * gap] = turned(plus(cosines, sines), roots[k * twiddle]);
        z[(radix - k) * gap] = turned(minus(cosines, sines), roots[(radix - k) * twiddle]);
    }
}

static void split(double *points, ptrdiff_t count, ptrdiff_t span, int radix, const struct root *roots,
                  ptrdiff_t root_step) {
    const ptrdiff_t gap = span / radix;
    ROLLED for (point *z = (point *)points; z < (point *)points + count; z += span)
        ROLLED for (ptrdiff_t i = 0; i < gap; i++) {
            if (radix == 4) butterfly_4(z + i, gap, roots, i * root_step);
            else if (radix == 2) butterfly_2(z + i, gap, roots, i * root_step);
            else butterfly_odd(z + i, gap, roots, i * root_step, radix, root_step);
        }
}

static void unpair(double *points, ptrdiff_t count, const ptrdiff_t *places, const struct root *roots) {
    point *z = (point *)points;
    z[places[count]] = (point){z[0].re - z[0].im, {0}};
    z[0] = (point){z[0].re + z[0].im, {0}};
    ROLLED for (ptrdiff_t k = 1; 2 * k <= count; k++) {
        const point a = z[places[k]], b = conjugate(z[places[count - k]]);
        const point of_even = scaled(plus(a, b), 0.5), of_odd = turned(times_minus_i(scaled(minus(a, b), 0.5)), roots[k]);
        z[places[count - k]] = conjugate(minus(of_even, of_odd));
        z[places[k]] = plus(of_even, of_odd);
    }
}

MICROKERNELS(fourier) = {VL / 2, split, unpair};
