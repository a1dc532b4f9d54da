# Attention for the few queries of a decoder's step. It builds on attention.pxi.

cdef extern from "attention.h" nogil:
    struct AttentionCall "attention_call":
        float* y
        const float* x
        const void* cache
        const void* next
        Py_ssize_t y_stride, x_stride, cache_stride, rows, count, size
        bint half

    struct AttentionMicrokernels "attention_microkernels":
        void (*score)(const AttentionCall* call, float scale) noexcept nogil
        void (*mix)(const AttentionCall* call) noexcept nogil


@cython.final
cdef class DecodeAttention(Attention):
    """Attention that streams the KV cache once for all queries, and for all the heads of a group that shares it.

    Each key is dense. With `half`, the keys and values are float16.

    A task is one head of keys. Its scratch has a row for each query and head: of queries or results, and of scores.
    """

    cdef const AttentionMicrokernels* streaming
    cdef Axis group
    cdef Py_ssize_t row_stride, scores_at
    cdef bint half

    def __init__(self, Isa isa, bint half, *geometry):
        cdef Py_ssize_t mask
        Attention.__init__(self, isa, *geometry)
        self.streaming = <const AttentionMicrokernels*>isa.microkernels("attention")
        self.half = half
        self.group = self.take_group()
        for mask in range(self.mask_count):
            self.masks[mask].row_stride = self.group.strides[MASKS + mask]
        rows = <object>self.queries * self.group.size
        self.row_stride = round_up(max(self.head_size, self.value_size), 16)
        self.scratch_bytes = rows * (self.row_stride + self.score_stride) * sizeof(float)
        self.scores_at = rows * self.row_stride
        self.tasks = self.heads.size
        self.cost = costs.float_product(isa.target, rows, self.head_size + self.value_size, self.length)
        self.cost *= 2.0 * self.heads.size  # The softmax and the sums across lanes take as long as the products.

    cdef Axis take_group(self) noexcept:
        """Remove and return an axis along which the heads share their keys and values, or else one of size 1."""
        cdef Py_ssize_t index
        cdef const Axis* axis
        for index in range(self.heads.count):
            axis = &self.heads.axes[index]
            if axis.strides[KEYS] or axis.strides[VALUES] or (self.lengths and axis.strides[MASKS + self.mask_count]):
                continue
            return take_axis(&self.heads, index)
        return self.heads.axes[self.heads.count]

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[ATTENDED]), queries = floats(call.operands[QUERIES])
        cdef float[::1] scratch = floats(call.scratch)
        cdef Py_ssize_t[MOST_OPERANDS] at, following
        cdef Py_ssize_t row, query, head, error, rows = self.queries * self.group.size
        cdef float* scores = &scratch[self.scores_at]
        cdef AttentionCall product
        cdef Part part = Part(0, self.queries, 0, 0, 0, 0)
        locate(&self.heads, index, at)
        error = self.find_keys(call, at, &part)
        if error:
            return error

        if part.start < part.stop:
            for row in range(rows):
                query, head = row // self.group.size, row % self.group.size
                memcpy(
                    &scratch[row * self.row_stride],
                    &queries[at[QUERIES] + query * self.q_stride + head * self.group.strides[QUERIES]],
                    self.head_size * sizeof(float),
                )
            product = AttentionCall(
                y=scores, y_stride=self.score_stride, x=&scratch[0], x_stride=self.row_stride,
                cache=self.cached(call, at, KEYS, part.start), next=self.cached(call, at, VALUES, part.start),
                cache_stride=self.keys.step, rows=rows, count=part.stop - part.start, size=self.head_size,
                half=self.half,
            )
            self.streaming.score(&product, self.scale)
            if interrupted(call, self.cost / self.tasks):
                return 0
            self.weigh(call, at, &part, scores)
            product.y, product.y_stride = &scratch[0], self.row_stride
            product.x, product.x_stride = scores, self.score_stride
            locate(&self.heads, min(index + 1, self.tasks - 1), following)
            product.cache, product.next = product.next, self.cached(call, following, KEYS, part.start)
            product.cache_stride, product.size = self.values.stride, self.value_size
            self.streaming.mix(&product)
        else:
            memset(&scratch[0], 0, self.scores_at * sizeof(float))
        for row in range(rows):
            query, head = row // self.group.size, row % self.group.size
            memcpy(
                &y[at[ATTENDED] + query * self.y_stride + head * self.group.strides[ATTENDED]],
                &scratch[row * self.row_stride],
                self.value_size * sizeof(float),
            )
        return 0

    cdef const void* cached(self, const Call* call, const Py_ssize_t* at, int operand, Py_ssize_t key) noexcept nogil:
        """Return where a key, or its value, lies."""
        cdef Py_ssize_t stride = self.keys.step if operand == KEYS else self.values.stride
        return call.operands[operand].data + (at[operand] + key * stride) * (2 if self.half else sizeof(float))

    cdef void weigh(self, const Call* call, const Py_ssize_t* at, const Part* part, float* scores) noexcept nogil:
        """Turn scores into probabilities."""
        cdef Py_ssize_t query, head, heads = self.group.size
        cdef Block block = Block(NULL, self.score_stride, 1)
        for query in range(part.queries):
            block.data = scores + query * heads * self.score_stride
            self.apply_masks(call, at, &block, heads, query, part.start, part.stop)
            for head in range(heads):
                self.apply_window(part, query, block.data + head * block.stride)
        self.softmax(scores, part.queries * heads, part.stop - part.start)
