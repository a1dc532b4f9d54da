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

INLINE vec excess(const float *group, const vec box[4], vec most) {
    UNROLL for (int i = 0; i < SEARCH_GROUP; i += VL) {
        vec sides[2];
        UNROLL for (int axis = 0; axis < 2; axis++) {
            const float *low = group + axis * SEARCH_GROUP + i, *high = low + 2 * SEARCH_GROUP;
            sides[axis] = v_sub(v_min(v_load(high), box[2 + axis]), v_max(v_load(low), box[axis]));
        }
        most = v_max(most, v_sub(v_mul(v_max(sides[0], v_zero()), sides[1]), v_load(group + 4 * SEARCH_GROUP + i)));
    }
    return most;
}

static ptrdiff_t overlapping(const float *boxes, ptrdiff_t group, ptrdiff_t groups, const float *box) {
    const ptrdiff_t size = 5 * SEARCH_GROUP;
    const vec sides[4] = {v_splat(box[0]), v_splat(box[1]), v_splat(box[2]), v_splat(box[3])};
    /* Looking across a vector costs as much as a group does, so four groups are passed over together. */
    for (; group + 4 <= groups; group += 4) {
        vec most = v_zero();
        UNROLL for (int i = 0; i < 4; i++) most = excess(boxes + (group + i) * size, sides, most);
        if (v_largest(most) > box[4]) break;
    }
    for (; group < groups; group++)
        if (v_largest(excess(boxes + group * size, sides, v_zero())) > box[4]) break;
    return group;
}

TILES(search) = {reaching, overlapping};
