# The steps of one plan, and which of them use each buffer. builder.py adds what operators need beyond that.
#
# From symbols.pxi: derive.
# From tensor.pxi: Buffer, Tensor, dense_strides, known, make_tensor, product.

from weebill._kernels.stream cimport ARENA, CONSTANT

LARGE_TENSOR = 64 << 20  # a larger one is held against the system's memory at once, before any table is made for it


cdef class Steps:
    cdef readonly list steps
    cdef public object node  # the one being planned, under whose name steps are profiled and fail
    cdef readonly set constants  # the buffers of those that only plans hold

    def __init__(self):
        self.steps, self.constants = [], set()

    def new(self, dtype, tuple shape, order=None):
        """Return a dense tensor in the arena, with its axes in C order or in `order` (outermost first)."""
        cdef Buffer buffer = (<Buffer>Buffer.__new__(Buffer)).start(product(shape) * dtype.itemsize, ARENA)
        if buffer.nbytes > LARGE_TENSOR:
            derive(self.check_size, dtype, shape)
        return make_tensor(dtype, shape, dense_strides(shape, order), buffer, 0)

    def step(self, kernel, *operands, node=None, bint in_place=False):
        """Add a step. Operands are stored tensors, outputs first. `node` is by default the one being planned.

        With `in_place`, the kernel allows its first operand to be any other that has the same shape and layout.
        """
        cdef Py_ssize_t index = len(self.steps)
        cdef Tensor tensor
        cdef Buffer buffer
        for tensor in operands:
            if tensor is not None:
                buffer = tensor.buffer
                if buffer.slot != CONSTANT:
                    buffer.first, buffer.last = index if buffer.first < 0 else buffer.first, index
                elif not buffer.shared:
                    self.constants.add(buffer)
        if in_place:
            tensor = operands[0]
            if tensor.buffer.first == index:
                tensor.buffer.donors = donors(tensor, operands[1:])
        self.steps.append((kernel, operands, node or self.node))

    def truncate(self, Py_ssize_t count):
        """Take back all but so many steps."""
        cdef Buffer buffer
        for buffer in self.buffers_from(count):
            if buffer.first >= count:
                buffer.first = buffer.last = -1
            elif buffer.first >= 0:
                buffer.last = count - 1
        del self.steps[count:]

    def reserve(self, Tensor tensor, Py_ssize_t step):
        """Let a new tensor live from an earlier step on, as one must that the trips of a loop fill."""
        tensor.buffer.first = tensor.buffer.last = step

    def can_merge(self, Tensor result, Tensor place, Py_ssize_t start):
        """Whether a trip, whose first step is `start`, could make its `result` in the `place` that carries it on."""
        cdef Buffer made = result.buffer, carried = place.buffer
        if made.slot != ARENA or not 0 <= carried.first < start <= made.first:
            return False
        if result.strides != place.strides or result.offset or made.nbytes != carried.nbytes:
            return False
        return carried.last < made.first or (carried.last == made.first and carried in (made.donors or ()))

    def close_loop(self, Py_ssize_t start, dict merged):
        """Make the steps from `start` on fit to be repeated. `merged` maps buffers to the places that they become."""
        cdef Tensor tensor
        cdef Buffer buffer
        for _, operands, _ in self.steps[start:]:
            for tensor in operands:
                if tensor is not None and tensor.buffer in merged:
                    tensor.buffer.first = tensor.buffer.last = -1
                    tensor.buffer = (<Tensor>merged[tensor.buffer]).buffer
        for buffer in self.buffers_from(start):
            if buffer.first < start:
                buffer.last = len(self.steps) - 1

    cdef list buffers_from(self, Py_ssize_t start):
        """Return the buffers that the steps from `start` on use, apart from constants."""
        cdef Tensor tensor
        return [
            tensor.buffer
            for _, operands, _ in self.steps[start:]
            for tensor in operands
            if tensor is not None and tensor.buffer.slot != CONSTANT
        ]

    cpdef Tensor stored(self, Tensor tensor):
        """Return the tensor with a buffer: deferred work becomes steps, and weights are unpacked."""
        cdef Tensor result
        if tensor.deferred is not None:
            result = tensor.deferred.emit(self, tensor, None)
            tensor.deferred = None
            tensor.buffer, tensor.strides, tensor.offset = result.buffer, result.strides, result.offset
        elif tensor.weights is not None:
            return known(tensor.weights.source())
        return tensor


cdef list donors(Tensor output, tuple inputs):
    """Return the buffers that are read only through views which lie just like the output."""
    cdef list fitting = [], others = [output.buffer]
    cdef Tensor x
    for x in inputs:
        if x is not None:
            same = x.shape == output.shape and x.strides == output.strides and x.offset == output.offset
            same = same and x.buffer.nbytes == output.buffer.nbytes and x.dtype.itemsize == output.dtype.itemsize
            (fitting if same else others).append(x.buffer)
    return [buffer for buffer in fitting if buffer not in others]
