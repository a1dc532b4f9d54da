# Ensembles of decision trees, as a table of 32-bit words that lowering/forest.py makes.
#
# A node starts with the place of its value in a row, and then the nodes that follow if `value <= bound` fails and if it
# holds. A branch lies at an even word, and its bound comes next. A leaf lies at an odd word and follows itself; next
# come the number of its votes, and a target and a weight for each. A row has each feature and then its negative.

ctypedef fused real:
    float
    double

cpdef enum:
    FOREST_LANES = 8  # trees that are walked in step, without a branch, so that their loads overlap

cdef enum:
    AVERAGE, SUM, LEAST, GREATEST

cdef enum:
    FOREST_SCORES, FOREST_LABELS, FEATURES, WORDS, ROOTS, BASE_VALUES, CLASSES  # the operands

cdef enum:
    BLOCK_BYTES = 1 << 17
    MOST_BLOCK_STEPS = 10_000_000
    LIKELY_DEPTH = 16


@cython.final
cdef class Forest(Kernel):
    """Operands, all dense: scores, labels or None, x, the words, the roots, the base values, the classes or None.

    Each row's votes are added up in the order of the trees, as ONNX Runtime does: a tie then falls the same way.
    """

    cdef Py_ssize_t rows, columns, trees, features, targets, block
    cdef int aggregate
    cdef bint wide, binary
    cdef double total, cut, group_cost

    def __init__(
        self, Isa isa, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t itemsize, Py_ssize_t trees, double steps,
        Py_ssize_t features, Py_ssize_t targets, int aggregate, binary,
    ):
        cdef Py_ssize_t row_bytes = (2 * <object>features + targets) * itemsize
        self.rows, self.columns, self.trees, self.features, self.targets = rows, columns, trees, features, targets
        self.aggregate, self.wide, self.binary = aggregate, itemsize == 8, binary is not None
        self.total, self.cut = binary or (0, 0)
        self.block = min(rows, ceil_div(BLOCK_BYTES, row_bytes), max(16, ceil_div(rows, 8)))
        self.block = min(self.block, 1 + <Py_ssize_t>(MOST_BLOCK_STEPS / (1 + steps)))
        self.name = "forest"
        self.tasks = ceil_div(rows, self.block)
        self.scratch_bytes = self.block * row_bytes
        self.group_cost = TREE_NODE_COST * steps * FOREST_LANES / max(trees, 1)
        # No row need take the longest way through a deep tree, and a run is refused only for work that is certain.
        steps = min(steps, <double>LIKELY_DEPTH * trees)
        self.cost = rows * (costs.TREE_NODE * steps + 2 * costs.SCALAR * (features + targets))

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t first = index * self.block, count = min(self.block, self.rows - first)
        if self.wide:
            predict(self, call, <double*>call.scratch.data, first, count)
        else:
            predict(self, call, <float*>call.scratch.data, first, count)
        return 0


cdef void predict(Forest self, const Call* call, real* values, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef const real* x = <const real*>call.operands[FEATURES].data + first * self.columns
    cdef int32_t[::1] words = ints(call.operands[WORDS]), roots = ints(call.operands[ROOTS])
    cdef Py_ssize_t row, at, group, features = self.features, targets = self.targets
    cdef real* totals = values + 2 * features * count
    for row in range(count):
        for at in range(features):
            values[2 * (row * features + at)] = x[row * self.columns + at]
            values[2 * (row * features + at) + 1] = -x[row * self.columns + at]
    for at in range(count * targets):
        totals[at] = 0 if self.aggregate <= SUM else NAN
    for group in range(ceil_div(self.trees, FOREST_LANES)):
        if interrupted(call, self.group_cost * count):
            return
        for row in range(count):
            walk(&words[0], &roots[group * FOREST_LANES], values + 2 * features * row, totals + targets * row,
                 self.aggregate)
    for row in range(count):
        conclude(self, call, totals + targets * row, first + row)


cdef inline size_t follow(const int32_t* words, size_t node, const real* values) noexcept nogil:
    cdef real bound
    memcpy(&bound, words + node + 3, sizeof(real))
    return <uint32_t>words[node + 1 + <size_t>(values[<uint32_t>words[node]] <= bound)]


cdef inline void walk(
    const int32_t* words, const int32_t* roots, const real* values, real* totals, int aggregate
) noexcept nogil:
    cdef size_t a = roots[0], b = roots[1], c = roots[2], d = roots[3]
    cdef size_t e = roots[4], f = roots[5], g = roots[6], h = roots[7]
    cdef size_t[FOREST_LANES] leaves
    cdef const int32_t* vote
    cdef Py_ssize_t lane, _
    cdef real weight
    while not a & b & c & d & e & f & g & h & 1:
        a, b = follow(words, a, values), follow(words, b, values)
        c, d = follow(words, c, values), follow(words, d, values)
        e, f = follow(words, e, values), follow(words, f, values)
        g, h = follow(words, g, values), follow(words, h, values)
    leaves[0], leaves[1], leaves[2], leaves[3], leaves[4], leaves[5], leaves[6], leaves[7] = a, b, c, d, e, f, g, h
    for lane in range(FOREST_LANES):
        vote = words + leaves[lane] + 4
        for _ in range(words[leaves[lane] + 3]):
            memcpy(&weight, vote + 1, sizeof(real))
            if aggregate <= SUM:
                totals[vote[0]] += weight
            elif not (totals[vote[0]] <= weight if aggregate == LEAST else totals[vote[0]] >= weight):
                totals[vote[0]] = weight
            vote += 1 + sizeof(real) // 4


cdef inline void conclude(Forest self, const Call* call, real* totals, Py_ssize_t row) noexcept nogil:
    cdef real* scores = <real*>call.operands[FOREST_SCORES].data + row * (self.targets + self.binary)
    cdef const real* base = <const real*>call.operands[BASE_VALUES].data
    cdef Py_ssize_t target, best = 0
    for target in range(self.targets):
        if self.aggregate == AVERAGE and self.trees:
            totals[target] /= self.trees
        elif self.aggregate > SUM and totals[target] != totals[target]:
            totals[target] = 0
        scores[target] = totals[target] + base[target]
        if scores[target] > scores[best]:
            best = target
    if self.binary:
        scores[0], scores[1], best = <real>self.total - scores[0], scores[0], scores[0] > self.cut
    if call.operands[FOREST_LABELS].data:
        longs(call.operands[FOREST_LABELS])[row] = longs(call.operands[CLASSES])[best]


def tree_heights(const int64_t[::1] children, int64_t[::1] heights):
    """Find the longest way from each branch to a leaf, and return False if one never ends.

    A branch has two `children`, of which negative ones are leaves. `heights` starts as zeros.
    """
    cdef int64_t[::1] path = empty(heights.shape[0], INT64)
    cdef int64_t start, node, child, height, depth, side
    for start in range(heights.shape[0]):
        path[0], depth = start, heights[start] == 0
        while depth:
            node, height = path[depth - 1], 0
            heights[node] = -1  # on the path
            for side in range(2):
                child = children[2 * node + side]
                if child >= 0 and heights[child] < 0:
                    return False
                if child >= 0 and heights[child] == 0:
                    path[depth] = child
                    depth += 1
                    break
                height = max(height, heights[child] if child >= 0 else 0)
            else:
                heights[node] = height + 1
                depth -= 1
    return True
