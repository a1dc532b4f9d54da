/* dot.h for NEON without dot products.
 *
 * It multiplies bytes to 16 bits, and adds neighbouring products into 32. So a vector of weights holds the first two rows
 * of each column and then the other two, and each half of a word of activations is repeated across a register.
 */
typedef int8_t packed_value;
typedef int8x8x2_t weights, activations;
enum { PACKED_OFFSET = 128, RUN = 1 };
INLINE weights w_load(const int8_t *p) { return (weights){{vld1_s8(p), vld1_s8(p + 8)}}; }
INLINE activations a_one(const packed_value *p) {
    const int16x4_t word = vreinterpret_s16_s32(vdup_n_s32(word_at(p)));
    return (activations){{vreinterpret_s8_s16(vdup_lane_s16(word, 0)), vreinterpret_s8_s16(vdup_lane_s16(word, 1))}};
}
