# Greedy non-maximum suppression.

cdef enum:
    KEPT, BOXES, SCORES, IOU_THRESHOLD, SCORE_THRESHOLD  # the operands

cdef enum:
    GROUP_FLOATS = 5 * GROUP

cdef struct KeptBoxes:
    const SearchMicrokernels* microkernels
    float* groups  # as the microkernel reads them
    Py_ssize_t count
    float overlap


cdef bint admit(KeptBoxes* kept_boxes, const float* corners, bint centred) noexcept nogil:
    """Return whether no kept box overlaps this one too much, and if so keep it. One without a finite area is kept."""
    cdef float[5] box
    cdef float one, other, area
    cdef Py_ssize_t axis, at = 0
    cdef float* sides
    for axis in range(2):
        one, other = corners[axis], corners[2 + axis]
        if centred:
            one, other = one - other / 2, one + other / 2
        box[axis], box[2 + axis] = (one, other) if one < other else (other, one)
    area = (box[2] - box[0]) * (box[3] - box[1])
    if not 0 < area < INFINITY:
        return True
    # The microkernel needs no division, and errs towards an overlap. The quotient decides.
    box[4] = area * (<float>0.999 * kept_boxes.overlap / (1 + kept_boxes.overlap))
    while True:
        at = kept_boxes.microkernels.overlapping(kept_boxes.groups, at, kept_boxes.count, box)
        if at >= kept_boxes.count:
            break
        if covers(kept_boxes.groups + at // GROUP * GROUP_FLOATS + at % GROUP, box, area, kept_boxes.overlap):
            return False
        at += 1
    sides = kept_boxes.groups + kept_boxes.count // GROUP * GROUP_FLOATS + kept_boxes.count % GROUP
    if kept_boxes.count % GROUP == 0:
        memset(sides, 0, 4 * GROUP_FLOATS)
    for axis in range(5):
        sides[axis * GROUP] = box[axis]
    kept_boxes.count += 1
    return True


cdef inline bint covers(const float* kept, const float* box, float area, float overlap) noexcept nogil:
    cdef float a = kept[0], b = kept[GROUP], c = kept[2 * GROUP], d = kept[3 * GROUP], zero = 0
    cdef float shared = max(min(c, box[2]) - max(a, box[0]), zero) * (min(d, box[3]) - max(b, box[1]))
    return shared / (area + (c - a) * (d - b) - shared) > overlap


@cython.final
cdef class Suppression(Kernel):
    """Operands, all dense: the result, boxes [image, box, 4], scores [image, class, box], and the two thresholds.

    For each class of each image, the result has how many boxes are kept, and room for `most` positions, 1 or more.
    The thresholds of the overlap and of the score may be omitted.
    """

    cdef const SearchMicrokernels* microkernels
    cdef Py_ssize_t classes, size, most
    cdef bint centred

    def __init__(self, Isa isa, tuple shape, Py_ssize_t most, bint centred):
        self.microkernels = <const SearchMicrokernels*>isa.microkernels("search")
        _, self.classes, self.size = shape
        self.most, self.centred = most, centred
        self.name = "suppression"
        self.tasks = shape[0] * shape[1]
        self.scratch_bytes = 16 * <object>self.size + 4 * GROUP_FLOATS * <object>ceil_div(most, GROUP)
        # Only the pass over the scores is certain. How many boxes are compared depends on the data.
        self.cost = 2 * costs.SCALAR * self.tasks * self.size

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef int32_t[::1] kept = ints(call.operands[KEPT])
        cdef float[::1] boxes = floats(call.operands[BOXES]), scores = floats(call.operands[SCORES])
        cdef const float* threshold = <const float*>call.operands[SCORE_THRESHOLD].data
        cdef float overlap = floats(call.operands[IOU_THRESHOLD])[0] if call.operands[IOU_THRESHOLD].data else 0
        cdef uint64_t* entries = <uint64_t*>call.scratch.data
        cdef Py_ssize_t size = self.size, first_box = index // self.classes * size, row = index * (1 + self.most)
        cdef Py_ssize_t at = 0, count = 0, wanted = 0, found = 0, box
        cdef KeptBoxes kept_boxes = KeptBoxes(self.microkernels, <float*>(entries + 2 * size), 0, overlap)
        if not 0 <= overlap <= 1:
            return 1
        while count < self.most and (at < found or found == wanted < size):
            if interrupted(call, 20 * SCALAR_COST + OVERLAP_COST * count):
                return 0
            if at == found:
                # Mostly a few times `most` candidates will do, and the rest need no sorting.
                wanted = min(size, 8 * wanted if wanted else 4 * self.most + 64)
                found = select(self.microkernels, call, &scores[index * size], size, wanted, 1, threshold)
                continue
            box = <uint32_t>entries[at]
            # NaN has rank 0, and is never kept.
            if entries[at] >> 32 and admit(&kept_boxes, &boxes[4 * (first_box + box)], self.centred):
                count += 1
                kept[row + count] = box
            at += 1
        kept[row] = count
        return 0

    def error(self, code):
        return InputError("iou_threshold must be between 0 and 1")


def list_kept(const int32_t[:, :, ::1] kept):
    """From the result of `Suppression`, return a row for each box that is kept: its image, class and position."""
    cdef Py_ssize_t image, label, at, count = 0
    for image in range(kept.shape[0]):
        for label in range(kept.shape[1]):
            count += kept[image, label, 0]
    result = empty((count, 3), INT64)
    cdef int64_t[:, ::1] rows = result
    count = 0
    for image in range(kept.shape[0]):
        for label in range(kept.shape[1]):
            for at in range(kept[image, label, 0]):
                rows[count, 0], rows[count, 1], rows[count, 2] = image, label, kept[image, label, 1 + at]
                count += 1
    return result
