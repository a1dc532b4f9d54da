# The planner's walk over a schedule.

cdef enum:
    MOST_FOLDED = 4096  # elements that a node may yield while planning: a larger result is computed by a step
    MOST_FOLDING_COST = 100000
    MOST_MERGED_BYTES = 128
    MEMO_ENTRY_BYTES = 600
    MEMO_BYTES = 2 << 20


@cython.final
cdef class Memo:
    """What the planning of one run has worked out: exporters repeat the same shape arithmetic in every layer.

    Small known tensors of equal value are one object, so that a key can hold tensors by their identity.
    """

    cdef dict entries
    cdef Py_ssize_t nbytes

    def __init__(self):
        self.entries = {}

    cpdef clear(self):
        self.entries.clear()
        self.nbytes = 0

    cpdef Tensor known(self, value):
        if value.nbytes > MOST_MERGED_BYTES or value.dtype.metadata is not None:
            self.nbytes += value.nbytes
            return known(value)
        key = (value.dtype, value.shape, value.tobytes())
        return self.entries.get(key) or self.keep(key, known(value))

    cdef keep(self, key, result):
        if self.nbytes > MEMO_BYTES:
            self.clear()
        self.entries[key] = result
        self.nbytes += MEMO_ENTRY_BYTES
        return result


@cython.final
cdef class Walk:
    """`tensors` holds what the stage was handed, by name, and receives all that it makes."""

    cdef Steps builder
    cdef Memo memo
    cdef dict tensors

    def __init__(self, Steps builder, Memo memo, dict tensors):
        self.builder, self.memo, self.tensors = builder, memo, tensors

    cpdef list inputs(self, list sources):
        return [self.tensors[x] if type(x) is str else x for x in sources]

    cpdef list undecided(self, op, list inputs):
        """The deciding inputs whose values are not known."""
        return [i for i in op.deciding if i < len(inputs) and inputs[i] is not None and inputs[i].value is None]

    def live(self, dict last_use, Py_ssize_t position):
        """The tensors that are used at `position` or later."""
        return {name: x for name, x in self.tensors.items() if <Py_ssize_t>last_use.get(name, -1) >= position}

    def advance(self, list instructions, dict readers, Py_ssize_t position):
        """Plan as far as shapes alone allow, and return the position reached."""
        cdef list inputs, outputs, results
        cdef Tensor tensor
        cdef Py_ssize_t index
        while position < len(instructions):
            instruction = instructions[position]
            op = instruction.op
            self.builder.node = op.node
            inputs = self.inputs(instruction.sources)
            if op.eager or (op.deciding and self.undecided(op, inputs)):
                break
            position += 1
            if instruction.branches:
                position = position if op.taken(*inputs) else instruction.jump
                continue
            signature, outputs = instruction.signature, instruction.outputs
            results = None if signature is None else self.recall(op, signature, inputs)
            if results is None:
                results = self.plan(op, inputs)
            for index in range(min(len(outputs), len(results))):
                tensor = results[index]
                if tensor.pending is not None and readers.get(outputs[index], 0) > 1:
                    self.builder.stored(tensor)
                self.tensors[outputs[index]] = tensor
            position = instruction.jump or position
        return position

    cdef list plan(self, op, list inputs):
        cdef Tensor x
        for x in inputs:
            if x is not None and x.pending is not None and op.reads_data and not op.takes_pending:
                self.builder.stored(x)
        return listed(op.plan(self.builder, *inputs))

    cdef list recall(self, op, signature, list inputs):
        """The results of a node that has known values or is a view, worked out only once; else None."""
        cdef Tensor x, first = inputs[0] if inputs else None
        for x in inputs[1:]:
            if x is not None and x.value is None:
                return None
        if not op.reads_data:
            key = (signature, first.shape)
            return self.memo.entries.get(key) or self.memo.keep(key, [self.memo.known(op.evaluate(first))])
        if first is None or first.value is not None:
            key = (signature, *inputs)
            return self.memo.entries.get(key) or self.memo.keep(key, self.fold(op, inputs))
        if not op.views:
            return None
        first = self.builder.stored(first)
        key = (signature, first.dtype, first.shape, first.strides, *inputs[1:])
        views = self.memo.entries.get(key)
        if views is not None:
            return [make_tensor(x.dtype, x.shape, x.strides, first.buffer, first.offset + x.offset) for x in views]
        cdef list results = self.plan(op, inputs)
        if all([x.buffer is first.buffer for x in results]):
            views = [make_tensor(x.dtype, x.shape, x.strides, NOWHERE, x.offset - first.offset) for x in results]
            self.memo.keep(key, views)
        return results

    cdef list fold(self, op, list inputs):
        """Evaluate a node now, unless its result is large."""
        cdef Tensor x
        cdef list types = listed(op.infer(*inputs))
        for _, shape in types:
            if product(shape) > MOST_FOLDED:
                return None
        if op.cost(*inputs) > MOST_FOLDING_COST:
            return None
        cdef list values = listed(op.evaluate(*[None if x is None else x.value for x in inputs]))
        return [self.memo.known(asarray(values[i], types[i][0])) for i in range(min(len(values), len(types)))]


cdef inline list listed(results):
    return results if type(results) is list else [results]
