# Nests of loops over several strided operands at once.

cdef enum:
    MOST_OPERANDS = 8

cdef struct Axis:
    Py_ssize_t size
    Py_ssize_t[MOST_OPERANDS] strides

cdef struct Nest:
    Axis* axes  # innermost first, and followed by two of size 1
    Py_ssize_t count, operands, size


cdef Nest make_nest(Kernel kernel, tuple shape, tuple strides, Py_ssize_t guide) except *:
    """Order the axes as they lie in the operand `guide`, and merge those that follow on in every operand."""
    cdef Nest nest = Nest(NULL, 0, len(strides), 1)
    cdef Py_ssize_t index, place, operand, count = 0
    cdef Axis axis = Axis(1, [0, 0, 0, 0, 0, 0, 0, 0]), unit = axis
    cdef Axis* last
    if nest.operands > MOST_OPERANDS:
        raise ValueError("too many operands")
    nest.axes = <Axis*>kernel.table(len(shape) - shape.count(1) + 2, sizeof(Axis))
    for index in range(len(shape)):
        axis.size = shape[index]
        if axis.size == 1:
            continue
        nest.size *= axis.size
        for operand in range(nest.operands):
            axis.strides[operand] = (<tuple>strides[operand])[index]
        place = count
        while place and abs(nest.axes[place - 1].strides[guide]) >= abs(axis.strides[guide]):
            nest.axes[place] = nest.axes[place - 1]
            place -= 1
        nest.axes[place] = axis
        count += 1
    for index in range(count):
        if nest.count:
            last = &nest.axes[nest.count - 1]
            for operand in range(nest.operands):
                if nest.axes[index].strides[operand] != last.strides[operand] * last.size:
                    break
            else:
                last.size *= nest.axes[index].size
                continue
        nest.axes[nest.count] = nest.axes[index]
        nest.count += 1
    nest.axes[nest.count] = nest.axes[nest.count + 1] = unit
    return nest


cdef inline Axis take_axis(Nest* nest, Py_ssize_t index) noexcept nogil:
    """Remove an axis from a nest. An empty nest gives one of size 1."""
    cdef Axis axis = nest.axes[index]
    if nest.count:
        for index in range(index, nest.count):
            nest.axes[index] = nest.axes[index + 1]
        nest.count -= 1
        nest.size //= max(axis.size, 1)
    return axis


cdef inline void locate(const Nest* nest, Py_ssize_t index, Py_ssize_t* offsets) noexcept nogil:
    """Set each operand's offset at a turn of the loops."""
    cdef Py_ssize_t operand, position
    cdef const Axis* axis = nest.axes
    for operand in range(nest.operands):
        offsets[operand] = 0
    while index:
        position = index % axis.size
        index //= axis.size
        for operand in range(nest.operands):
            offsets[operand] += position * axis.strides[operand]
        axis += 1
