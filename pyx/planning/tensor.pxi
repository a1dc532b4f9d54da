# Tensors as the planner sees them: a type, a shape and a place, but mostly no data.
#
# From symbols.pxi: Proxy, Symbol, derive, pinned, varies.

cimport cython

from weebill._kernels.stream cimport ARENA, CONSTANT

from numpy import asarray, ndarray

from weebill.errors import InputError, show_shape


@cython.final
@cython.no_gc
cdef class Buffer:
    """A run of bytes. In the arena, it lives from step `first` to step `last`."""

    cdef public object nbytes, array
    cdef public Py_ssize_t slot
    cdef Py_ssize_t first, last
    cdef readonly bint shared  # a constant that the model holds, and that so does not count as part of a plan
    cdef list donors  # the inputs of its first step whose place it may take, if they die there
    cdef bint inherited
    cdef Py_ssize_t number  # in a template

    def __init__(self, nbytes, Py_ssize_t slot=ARENA):
        self.start(nbytes, slot)

    cdef Buffer start(self, nbytes, Py_ssize_t slot):
        self.nbytes, self.slot = nbytes, slot
        self.first = self.last = self.number = -1
        return self


cdef Buffer NOWHERE = Buffer(0, CONSTANT)


@cython.final
@cython.no_gc
cdef class Tensor:
    """A strided view of a buffer. `shape` is always ONNX's; a layout such as channels-last is only strides.

    `strides` count elements, and `offset` bytes. A tensor whose data is at hand while planning is known.
    A constant of the model that a kernel may pack has `weights`. A `deferred` tensor has no buffer yet.
    """

    cdef public object dtype, offset, weights, deferred
    cdef readonly object value  # of a known tensor: an array, or a symbol for one
    cdef object sizes  # where that is a short list of integers and some of them vary, the same as an array of objects
    cdef public tuple shape, strides
    cdef public Buffer buffer

    def __init__(self, dtype, tuple shape, tuple strides=(), Buffer buffer=None):
        self.dtype, self.shape, self.strides, self.offset = dtype, shape, strides, 0
        self.buffer = NOWHERE if buffer is None else buffer

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return product(self.shape)

    @property
    def is_known(self):
        return self.value is not None

    @property
    def data(self):
        """The value of a known tensor, such as an input that the operator lists in `shape_inputs`."""
        assert self.value is not None
        return pinned(self.value)

    def tolist(self):
        """Return the elements of a known tensor in one flat list. Unlike `data`, this lets them vary."""
        if self.sizes is not None:
            return self.sizes.reshape(-1).tolist()
        if type(self.value) is Proxy:
            return [derive(ndarray.item, self.value, index) for index in range(self.size)]
        return self.value.reshape(-1).tolist()

    cpdef Tensor view(self, tuple shape, tuple strides, skip=0):
        """Return another view of the same buffer, which starts `skip` elements further on."""
        offset = self.offset + skip * self.dtype.itemsize if skip else self.offset
        return make_tensor(self.dtype, shape, strides, self.buffer, offset)

    def transpose(self, order):
        return self.view(tuple([self.shape[a] for a in order]), tuple([self.strides[a] for a in order]))

    def narrow(self, Py_ssize_t axis, start, size):
        cdef list shape = list(self.shape)
        shape[axis] = size
        return self.view(tuple(shape), self.strides, start * self.strides[axis])

    def broadcast(self, tuple shape):
        """Return a view with zero strides where the tensor repeats. The caller has checked that it fits `shape`."""
        cdef list strides = [0] * (len(shape) - len(self.shape))
        cdef Py_ssize_t axis
        for axis in range(self.axes()):
            strides.append(0 if self.shape[axis] == 1 else self.strides[axis])
        return self.view(shape, tuple(strides))

    def order(self):
        """Return the axes from outermost in memory to innermost."""
        cdef list order = []
        cdef Py_ssize_t axis, place
        for axis in range(len(self.strides)):
            place, stride = axis, abs(self.strides[axis])
            while place and abs(self.strides[order[place - 1]]) < stride:
                place -= 1
            order.insert(place, axis)
        return tuple(order)

    def is_dense(self, order=None):
        """Whether the elements follow one another without gaps in the given order of axes, by default C's."""
        cdef Py_ssize_t place
        cdef object step = 1
        for place in reversed(range(self.axes() if order is None else len(order))):
            axis = place if order is None else order[place]
            size = self.shape[axis]
            if size != 1 and self.strides[axis] != step:
                return 0 in self.shape
            step = step * size
        return True

    cdef Py_ssize_t axes(self) except -1:
        assert len(self.strides) == len(self.shape), "the tensor is not stored"
        return len(self.shape)


