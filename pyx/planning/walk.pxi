# The planner's walk over a schedule.
#
# From symbols.pxi: Proxy, Symbol, derive, first_symbol, identities, varies.
# From tensor.pxi: NOWHERE, Tensor, known, known_sizes, make_tensor, product.
# From steps.pxi: Steps.

cimport cython

from numpy import asarray, ndarray

from weebill import costs
from weebill.errors import InputError, ModelError, show_shape

cdef enum:
    MOST_FOLDED = 4096  # elements that a node may yield while planning: a larger result is computed by a step
    MOST_MERGED_BYTES = 128
    SMALL_TABLE = 256  # elements of a constant matrix whose parts may still decide a shape
    MOST_SIZES = 32  # in a tensor whose elements are followed one by one
    MEMO_ENTRY_BYTES = 600
    MEMO_BYTES = 2 << 20


@cython.final
cdef class Instruction:
    """An operator with its inputs: the name of a computed tensor, a constant, or None for an omitted one."""

    cdef readonly object op
    cdef readonly list sources, outputs
    cdef public Py_ssize_t jump  # where to go on, if not at the next one; after a branch, if its condition is false
    cdef public object body  # a Loop's schedule
    cdef public object signature  # if it can be folded, the first operator that computes the same function
    # The operator's own, at hand.
    cdef object node
    cdef tuple shape_inputs
    cdef bint branches, moves, dynamic, reads_data, reshapes, takes_deferred, takes_sizes, views

    def __init__(self, op, list sources, list outputs, bint branches, bint moves):
        self.op, self.sources, self.outputs, self.branches = op, sources, outputs, branches
        self.node, self.shape_inputs, self.dynamic = op.node, op.shape_inputs, op.dynamic
        self.reads_data, self.takes_deferred, self.views = op.reads_data, op.takes_deferred, op.views
        self.takes_sizes, self.moves = op.takes_sizes, moves
        self.reshapes = op.reshapes

    cpdef bint is_dynamic(self, list inputs) except -1:
        """Whether it must be evaluated between two segments: it is dynamic, or it reads Python objects."""
        cdef Tensor x
        if not self.dynamic and not self.moves:
            for x in inputs:
                if x is not None and x.dtype.hasobject:
                    return True
        return self.dynamic

    cpdef list undecided(self, list inputs):
        """Return the shape inputs whose values are not known."""
        return [i for i in self.shape_inputs if i < len(inputs) and not is_known(inputs[i])]


cdef inline bint is_known(Tensor x) noexcept:
    return x is None or x.value is not None


