#ifndef WB_SEARCH_H
#define WB_SEARCH_H

#include <stddef.h>

enum { SEARCH_GROUP = 16 };

struct search_microkernels {
    /* The first group of x, from `group` on, in which sign * x is not everywhere below `limit`; or else `groups`. */
    ptrdiff_t (*reaching)(const float *x, ptrdiff_t group, ptrdiff_t groups, float sign, float limit);
    /* The first of `count` boxes, from `at` on, whose intersection with `box` exceeds their two allowances; or `count`.
     * A box is two low sides, two high sides and an allowance. A group holds each in a row, and is filled with zeros. */
    ptrdiff_t (*overlapping)(const float *boxes, ptrdiff_t at, ptrdiff_t count, const float *box);
};

#endif
