# Non-maximum suppression. The size of its result depends on the data, so it runs between segments, not as a step.

cdef enum:
    PAIRS_BETWEEN_CHECKS = 100000000  # about 10 ms
    GROUP_FLOATS = 5 * GROUP

cdef struct Winners:
    const SearchTiles* tiles
    float* groups  # as the tile reads them
    Py_ssize_t count
    float overlap


cdef bint admit(Winners* winners, const float* given, bint centred) noexcept nogil:
    """Return whether no winner covers a box, which then is one. A box without a finite area covers nothing."""
    cdef float[5] box
    cdef float one, other, area
    cdef Py_ssize_t axis, lane, group = 0, groups = ceil_div(winners.count, GROUP)
    cdef float* sides
    for axis in range(2):
        one, other = given[axis], given[2 + axis]
        if centred:
            one, other = one - other / 2, one + other / 2
        box[axis], box[2 + axis] = (one, other) if one < other else (other, one)
    area = (box[2] - box[0]) * (box[3] - box[1])
    if not 0 < area < INFINITY:
        return True
    # The tile needs no division, and errs towards an overlap. The quotient decides.
    box[4] = area * (<float>0.999 * winners.overlap / (1 + winners.overlap))
    while True:
        group = winners.tiles.overlapping(winners.groups, group, groups, box)
        if group == groups:
            break
        for lane in range(min(<Py_ssize_t>GROUP, winners.count - group * GROUP)):
            if covers(winners.groups + group * GROUP_FLOATS + lane, box, area, winners.overlap):
                return False
        group += 1
    sides = winners.groups + winners.count // GROUP * GROUP_FLOATS + winners.count % GROUP
    if winners.count % GROUP == 0:
        memset(sides, 0, 4 * GROUP_FLOATS)
    for axis in range(5):
        sides[axis * GROUP] = box[axis]
    winners.count += 1
    return True


cdef inline bint covers(const float* winner, const float* box, float area, float overlap) noexcept nogil:
    cdef float a = winner[0], b = winner[GROUP], c = winner[2 * GROUP], d = winner[3 * GROUP], zero = 0
    cdef float shared = max(min(c, box[2]) - max(a, box[0]), zero) * (min(d, box[3]) - max(b, box[1]))
    return shared / (area + (c - a) * (d - b) - shared) > overlap


def suppress(
    Isa isa, const float[:, :, ::1] boxes, const float[:, :, ::1] scores, Py_ssize_t most, float overlap, least,
    bint centred,
):
    """Return the image, the class and the position of each box that is kept. `least` is a score, or None.

    `boxes` is [image, box, 4], and `scores` [image, class, box]. Neither is empty, and `most` is from 1 to the boxes.
    """
    cdef Py_ssize_t size = scores.shape[2], image, label, at, kept, wanted, found, count = 0
    cdef Py_ssize_t results = scores.shape[0] * scores.shape[1] * most
    # One array holds the results, the entries and the winners. Pages that are not reached cost nothing.
    memory = empty((results + ceil_div(2 * size + ceil_div(most, GROUP) * GROUP_FLOATS // 2, 3), 3), int64)
    cdef int64_t[:, ::1] selected = memory
    cdef uint64_t* entries = <uint64_t*>&selected[results, 0]
    cdef Winners winners = Winners(<const SearchTiles*>isa.tiles("search"), <float*>(entries + 2 * size), 0, overlap)
    cdef float bar = 0 if least is None else least
    cdef const float* barred = NULL if least is None else &bar
    cdef double pairs = 0, checked = 0
    with nogil:
        for image in range(scores.shape[0]):
            for label in range(scores.shape[1]):
                at = kept = winners.count = found = wanted = 0
                while kept < most:
                    if at == found:
                        if found < wanted or wanted == size:
                            break
                        # Mostly a few times `most` candidates will do, and the rest need no sorting.
                        wanted = min(size, 8 * wanted if wanted else 4 * most + 64)
                        found = select(winners.tiles, &scores[image, label, 0], size, wanted, 1, barred, entries)
                        continue
                    # NaN has rank 0, and is never kept.
                    if entries[at] >> 32 and admit(&winners, &boxes[image, <uint32_t>entries[at], 0], centred):
                        selected[count, 0], selected[count, 1], selected[count, 2] = image, label, <uint32_t>entries[at]
                        count, kept = count + 1, kept + 1
                    at, pairs = at + 1, pairs + winners.count
                    if pairs > checked + PAIRS_BETWEEN_CHECKS:
                        checked = pairs
                        with gil:
                            PyErr_CheckSignals()
                            if pairs > 1e10 * limits.RUN_SECONDS:
                                raise InputError(f"it has not ended after {limits.RUN_SECONDS:,} s, the limit")
    return memory[:count].copy()
