cdef enum:
    ATTENDED, QUERIES, KEYS, VALUES, MASKS  # the operands

cdef enum:
    MOST_MASKS = MOST_OPERANDS - MASKS
    SCORE_FLOATS = 6144  # of a task, unless one tile's rows are more

cdef struct Mask:
    int kind
    Py_ssize_t stride, step


@cython.final
cdef class Attention(Kernel):
    """softmax(masked(scale Q K)) V, a few rows at a time, so that the scores never leave the cache.

    Operands: the result, Q, K, V and the masks. Each is a stack of matrices of `shape`, and has `strides` along that and
    along its own two axes. Rows are dense, but K may have dense columns instead, and a mask may repeat along its rows.
    `kinds` are the binary functions that combine the scores with each mask.

    The scratch holds a head's K and V in panels, for as long as a thread stays with that head, and then the scores.
    """

    cdef Tiles tiles
    cdef Nest heads
    cdef Py_ssize_t rows, depth, length, columns, block_rows, down
    cdef Py_ssize_t y_stride, q_stride, key_width, value_width, values_at, scores_at, score_stride, mask_count
    cdef Block keys, values
    cdef Mask[MOST_MASKS] masks
    cdef float scale
    cdef bint clears_nan

    def __init__(
        self, Isa isa, tuple shape, tuple strides, tuple sizes, tuple widths, float scale, tuple kinds, bint clears_nan
    ):
        cdef Py_ssize_t index, tile, tiles
        self.tiles = find_tiles(isa)
        self.heads = make_nest(self, shape, strides, ATTENDED)
        self.rows, self.depth, self.length, self.columns = sizes
        self.key_width, self.value_width = widths
        self.scale, self.clears_nan, self.mask_count = scale, clears_nan, len(kinds)
        own = [operand[len(shape):] for operand in strides]
        self.y_stride, self.q_stride = own[ATTENDED][0], own[QUERIES][0]
        self.keys.stride, self.keys.step = own[KEYS]
        self.values.stride, self.values.step = own[VALUES][0], 1
        for index in range(self.mask_count):
            self.masks[index].kind = kinds[index]
            self.masks[index].stride, self.masks[index].step = own[MASKS + index]

        tile = self.tiles.gemm.rows[self.value_width // isa.lanes - 1]
        tile *= 1 if tile % self.tiles.gemm.rows[self.key_width // isa.lanes - 1] == 0 else 2
        # Keys and values that do not stay in the cache are read once a task, so their tasks are longer.
        tiles = 6 if 8.0 * self.length * (self.depth + self.columns) > isa.l2_bytes else 2
        self.down = ceil_div(self.rows, max(tiles * tile, SCORE_FLOATS // self.length // tile * tile))
        self.block_rows = min(self.rows, round_up(ceil_div(self.rows, self.down), tile))
        self.down = ceil_div(self.rows, self.block_rows)
        self.tasks = self.heads.size * self.down
        # An odd number of cache lines, so that the rows of a tile fall in different sets.
        self.score_stride = round_up(self.length, 16) | 16
        values_at = (<object>self.depth * round_up(self.length, self.key_width) + 15) // 16 * 16
        scores_at = values_at + (<object>self.length * round_up(self.columns, self.value_width) + 15) // 16 * 16
        self.scratch_bytes = (scores_at + <object>self.block_rows * self.score_stride) * sizeof(float)
        self.values_at, self.scores_at = values_at, scores_at
        self.flops = 2.0 * self.heads.size * self.rows * self.length * (self.depth + self.columns)
        self.cost = self.flops / self.rows * (self.rows + 3) / isa.lanes / 4
        self.name = "attention"

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[ATTENDED]), queries = floats(call.operands[QUERIES])
        cdef float[::1] keys = floats(call.operands[KEYS]), values = floats(call.operands[VALUES])
        cdef float[::1] scratch = floats(call.scratch), operand
        cdef Py_ssize_t[MOST_OPERANDS] at
        cdef Py_ssize_t i, row = index % self.down * self.block_rows, rows = min(self.block_rows, self.rows - row)
        cdef Block mask, scores = Block(&scratch[self.scores_at], self.score_stride, 1)
        cdef bint packed = row and call.resumes
        cdef float* line
        cdef GemmCall g
        locate(&self.heads, index // self.down, at)

        memset(&g, 0, sizeof(g))
        g.a, g.a_stride = &queries[at[QUERIES] + row * self.q_stride], self.q_stride
        g.c, g.c_stride, g.rows, g.depth = scores.data, scores.stride, rows, self.depth
        g.epilogue.affine, g.epilogue.scale = self.scale != 1, self.scale
        self.multiply(&g, &keys[at[KEYS]], &self.keys, self.length, self.key_width, &scratch[0], packed)

        for i in range(self.mask_count):
            operand = floats(call.operands[MASKS + i])
            mask = Block(&operand[at[MASKS + i] + row * self.masks[i].stride], self.masks[i].stride, self.masks[i].step)
            self.tiles.binary.block(self.masks[i].kind, &scores, &scores, &mask, rows, self.length)
        self.tiles.reduce.softmax(scores.data, scores.stride, scores.data, scores.stride, rows, self.length)
        for i in range(rows if self.clears_nan else 0):
            line = scores.data + i * scores.stride
            if line[0] != line[0]:
                memset(line, 0, self.length * sizeof(float))

        g.a, g.a_stride, g.depth, g.epilogue.affine = scores.data, scores.stride, self.length, False
        g.c, g.c_stride = &y[at[ATTENDED] + row * self.y_stride], self.y_stride
        line = &scratch[self.values_at]
        self.multiply(&g, &values[at[VALUES]], &self.values, self.columns, self.value_width, line, packed)
        return 0

    cdef void multiply(
        self, GemmCall* g, float* b, const Block* layout, Py_ssize_t columns, Py_ssize_t width, float* room, bint packed
    ) noexcept nogil:
        """Multiply by all of B, panel by panel. Each has its own place in `room` only if another task may want it."""
        cdef Block panel = Block(b, layout.stride, layout.step)
        while columns > 0:
            g.columns = min(width, columns)
            if self.down == 1:
                multiply_once(&self.tiles, g[0], &panel, room, width)
            else:
                g.b, g.b_stride = room, width
                if not packed:
                    pack_panel(&self.tiles, g, &panel, room, width)
                self.tiles.gemm.panel(g)
            columns -= width
            if columns > 0:
                g.c += width
                panel.data += width * panel.step
                room += width * g.depth if self.down > 1 else 0
