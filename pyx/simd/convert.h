/* Between float32 and float16. Narrowing rounds to nearest, and can overflow. */
#ifndef WB_CONVERT_H
#define WB_CONVERT_H

#include <stddef.h>

typedef void (*conversion)(void *y, const void *x, ptrdiff_t count);

struct convert_microkernels {
    conversion narrow, widen;
};

#endif
