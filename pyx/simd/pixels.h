/* Microkernels that treat each channel of a channels-last image by itself. Strides count elements. */
#ifndef WB_PIXELS_H
#define WB_PIXELS_H

#include <stddef.h>

#include "epilogue.h"

enum combination { COMBINE_ASSIGN, COMBINE_ADD, COMBINE_MULTIPLY, COMBINE_DIVIDE };

/* y = epilogue(x), epilogue(y + x) or epilogue(y * x) on a line of pixels. Each pixel of x serves `repeat` of y.
 * A gate, one factor a channel, makes the first two epilogue(x * gate) and epilogue(y * gate + x). */
struct combine_call {
    const real *x; /* it may be y */
    real *y;
    ptrdiff_t x_stride, y_stride, pixels, repeat, channels;
    int combination;
    struct epilogue epilogue;
    const real *gate; /* or NULL */
};

enum reduction { WINDOW_WEIGHTED, WINDOW_SUM, WINDOW_MAX };

/* Each pixel of y is epilogue(bias + a reduction of its window of x), for `lines` lines of `pixels`. */
struct window_call {
    const real *x;
    real *y;
    ptrdiff_t x_stride, y_stride, x_line_stride, y_line_stride, lines, pixels, channels;
    const ptrdiff_t *taps; /* where a window's pixels are, from its first */
    ptrdiff_t tap_count;
    const real *weights, *bias; /* weights: [tap][channels, filled up to whole vectors]; bias may be NULL */
    int reduction;
    struct epilogue epilogue;
    /* For `slide`, which leaves out rows of taps that meet only zeros: those of line n are the rows from
     * row + n * row_step on, of which 0 to `rows` hold the image. */
    ptrdiff_t row, row_step, rows;
};

struct pixels_microkernels {
    void (*combine)(const struct combine_call *call);
    void (*window)(const struct window_call *call);
    /* WINDOW_WEIGHTED for windows whose taps come in rows of `width` adjacent pixels, `step` pixels from one window to
     * the next. It reads x in whole vectors. Returns 0, with nothing done, if no microkernel has this form. */
    int (*slide)(const struct window_call *call, int width, int step);
};

#endif