@cython.final
cdef class Memo:
    """What one planning has worked out: exporters repeat the same shape arithmetic in every layer.

    Small known tensors of equal value are one object, so that a key can hold tensors by their identity.
    """

    cdef dict entries
    cdef Py_ssize_t nbytes

    def __init__(self):
        self.entries = {}

    cdef clear(self):
        self.entries.clear()
        self.nbytes = 0

    cdef Tensor known(self, value, dtype):
        """Return the one tensor with this value, which may hold symbols; or None if a size does not fit the type."""
        if value.dtype.hasobject and dtype.kind == "i":
            key = (dtype, value.shape, identities(tuple(value.reshape(-1).tolist())))
            tensor = self.entries.get(key) or known_sizes(dtype, value)
            return self.keep(key, tensor if tensor is None or varies(tensor.value) else self.known(tensor.value, dtype))
        value = asarray(value, dtype)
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
    """`tensors` holds what the segment was handed, by name, and receives all that it makes."""

    cdef Steps builder
    cdef Memo memo
    cdef dict tensors
    cdef object check  # raises if the run has been cancelled

    def __init__(self, Steps builder, dict tensors, check):
        self.builder, self.memo, self.tensors, self.check = builder, Memo(), tensors, check

    cpdef list inputs(self, list sources):
        return [self.tensors[x] if type(x) is str else x for x in sources]

    def live(self, dict last_use, Py_ssize_t position):
        """Return the tensors that are used at `position` or later."""
        return {name: x for name, x in self.tensors.items() if <Py_ssize_t>last_use.get(name, -1) >= position}

    def advance(self, list instructions, dict readers, Py_ssize_t position, Py_ssize_t stop):
        """Plan as far as shapes alone allow, but not beyond `stop`, and return the position reached."""
        cdef Instruction instruction
        cdef list inputs, results
        cdef Tensor tensor
        cdef Py_ssize_t index
        while position < min(stop, len(instructions)):
            instruction = instructions[position]
            self.builder.node = instruction.node
            self.check()
            inputs = self.inputs(instruction.sources)
            if instruction.is_dynamic(inputs) or (instruction.shape_inputs and instruction.undecided(inputs)):
                break
            position += 1
            if instruction.branches:
                position = position if instruction.op.taken(*inputs) else instruction.jump
                continue
            results = None if instruction.signature is None else self.recall(instruction, inputs)
            if results is None:
                results = self.plan(instruction, inputs)
            for index in range(len(results), len(instruction.outputs)):
                if instruction.outputs[index] in readers:
                    raise ModelError(f"it has {len(instruction.outputs)} outputs, but gives {len(results)}")
            for index in range(min(len(instruction.outputs), len(results))):
                name, tensor = instruction.outputs[index], results[index]
                if tensor.deferred is not None and readers.get(name, 0) > 1:
                    self.builder.stored(tensor)
                self.tensors[name] = tensor
            position = instruction.jump or position
        return position

    cdef list plan(self, Instruction instruction, list inputs):
        cdef Tensor x
        for x in inputs:
            if x is not None and x.deferred is not None and not instruction.takes_deferred:
                self.builder.stored(x)
        return listed(instruction.op.plan(self.builder, *inputs))

    cdef list recall(self, Instruction instruction, list inputs):
        """Return the results of a node that has known inputs or is a view, worked out only once; or else None."""
        cdef Tensor x, first = inputs[0] if inputs else None
        cdef Py_ssize_t index
        for index in range(1, len(inputs)):
            if not is_known(inputs[index]):
                return None
        op, signature = instruction.op, instruction.signature
        if not instruction.reads_data:
            key = (signature, identities(first.shape))
            return self.memo.entries.get(key) or self.memo.keep(key, self.read_shape(op, first))
        if is_known(first):
            key = (signature, *inputs)
            return self.memo.entries.get(key) or self.memo.keep(key, self.fold(instruction, inputs))
        if not instruction.views:
            return None
        first = self.builder.stored(first)
        key = (signature, first.dtype, identities(first.shape), identities(first.strides), *inputs[1:])
        views = self.memo.entries.get(key)
        if views is not None:
            # Types that are equal may still carry other quantization parameters, so each view gets its input's own.
            return [make_tensor(first.dtype, x.shape, x.strides, first.buffer, first.offset + x.offset) for x in views]
        cdef list results = self.plan(instruction, inputs)
        if all([x.buffer is first.buffer for x in results]):
            views = [make_tensor(x.dtype, x.shape, x.strides, NOWHERE, x.offset - first.offset) for x in results]
            self.memo.keep(key, views)
        return results

    cdef list read_shape(self, op, Tensor x):
        tensor = self.memo.known(op.evaluate(x), op.infer(x)[0])
        if tensor is None:
            raise InputError(f"shape {show_shape(x.shape)} has too many elements")
        return [tensor]

    cdef list fold(self, Instruction instruction, list inputs):
        """Evaluate a node now, unless its result is large."""
        cdef Tensor x
        op = instruction.op
        # A part of a table is a view or a step however small it is, so that its size makes no new symbolic plan.
        if instruction.views and is_table(inputs[0]):
            return None
        cdef list results, types = listed(op.infer(*inputs))
        for dtype, shape in types:
            # So are floats of three axes or more that are filled, padded or cut to a shape. They decide no other shape.
            if instruction.shape_inputs and not instruction.reshapes and dtype.kind == "f" and len(shape) > 2:
                return None
            if product(shape) > MOST_FOLDED:
                return None
        if op.cost(*inputs) > costs.WORTH_FOLDING:
            return None
        cdef tuple values = tuple([None if x is None else x.value for x in inputs])
        cdef Symbol symbol = first_symbol(values)
        if symbol is not None and instruction.takes_sizes and are_sizes(inputs, types):
            results = listed(op.evaluate(*[None if x is None else as_sizes(x) for x in inputs]))
            results = [self.memo.known(asarray(result), kind[0]) for result, kind in zip(results, types)]
            if None not in results:
                return results
        if symbol is None:
            results = listed(op.evaluate(*values))
            return [self.memo.known(asarray(result, kind[0]), kind[0]) for result, kind in zip(results, types)]
        if instruction.reshapes:
            return [known(derive(ndarray.reshape, values[0], types[0][1]), False, types[0][1])]
        arrays = symbol.tape.call(evaluate_as, (tuple([kind[0] for kind in types]), op, *values), True)
        return [known(arrays[index], False, types[index][1]) for index in range(len((<Symbol>arrays).value))]


cdef bint is_table(Tensor x) except -1:
    return len(x.shape) == 2 and x.buffer.shared and x.dtype.kind != "b" and product(x.shape) > SMALL_TABLE


def evaluate_as(tuple dtypes, op, *arrays):
    return [asarray(result, dtype) for result, dtype in zip(listed(op.evaluate(*arrays)), dtypes)]


cdef bint are_sizes(list inputs, list types) except -1:
    """Whether all that varies in a node's inputs and results is elements of short lists of integers."""
    cdef Tensor x
    cdef list kinds = [(x.dtype, x.shape) for x in inputs if x is not None and type(x.value) is Proxy]
    for dtype, shape in kinds + types:
        if dtype.kind not in "ib" or varies(shape) or product(shape) > MOST_SIZES:
            return False
    return all([dtype.kind == "i" for dtype, _ in kinds])


cdef object as_sizes(Tensor x):
    return asarray(x.tolist(), object).reshape(x.shape) if type(x.value) is Proxy else x.value


cdef inline list listed(results):
    return results if type(results) is list else [results]
