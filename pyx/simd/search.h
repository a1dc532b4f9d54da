#ifndef WB_SEARCH_H
#define WB_SEARCH_H

#include <stddef.h>

enum { SEARCH_GROUP = 16 };

struct search_tiles {
    /* The first group of x, from `group` on, in which sign * x is not everywhere below `limit`; or else `groups`. */
    ptrdiff_t (*reaching)(const float *x, ptrdiff_t group, ptrdiff_t groups, float sign, float limit);
    /* Likewise, the first group with a box whose intersection with `box` exceeds the sum of their allowances.
     * A box is its two low sides, its two high sides, and its allowance. A group holds each of the five in a row. */
    ptrdiff_t (*overlapping)(const float *boxes, ptrdiff_t group, ptrdiff_t groups, const float *box);
};

#endif
