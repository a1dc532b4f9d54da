# Scaled dot-product attention: what its two kernels share, and the one for many queries, which runs on the GEMM.

cdef enum:
    ATTENDED, QUERIES, KEYS, VALUES, MASKS  # the operands

cdef enum:
    MOST_MASKS = MOST_OPERANDS - MASKS
    SCORE_FLOATS = 6144  # The scores of a task fit a first-level cache, unless the rows of one tile are more.
    SOFTMAX_VECTORS = 4  # A softmax sums so many at a time.

# Which rows of probabilities become zeros in place of NaN.
cpdef enum:
    CLEAR_NOTHING, CLEAR_MASKED, CLEAR_NAN

# What the operand after the masks says about each matrix of keys. The queries are at the last positions that count.
cpdef enum:
    ALL_KEYS  # There is no such operand.
    KEY_COUNTS  # It says how many keys count, as int64.
    LAST_KEYS  # It is the last key that counts, as int32. If the queries are more, they begin at 0 and end in padding.

cdef struct Mask:
    int kind
    Py_ssize_t query_stride, key_stride, row_stride  # A row of a block of scores is a query, or a head of a group.

# Some queries of one head.
cdef struct Part:
    Py_ssize_t query, queries  # the first, and how many
    Py_ssize_t position  # that of the first among the keys
    Py_ssize_t count  # the keys that the sequence has
    Py_ssize_t start, stop  # the keys that any of these queries may see


