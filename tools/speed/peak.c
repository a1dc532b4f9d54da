/* The FMA peak of one core: independent chains of multiply-adds that stay in registers. */

typedef float vec __attribute__((vector_size(BYTES)));

/* Returns the floating-point operations done. The caller's `values` keep the compiler from folding the loop away. */
double spin(long rounds, float *values) {
    vec zero = {0}, a = zero + values[0], b = zero + values[1], sums[CHAINS];
    for (int i = 0; i < CHAINS; i++) sums[i] = zero + (float)i;
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 32
        for (int i = 0; i < CHAINS; i++) sums[i] += sums[i] * a;
    }
    for (int i = 0; i < CHAINS; i++) b += sums[i];
    for (int i = 0; i < BYTES / 4; i++) values[1] += b[i];
    return 2.0 * rounds * CHAINS * (BYTES / 4);
}
