/* For AVX2 only: the integer microkernels once more, on activations of one byte.
 *
 * They add each two neighbouring products in 16 bits, which takes a third fewer instructions. That is exact only for
 * weights of which no such pair sums to more than 128 either way, so the caller must have checked them.
 */
#define WB_PAIRED
#include "dot.h"

#undef MICROKERNELS
#define MICROKERNELS(family) __attribute__((unused)) static const struct family##_microkernels whole_##family##_table
#include "linear.c"
#include "integer.c"

const struct linear_microkernels wb_linear_paired = {.pack = pack};
const struct integer_microkernels wb_integer_paired = {VL, GROUP, ROWS, VECTORS, .panel = panel,
                                                .row = row_product};
