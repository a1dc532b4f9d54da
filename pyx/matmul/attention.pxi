cdef extern from "attention.h" nogil:
    struct AttentionCall "attention_call":
        float* y
        const float* x
        const float* cache
        Py_ssize_t y_stride, x_stride, cache_stride, rows, count, size

    struct AttentionMicrokernels "attention_microkernels":
        void (*score)(const AttentionCall* call, float scale) noexcept nogil
        void (*mix)(const AttentionCall* call) noexcept nogil

cdef enum:
    ATTENDED, QUERIES, KEYS, VALUES, MASKS  # the operands

cdef enum:
    MOST_MASKS = MOST_OPERANDS - MASKS
    SCORE_FLOATS = 6144  # of a task, unless one tile's rows are more
    FEW_ROWS = 4  # so many read the keys and values where they lie, as does a larger group of heads with one query

# Which rows of probabilities become zeros in place of NaN.
cpdef enum:
    CLEAR_NOTHING, CLEAR_MASKED, CLEAR_NAN

# What an operand after the masks says about each matrix of keys. The queries are at the last positions that count.
cpdef enum:
    ALL_KEYS  # there is none
    KEY_COUNTS  # how many count, as int64
    LAST_KEYS  # the last that counts, as int32; if the queries are more, they begin at 0 and end in padding

cdef struct Mask:
    int kind
    Py_ssize_t stride, step

# A task's rows, the position of the first among the keys, and the keys from `start` to `stop` that any may see.
cdef struct Part:
    Py_ssize_t row, rows, position, start, stop


