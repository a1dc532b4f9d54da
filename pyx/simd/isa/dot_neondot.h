/* dot.h for NEON with the dot product extension. */
typedef int8_t packed_code;
typedef int8x16_t weights, activations;
enum { PACKED_OFFSET = 128, RUN = 4 };
#define SPEED 4
INLINE weights w_load(const int8_t *p) { return vld1q_s8(p); }
INLINE activations a_run(const packed_code *p) { return vld1q_s8(p); }
INLINE activations a_one(const packed_code *p) { return vreinterpretq_s8_s32(i_splat(word_at(p))); }
INLINE ivec i_dot(ivec sum, activations a, int word, weights w) {
    return word == 0   ? vdotq_laneq_s32(sum, w, a, 0)
           : word == 1 ? vdotq_laneq_s32(sum, w, a, 1)
           : word == 2 ? vdotq_laneq_s32(sum, w, a, 2)
                       : vdotq_laneq_s32(sum, w, a, 3);
}
