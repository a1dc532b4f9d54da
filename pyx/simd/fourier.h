/* The fast Fourier transform of several signals at once, in float64. A vector holds one sample of each signal.
 *
 * A point is `lanes` real parts and then `lanes` imaginary ones, and lies on a multiple of its size.
 */
#ifndef WB_FOURIER_H
#define WB_FOURIER_H

#include <stddef.h>

enum { LARGEST_RADIX = 61 };

struct root {
    double real, imaginary;
};

struct fourier_microkernels {
    int lanes;
    /* One pass of Cooley and Tukey's decimation in frequency, in place. It splits each transform of `span` points into
     * `radix` shorter ones. The radix is 2, 4 or odd, and roots[k * root_step] is exp(-2 pi i k / span). */
    void (*split)(double *points, ptrdiff_t count, ptrdiff_t span, int radix, const struct root *roots,
                  ptrdiff_t root_step);
    /* Turns the transform of `count` pairs of real samples into bins 0 to `count` of the transform of the samples.
     * Bin k lies at points[places[k]], before and after, and roots[k] is exp(-pi i k / count). */
    void (*unpair)(double *points, ptrdiff_t count, const ptrdiff_t *places, const struct root *roots);
};

#endif