@cython.final
cdef class Attention(Kernel):
    """softmax(masked(scale Q K)) V, a few rows at a time, so that the scores never leave the cache.

    Operands: the result, Q, K, V, the masks and the lengths. Each is a stack of matrices of `shape`, and has `strides`
    along that and along its own two axes. Rows are dense, but K may have dense columns instead, and a mask may repeat
    along its rows. `kinds` are the binary functions that combine the scores with each mask, after any `softcap`.

    `window` is the first query's position among the keys, and how many keys before and after its own a query sees,
    or -1 for all. Where there is one query, the heads that share their keys and values serve as the rows.

    The scratch holds a head's K and V in panels, for as long as a thread stays with that head, and then the scores.
    """

    cdef Microkernels microkernels
    cdef const AttentionMicrokernels* streaming
    cdef Nest heads
    cdef Py_ssize_t queries, rows, depth, length, columns, block_rows, down
    cdef Py_ssize_t y_stride, q_stride, key_width, value_width, values_at, scores_at, score_stride, mask_count
    cdef Py_ssize_t position, before, after, advance
    cdef Block keys, values
    cdef Mask[MOST_MASKS] masks
    cdef float scale, softcap
    cdef int clearing, lengths
    cdef bint streams_keys, streams_values

    def __init__(
        self, Isa isa, tuple shape, tuple strides, tuple sizes, tuple window, float scale, float softcap, tuple kinds,
        int clearing, int lengths
    ):
        cdef Py_ssize_t index
        self.microkernels = find_microkernels(isa)
        self.streaming = <const AttentionMicrokernels*>isa.microkernels("attention")
        self.heads = make_nest(self, shape, strides, ATTENDED)
        self.queries, self.depth, self.length, self.columns = sizes
        self.rows, self.advance = self.queries, 1
        far = <object>self.length + self.queries
        self.position = window[0]
        self.before, self.after = [far if reach < 0 else min(reach, far) for reach in window[1:]]
        self.scale, self.softcap = scale / softcap if softcap else scale, softcap
        self.clearing, self.lengths, self.mask_count = clearing, lengths, len(kinds)
        own = [operand[len(shape):] for operand in strides]
        self.y_stride, self.q_stride = own[ATTENDED][0], own[QUERIES][0]
        self.keys.stride, self.keys.step = own[KEYS]
        self.values.stride, self.values.step = own[VALUES][0], 1
        for index in range(self.mask_count):
            self.masks[index].kind = kinds[index]
            self.masks[index].stride, self.masks[index].step = own[MASKS + index]
        if self.queries == 1:
            self.share_keys()
        self.choose_blocks(isa)
        self.flops = 2.0 * self.heads.size * self.rows * self.length * (self.depth + self.columns)
        self.cost = costs.float_product(isa.target, self.rows, self.depth + self.columns, self.length)
        self.cost *= 2.0 * self.heads.size  # the softmax and the packing take as long as the products
        self.name = "attention"
        self.flushes_subnormals = True

    cdef void share_keys(self) noexcept:
        """Take the heads of a group as the rows, so that their keys and values are read once."""
        cdef Py_ssize_t index, mask
        cdef Axis axis
        for index in range(self.heads.count):
            axis = self.heads.axes[index]
            if axis.strides[KEYS] or axis.strides[VALUES] or (self.lengths and axis.strides[MASKS + self.mask_count]):
                continue
            take_axis(&self.heads, index)
            self.rows, self.advance = axis.size, 0
            self.y_stride, self.q_stride = axis.strides[ATTENDED], axis.strides[QUERIES]
            for mask in range(self.mask_count):
                self.masks[mask].stride = axis.strides[MASKS + mask]
            return

    cdef int choose_blocks(self, Isa isa) except -1:
        self.key_width = gemm_panel_width(self.microkernels.gemm, self.length)
        self.value_width = gemm_panel_width(self.microkernels.gemm, self.columns)
        cdef Py_ssize_t tile = self.microkernels.gemm.mr[self.value_width // isa.lanes - 1]
        tile *= 1 if tile % self.microkernels.gemm.mr[self.key_width // isa.lanes - 1] == 0 else 2
        # Keys and values that do not stay in the cache are read once a task, so their tasks are longer.
        cdef Py_ssize_t tiles = 6 if 8.0 * self.length * (self.depth + self.columns) > isa.l2_bytes else 2
        self.down = ceil_div(self.rows, max(tiles * tile, SCORE_FLOATS // self.length // tile * tile))
        self.block_rows = min(self.rows, round_up(ceil_div(self.rows, self.down), tile))
        self.down = ceil_div(self.rows, self.block_rows)
        self.tasks = self.heads.size * self.down
        self.streams_values = self.down == 1 and (self.rows <= FEW_ROWS or self.queries == 1)
        self.streams_keys = self.streams_values and self.keys.stride == 1
        # An odd number of cache lines, so that the rows of a tile fall in different sets; and a float to spare.
        self.score_stride = round_up(self.length + 1, 16) | 16
        key_columns = round_up(self.length, self.key_width) if self.down > 1 else self.key_width
        value_columns = round_up(self.columns, self.value_width) if self.down > 1 else self.value_width
        values_at = (<object>self.depth * key_columns + 15) // 16 * 16
        scores_at = values_at + (<object>self.length * value_columns + 15) // 16 * 16
        self.scratch_bytes = (scores_at + <object>self.block_rows * self.score_stride) * sizeof(float)
        self.values_at, self.scores_at = values_at, scores_at
        return 0

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[ATTENDED]), queries = floats(call.operands[QUERIES])
        cdef float[::1] keys = floats(call.operands[KEYS]), values = floats(call.operands[VALUES])
        cdef float[::1] scratch = floats(call.scratch)
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t i, last = MASKS + self.mask_count
        cdef int64_t count = self.length
        cdef Part part = Part(index % self.down * self.block_rows, 0, self.position, 0, 0)
        locate(&self.heads, index // self.down, at)
        if self.lengths == KEY_COUNTS:
            count = longs(call.operands[last])[at[last]]
        elif self.lengths == LAST_KEYS:
            count = <int64_t>ints(call.operands[last])[at[last]] + 1
        if not 0 <= count <= self.length:
            return 1 + at[last]
        if self.lengths:
            part.position = count - self.queries if self.lengths == KEY_COUNTS else max(0, count - self.queries)
        part.rows = min(self.block_rows, self.rows - part.row)
        part.position += part.row * self.advance
        part.start = max(0, part.position - self.before) // self.key_width * self.key_width
        part.stop = min(count, part.position + (part.rows - 1) * self.advance + self.after + 1)

        cdef Block k = Block(&keys[at[KEYS]], self.keys.stride, self.keys.step)
        cdef Block v = Block(&values[at[VALUES]], self.values.stride, 1)
        cdef Block scores = Block(&scratch[self.scores_at], self.score_stride, 1)
        cdef float* result = &y[at[ATTENDED] + part.row * self.y_stride]
        if self.down > 1 and not (part.row and call.resumes):
            self.pack(k, self.depth, count, self.key_width, &scratch[0])
            self.pack(v, count, self.columns, self.value_width, &scratch[self.values_at])
        if part.stop <= part.start:
            for i in range(part.rows):
                memset(result + i * self.y_stride, 0, self.columns * sizeof(float))
            return 0
        self.score(&part, &scores, &queries[at[QUERIES] + part.row * self.q_stride], k, &scratch[0])
        self.weigh(call, at, &part, &scores)
        self.mix(&part, result, &scores, v, &scratch[self.values_at], count)
        return 0

    def error(self, code):
        return InputError(f"the length of sequence {code - 1} is out of range for {self.length} keys")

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
            if self.down == 1:
                b.data = first + panel * width * b.step
                multiply_once(&self.microkernels, g, &b, room, width)
            else:
                g.b, g.b_stride = room + panel * pitch, width
                self.microkernels.gemm.panel(&g)

    cdef void score(self, const Part* part, const Block* scores, const float* q, Block k, float* room) noexcept nogil:
        """Set the scores, whose column 0 is that of key `start`."""
        cdef Py_ssize_t count = part.stop - part.start
        cdef AttentionCall few
        cdef GemmCall g
        k.data += part.start * k.step
        if self.streams_keys:
            few = AttentionCall(
                scores.data, q, k.data, scores.stride, self.q_stride, k.step, part.rows, count, self.depth
            )
            self.streaming.score(&few, self.scale)
            return
        memset(&g, 0, sizeof(g))
        g.a, g.a_stride, g.rows, g.depth = q, self.q_stride, part.rows, self.depth
        g.c, g.c_stride = scores.data, scores.stride
        g.epilogue.affine, g.epilogue.scale = self.scale != 1, self.scale
        room += part.start * self.depth if self.down > 1 else 0
        self.multiply(g, k, count, self.key_width, room, self.key_width * self.depth)

    cdef void weigh(self, const Call* call, const Py_ssize_t* at, const Part* part, const Block* scores) noexcept nogil:
        """Turn the scores into probabilities."""
        cdef Py_ssize_t i, key, own, count = part.stop - part.start
        cdef float[::1] operand
        cdef float* line
        cdef Block block
        cdef const Mask* mask
        for i in range(part.rows if self.softcap else 0):
            line = scores.data + i * scores.stride
            self.microkernels.unary.row(UNARY_TANH, line, line, count, 0, 0)
            self.microkernels.unary.row(UNARY_AFFINE, line, line, count, self.softcap, 0)
        for i in range(self.mask_count):
            operand, mask = floats(call.operands[MASKS + i]), &self.masks[i]
            line = &operand[at[MASKS + i] + part.row * mask.stride + part.start * mask.step]
            block = Block(line, mask.stride, mask.step)
            self.microkernels.binary.block(mask.kind, scores, scores, &block, part.rows, count)
        for i in range(part.rows):
            line, own = scores.data + i * scores.stride, part.position + i * self.advance - part.start
            for key in range(min(count, own - self.before)):
                line[key] = -INFINITY
            for key in range(max(0, own + self.after + 1), count):
                line[key] = -INFINITY
            key = 0
            while self.clearing == CLEAR_MASKED and key < count and line[key] == -INFINITY:
                key += 1
            line[count] = key == count
        self.microkernels.reduce.softmax(scores.data, scores.stride, scores.data, scores.stride, part.rows, count)
        for i in range(part.rows if self.clearing else 0):
            line = scores.data + i * scores.stride
            if line[count] or (self.clearing == CLEAR_NAN and line[0] != line[0]):
                memset(line, 0, count * sizeof(float))

    cdef void mix(
        self, const Part* part, float* y, const Block* scores, Block v, float* room, Py_ssize_t packed_rows
    ) noexcept nogil:
        """Multiply the probabilities by the values."""
        cdef Py_ssize_t count = part.stop - part.start
        cdef AttentionCall few
        cdef GemmCall g
        v.data += part.start * v.stride
        if self.streams_values:
            few = AttentionCall(
                y, scores.data, v.data, self.y_stride, scores.stride, v.stride, part.rows, count, self.columns
            )
            self.streaming.mix(&few)
            return
        memset(&g, 0, sizeof(g))
        g.a, g.a_stride, g.rows, g.depth = scores.data, scores.stride, part.rows, count
        g.c, g.c_stride = y, self.y_stride
        room += part.start * self.value_width if self.down > 1 else 0
        self.multiply(g, v, self.columns, self.value_width, room, self.value_width * packed_rows)