cdef class Attention(Kernel):
    """Computes softmax(masked(scale Q K)) V. A subclass gives the tasks.

    The operands are the result, Q, K, V, the masks and the lengths. Each is a stack of matrices of `shape`, and has
    `strides` along that and along its own two axes. Rows are dense, but K may have dense columns instead, and a mask
    may repeat along its rows. `kinds` are the binary functions that combine the scores with each mask, after any
    `softcap`.

    `window` is the first query's position among the keys, and how many keys to the left and to the right of its own a
    query sees, or -1 for all.

    In either kernel, a query's result is the same to the last bit whatever queries come with it. So a KV cache does not
    depend on how its text was cut into passes, even where quantized activations would magnify a difference.
    """

    cdef Microkernels microkernels
    cdef Nest heads
    cdef Py_ssize_t queries, head_size, length, value_size
    cdef Py_ssize_t y_stride, q_stride, score_stride, mask_count
    cdef Py_ssize_t position, left_window, right_window, key_alignment
    cdef Block keys, values
    cdef Mask[MOST_MASKS] masks
    cdef float scale, softcap
    cdef int clearing, lengths

    def __init__(
        self, Isa isa, tuple shape, tuple strides, tuple sizes, tuple window, float scale, float softcap, tuple kinds,
        int clearing, int lengths
    ):
        cdef Py_ssize_t index
        self.microkernels = find_microkernels(isa)
        self.heads = make_nest(self, shape, strides, ATTENDED)
        self.queries, self.head_size, self.length, self.value_size = sizes
        self.position, left, right = window
        unlimited = <object>self.length + self.queries
        self.left_window = unlimited if left < 0 else min(left, unlimited)
        self.right_window = unlimited if right < 0 else min(right, unlimited)
        self.key_alignment = SOFTMAX_VECTORS * isa.lanes
        self.scale, self.softcap = scale / softcap if softcap else scale, softcap
        self.clearing, self.lengths, self.mask_count = clearing, lengths, len(kinds)
        matrices = [operand[len(shape):] for operand in strides]
        self.y_stride, _ = matrices[ATTENDED]
        self.q_stride, _ = matrices[QUERIES]
        self.keys.stride, self.keys.step = matrices[KEYS]
        self.values.stride, _ = matrices[VALUES]
        for index in range(self.mask_count):
            query_stride, key_stride = matrices[MASKS + index]
            self.masks[index] = Mask(kinds[index], query_stride, key_stride, query_stride)
        # Rows are an odd number of cache lines apart, so that they fall in different sets. Each has a float to spare.
        self.score_stride = round_up(self.length + 1, 16) | 16
        self.flops = 2.0 * self.heads.size * self.queries * self.length * (self.head_size + self.value_size)
        self.flushes_subnormals = True
        self.name = "attention"

    def error(self, code):
        return InputError(f"the length of sequence {code - 1} is out of range for {self.length} keys")

    cdef Py_ssize_t find_keys(self, const Call* call, const Py_ssize_t* at, Part* part) noexcept nogil:
        """Work out which keys a part's queries see. Return 0, or the code of an error."""
        cdef Py_ssize_t lengths = MASKS + self.mask_count
        cdef int64_t count = self.length
        part.position = self.position
        if self.lengths == KEY_COUNTS:
            count = longs(call.operands[lengths])[at[lengths]]
        elif self.lengths == LAST_KEYS:
            count = <int64_t>ints(call.operands[lengths])[at[lengths]] + 1
        if not 0 <= count <= self.length:
            return 1 + at[lengths]
        if self.lengths:
            part.position = count - self.queries if self.lengths == KEY_COUNTS else max(0, count - self.queries)
        part.position += part.query
        part.count = count
        part.start = max(0, part.position - self.left_window)
        part.stop = min(count, part.position + part.queries + self.right_window)
        if part.start < part.stop:  # A row's softmax then rounds alike, in whichever part it falls.
            part.start -= part.start % self.key_alignment
        return 0

    cdef void apply_masks(
        self, const Call* call, const Py_ssize_t* at, const Block* scores, Py_ssize_t rows, Py_ssize_t query,
        Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        """Cap and mask a block of scores, which begins at this query and at the key `start`."""
        cdef Py_ssize_t i, count = stop - start
        cdef float[::1] operand
        cdef float* line
        cdef Block block
        cdef const Mask* mask
        for i in range(rows if self.softcap else 0):
            line = scores.data + i * scores.stride
            self.microkernels.unary.row(UNARY_TANH, line, line, count, 0, 0)
            self.microkernels.unary.row(UNARY_AFFINE, line, line, count, self.softcap, 0)
        for i in range(self.mask_count):
            operand, mask = floats(call.operands[MASKS + i]), &self.masks[i]
            line = &operand[at[MASKS + i] + query * mask.query_stride + start * mask.key_stride]
            block = Block(line, mask.row_stride, mask.key_stride)
            self.microkernels.binary.block(mask.kind, scores, scores, &block, rows, count)

    cdef void apply_window(self, const Part* part, Py_ssize_t query, float* scores) noexcept nogil:
        """Hide from one of a part's queries the keys that it does not see."""
        cdef Py_ssize_t key, own = part.position + query - part.start, count = part.stop - part.start
        for key in range(min(count, own - self.left_window)):
            scores[key] = -INFINITY
        for key in range(max(0, own + self.right_window + 1), count):
            scores[key] = -INFINITY

    cdef void softmax(self, float* scores, Py_ssize_t rows, Py_ssize_t count) noexcept nogil:
        """Turn masked scores into probabilities. The float after each row notes whether all its keys are hidden."""
        cdef Py_ssize_t i, hidden
        cdef float* line
        for i in range(rows if self.clearing else 0):
            line, hidden = scores + i * self.score_stride, 0
            while self.clearing == CLEAR_MASKED and hidden < count and line[hidden] == -INFINITY:
                hidden += 1
            line[count] = hidden == count
        self.microkernels.reduce.softmax(scores, self.score_stride, scores, self.score_stride, rows, count)
        for i in range(rows if self.clearing else 0):
            line = scores + i * self.score_stride
            if line[count] or (self.clearing == CLEAR_NAN and line[0] != line[0]):
                memset(line, 0, count * sizeof(float))


@cython.final
cdef class BlockedAttention(Attention):
    """Attention for many queries, a block of them at a time, so that the scores never leave the cache.

    The scratch holds a head's K and V in panels, for as long as a thread stays with that head, and then the scores.
    """

    cdef Py_ssize_t block_rows, blocks, key_width, value_width, values_at, scores_at

    def __init__(self, Isa isa, *geometry):
        Attention.__init__(self, isa, *geometry)
        self.values.step = 1
        self.key_width = gemm_panel_width(self.microkernels.gemm, self.length)
        self.value_width = gemm_panel_width(self.microkernels.gemm, self.value_size)
        if self.left_window < self.length:
            self.key_width = min(self.key_width, 2 * isa.lanes)
        cdef Py_ssize_t tile = self.microkernels.gemm.mr[self.value_width // isa.lanes - 1]
        tile *= 1 if tile % self.microkernels.gemm.mr[self.key_width // isa.lanes - 1] == 0 else 2
        # Keys and values that do not stay in the cache are read once a task, so their tasks are longer.
        cdef Py_ssize_t tiles = 6 if 8.0 * self.length * (self.head_size + self.value_size) > isa.l2_bytes else 2
        self.blocks = ceil_div(self.queries, max(tiles * tile, SCORE_FLOATS // self.length // tile * tile))
        self.block_rows = min(self.queries, round_up(ceil_div(self.queries, self.blocks), tile))
        self.blocks = ceil_div(self.queries, self.block_rows)
        self.tasks = self.heads.size * self.blocks
        key_columns = round_up(self.length, self.key_width) if self.blocks > 1 else self.key_width
        value_columns = round_up(self.value_size, self.value_width) if self.blocks > 1 else self.value_width
        values_at = (<object>self.head_size * key_columns + 15) // 16 * 16
        scores_at = values_at + (<object>self.length * value_columns + 15) // 16 * 16
        self.scratch_bytes = (scores_at + <object>self.block_rows * self.score_stride) * sizeof(float)
        self.values_at, self.scores_at = values_at, scores_at
        self.cost = costs.float_product(isa.target, self.queries, self.head_size + self.value_size, self.length)
        self.cost *= 2.0 * self.heads.size  # The softmax and the packing take as long as the products.

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[ATTENDED]), queries = floats(call.operands[QUERIES])
        cdef float[::1] keys = floats(call.operands[KEYS]), values = floats(call.operands[VALUES])
        cdef float[::1] scratch = floats(call.scratch)
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t i, error
        cdef Part part
        part.query = index % self.blocks * self.block_rows
        part.queries = min(self.block_rows, self.queries - part.query)
        locate(&self.heads, index // self.blocks, at)
        error = self.find_keys(call, at, &part)
        if error:
            return error

        cdef Block k = Block(&keys[at[KEYS]], self.keys.stride, self.keys.step)
        cdef Block v = Block(&values[at[VALUES]], self.values.stride, 1)
        cdef Block scores = Block(&scratch[self.scores_at], self.score_stride, 1)
        cdef float* result = &y[at[ATTENDED] + part.query * self.y_stride]
        if self.blocks > 1 and not (part.query and call.resumes):
            self.pack(k, self.head_size, part.count, self.key_width, &scratch[0])
            self.pack(v, part.count, self.value_size, self.value_width, &scratch[self.values_at])
        if part.stop <= part.start:
            for i in range(part.queries):
                memset(result + i * self.y_stride, 0, self.value_size * sizeof(float))
            return 0
        self.score(&part, &scores, &queries[at[QUERIES] + part.query * self.q_stride], k, &scratch[0])
        if interrupted(call, self.cost / self.tasks):
            return 0
        self.apply_masks(call, at, &scores, part.queries, part.query, part.start, part.stop)
        for i in range(part.queries):
            self.apply_window(&part, i, scores.data + i * scores.stride)
        self.softmax(scores.data, part.queries, part.stop - part.start)
        self.mix(&part, result, &scores, v, &scratch[self.values_at])
        return 0

    cdef void pack(self, Block b, Py_ssize_t depth, Py_ssize_t columns, Py_ssize_t width, float* room) noexcept nogil:
        cdef GemmCall g
        cdef Py_ssize_t panel
        cdef float* first = b.data
        for panel in range(ceil_div(columns, width)):
            g.depth, g.columns, b.data = depth, min(width, columns - panel * width), first + panel * width * b.step
            pack_panel(&self.microkernels, &g, &b, room + panel * width * depth, width)

    cdef void multiply(
        self, GemmCall g, Block b, Py_ssize_t columns, Py_ssize_t width, float* room, Py_ssize_t pitch
    ) noexcept nogil:
        """Multiply by all of B. If several tasks want it, it is in `room`, with panels `pitch` floats apart."""
        cdef Py_ssize_t panel
        cdef float* first = b.data
        cdef float* c = <float*>g.c
        for panel in range(ceil_div(columns, width)):
            g.c, g.columns = c + panel * width, min(width, columns - panel * width)
            if self.blocks == 1:
                b.data = first + panel * width * b.step
                multiply_once(&self.microkernels, g, &b, room, width)
            else:
                g.b, g.b_stride = room + panel * pitch, width
                self.microkernels.gemm.panel(&g)

    cdef void score(self, const Part* part, const Block* scores, const float* q, Block k, float* room) noexcept nogil:
        """Set the scores, whose column 0 is that of the key `start`."""
        cdef GemmCall g
        k.data += part.start * k.step
        memset(&g, 0, sizeof(g))
        g.a, g.a_stride, g.rows, g.depth = q, self.q_stride, part.queries, self.head_size
        g.c, g.c_stride = scores.data, scores.stride
        g.epilogue.affine, g.epilogue.scale = self.scale != 1, self.scale
        room += part.start * self.head_size if self.blocks > 1 else 0
        self.multiply(g, k, part.stop - part.start, self.key_width, room, self.key_width * self.head_size)

    cdef void mix(self, const Part* part, float* y, const Block* scores, Block v, float* room) noexcept nogil:
        """Multiply the probabilities by the values."""
        cdef GemmCall g
        v.data += part.start * v.stride
        memset(&g, 0, sizeof(g))
        g.a, g.a_stride, g.rows, g.depth = scores.data, scores.stride, part.queries, part.stop - part.start
        g.c, g.c_stride = y, self.y_stride
        room += part.start * self.value_width if self.blocks > 1 else 0
        self.multiply(g, v, self.value_size, self.value_width, room, self.value_width * part.count)
