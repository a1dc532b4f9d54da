#include "bytes.h"

#include "convert.h"

enum { ABREAST = 4 };

static void narrow(void *to, const void *from, ptrdiff_t count) {
    uint16_t *y = to;
    const float *x = from;
    for (; count >= ABREAST * VL; count -= ABREAST * VL)
        UNROLL for (int i = 0; i < ABREAST; i++, x += VL, y += VL) v_store_halves(y, v_load(x));
    ROLLED for (; count >= VL; count -= VL, x += VL, y += VL) v_store_halves(y, v_load(x));
    ROLLED for (; count; count--) *y++ = wb_to_half(*x++);
}

static void widen(void *to, const void *from, ptrdiff_t count) {
    float *y = to;
    const uint16_t *x = from;
    for (; count >= ABREAST * VL; count -= ABREAST * VL)
        UNROLL for (int i = 0; i < ABREAST; i++, x += VL, y += VL) v_store(y, v_load_halves(x));
    ROLLED for (; count >= VL; count -= VL, x += VL, y += VL) v_store(y, v_load_halves(x));
    ROLLED for (; count; count--) *y++ = wb_from_half(*x++);
}

MICROKERNELS(convert) = {narrow, widen};