cdef inline Tensor make_tensor(dtype, tuple shape, tuple strides, Buffer buffer, offset):
    cdef Tensor tensor = Tensor.__new__(Tensor)
    tensor.dtype, tensor.shape, tensor.strides, tensor.buffer, tensor.offset = dtype, shape, strides, buffer, offset
    return tensor


cdef object product(tuple sizes):
    cdef object result = 1
    for size in sizes:
        result = result * size
    return result


cpdef tuple dense_strides(tuple shape, order=None):
    """Return the strides of a tensor without gaps whose axes lie in `order`, outermost first."""
    cdef list strides = [0] * len(shape)
    cdef Py_ssize_t place, axis
    cdef object step = 1
    for place in reversed(range(len(shape if order is None else order))):
        axis = place if order is None else order[place]
        strides[axis] = step
        step = step * shape[axis]
    return tuple(strides)


cpdef Tensor known(value, bint shared=False, tuple shape=None):
    """Return a tensor whose data is at hand. Unless `shared` with the model, it counts as part of the plan.

    `value` is an array, or a symbol for one. In that case all its sizes vary, unless `shape` gives them.
    """
    if type(value) is Proxy:
        value = derive(asarray, value, None, "C")
        shape = tuple(value.shape) if shape is None else shape
    else:
        value = asarray(value, None, "C")
        shape = value.shape
        assert not (value.dtype.hasobject and varies(value.reshape(-1).tolist())), "an array holds sizes"
    dtype = (<Symbol>value).value.dtype if type(value) is Proxy else value.dtype
    cdef Buffer buffer = (<Buffer>Buffer.__new__(Buffer)).start(product(shape) * dtype.itemsize, CONSTANT)
    cdef Tensor tensor = make_tensor(dtype, shape, dense_strides(shape), buffer, 0)
    tensor.value = buffer.array = value
    buffer.shared = shared
    return tensor


cpdef Tensor known_sizes(dtype, sizes):
    """Return a known tensor from an array of integers and symbols, or None if one does not fit the type."""
    cdef tuple items = tuple(sizes.reshape(-1).tolist())
    cdef object bound = 1 << <object>(8 * dtype.itemsize - 1)
    for size in items:
        if not -bound <= size < bound:
            return None
    cdef Tensor tensor = known(derive(array_of, items, dtype, sizes.shape), False, sizes.shape)
    if type(tensor.value) is Proxy:
        tensor.sizes = sizes
    return tensor


def array_of(tuple items, dtype, tuple shape):
    return asarray(items, dtype).reshape(shape)


def broadcast_shape(tuple a, tuple b):
    if a == b or not b:
        return a
    cdef tuple shorter = b if len(a) >= len(b) else a
    cdef list sizes = list(a if len(a) >= len(b) else b)
    cdef Py_ssize_t axis = len(sizes) - len(shorter)
    for size in shorter:
        if sizes[axis] == 1:
            sizes[axis] = size
        elif size != 1 and size != sizes[axis]:
            raise InputError(f"shapes {show_shape(a)} and {show_shape(b)} do not broadcast")
        axis += 1
    return tuple(sizes)
