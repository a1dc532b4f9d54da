/* IEEE half precision, one number at a time. */
#ifndef WB_HALF_H
#define WB_HALF_H

#include <stdint.h>
#include <string.h>
#if defined(__F16C__)
#include <immintrin.h>
#endif

static inline uint32_t wb_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, 4);
    return bits;
}

static inline float wb_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, 4);
    return x;
}

static inline float wb_from_half(uint16_t half) {
#if defined(__F16C__)
    return _cvtsh_ss(half);
#elif defined(__aarch64__)
    __fp16 x;
    memcpy(&x, &half, 2);
    return x;
#else
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, size = half & 0x7fff;
    if (size < 0x400) return wb_float(sign | wb_bits((int32_t)size * 0x1p-24f));
    return wb_float(sign | ((size << 13) + ((size < 0x7c00 ? 127 - 15 : 255 - 31) << 23)));
#endif
}

/* Rounds to nearest, ties to even. */
static inline uint16_t wb_to_half(float x) {
    uint32_t sign = wb_bits(x) >> 16 & 0x8000, size = wb_bits(x) & INT32_MAX;
    if (size >= wb_bits(65520.0f)) return sign | (size > 0x7f800000 ? 0x7e00 : 0x7c00);
    /* Floats next to 0.5 are 2^-24 apart, as subnormal halves are. */
    if (size < wb_bits(0x1p-14f)) return sign | (wb_bits(wb_float(size) + 0.5f) - wb_bits(0.5f));
    return sign | (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}

#endif
