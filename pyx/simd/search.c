#include "vec.h"

#include "search.h"

INLINE vec reached(const float *x, vec sign, vec limit, vec found) {
    UNROLL for (int i = 0; i < SEARCH_GROUP; i += VL)
        found = v_if_less(v_mul(v_load(x + i), sign), limit, found, v_splat(1));
    return found;
}

static ptrdiff_t reaching(const float *x, ptrdiff_t group, ptrdiff_t groups, float sign, float limit) {
    for (; group < groups; group++)
        if (v_largest(reached(x + group * SEARCH_GROUP, v_splat(sign), v_splat(limit), v_zero())) > 0) break;
    return group;
}

INLINE vec excess(const float *boxes, const vec box[4]) {
    vec sides[2];
    UNROLL for (int axis = 0; axis < 2; axis++) {
        const float *low = boxes + axis * SEARCH_GROUP, *high = low + 2 * SEARCH_GROUP;
        sides[axis] = v_sub(v_min(v_load(high), box[2 + axis]), v_max(v_load(low), box[axis]));
    }
    return v_sub(v_mul(v_max(sides[0], v_zero()), sides[1]), v_load(boxes + 4 * SEARCH_GROUP));
}

static ptrdiff_t overlapping(const float *boxes, ptrdiff_t at, ptrdiff_t count, const float *box) {
    static const float ranks[SEARCH_GROUP] = {16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1};
    const vec sides[4] = {v_splat(box[0]), v_splat(box[1]), v_splat(box[2]), v_splat(box[3])}, bar = v_splat(box[4]);
    /* Looking across a vector costs as much as a group does, so four groups are passed over together. */
    for (ptrdiff_t start = at - at % SEARCH_GROUP; start + 4 * SEARCH_GROUP <= count; at = start += 4 * SEARCH_GROUP) {
        vec most = v_zero();
        UNROLL for (int i = 0; i < 4 * SEARCH_GROUP; i += VL)
            most = v_max(most, excess(boxes + 5 * (start + i - i % SEARCH_GROUP) + i % SEARCH_GROUP, sides));
        if (v_largest(most) > box[4]) break;
    }
    /* Of the boxes that overlap, the first has the largest rank. */
    for (ptrdiff_t start = at - at % SEARCH_GROUP; start < count; start += SEARCH_GROUP) {
        vec first = v_zero(), passed = v_splat(SEARCH_GROUP + 1 + start - at);
        UNROLL for (int i = 0; i < SEARCH_GROUP; i += VL) {
            vec rank = v_if_less(v_load(ranks + i), passed, v_load(ranks + i), v_zero());
            first = v_max(first, v_if_less(bar, excess(boxes + 5 * start + i, sides), rank, v_zero()));
        }
        float rank = v_largest(first);
        if (rank > 0) return start + SEARCH_GROUP - (ptrdiff_t)rank;
    }
    return count;
}

MICROKERNELS(search) = {reaching, overlapping};
