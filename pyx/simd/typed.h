/* Operations on rows of any element type. Each has a name, such as "add int64" or "cast uint8 float32".
 *
 * Only the types that are worth their code have arithmetic: lowering/typed.py widens the others. Integers wrap around.
 * A bool is one byte.
 */
#ifndef WB_TYPED_H
#define WB_TYPED_H

#include <stddef.h>
#include <stdint.h>

enum { NAME_BYTES = 24 };

/* y[i] = f(a[i], b[i], c[i]). y may be an input of its own size. It returns 1 if an integer is divided by zero. */
typedef int (*map_function)(void *y, const void *a, const void *b, const void *c, ptrdiff_t count);

struct map_entry {
    char name[NAME_BYTES];
    int arity, itemsize; /* the size is the result's */
    map_function map;
};

/* `lines` lines of `count` elements. A step leads along a line, and a stride to the next. Both count elements. */
struct lines {
    ptrdiff_t lines, count, y_stride, y_step, x_stride, x_step;
};

struct scan_entry {
    char name[NAME_BYTES];
    /* y[i + 1] = f(y[i], x[i]) along each line. With a y_step of 0, that is a reduction. */
    void (*scan)(void *y, const void *x, const struct lines *lines);
};

struct arg_entry {
    char name[NAME_BYTES];
    /* The position of the first extreme or NaN in each line. y_step is not used. */
    void (*find)(int64_t *y, const void *x, const struct lines *lines);
};

struct product_entry {
    char name[NAME_BYTES];
    /* y = a b, where a is dense, and the rows of y and of b are `stride` apart. */
    void (*multiply)(void *y, const void *a, const void *b, ptrdiff_t rows, ptrdiff_t depth, ptrdiff_t columns,
                     ptrdiff_t stride);
};

struct typed_microkernels {
    /* Each list ends with an empty name. */
    const struct map_entry *maps;
    const struct scan_entry *scans;
    const struct arg_entry *args;
    const struct product_entry *products;
    /* y[i * y_step] = x[i * x_step], for elements of 1, 2, 4 or 8 bytes. */
    void (*move)(void *y, ptrdiff_t y_step, const void *x, ptrdiff_t x_step, ptrdiff_t count, int itemsize);
};

#endif
