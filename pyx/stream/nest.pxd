# Nests of loops over several strided operands at once, and the blocks of the products that they hold.

from weebill._kernels.stream cimport Kernel, ceil_div, round_up


cdef enum:
    MOST_OPERANDS = 8
    ENOUGH_TASKS = 8

cdef struct Axis:
    Py_ssize_t size
    Py_ssize_t[MOST_OPERANDS] strides

cdef struct Nest:
    Axis* axes  # innermost first, and followed by two of size 1
    Py_ssize_t count, operands, size

# How the result of a matrix product is cut into tasks.
cdef struct Blocking:
    Py_ssize_t rows, columns  # of a block; its columns are whole panels
    Py_ssize_t down, across  # the blocks in a matrix


cdef inline Nest make_nest(Kernel kernel, tuple shape, tuple strides, Py_ssize_t guide) except *:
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


cdef inline Axis take_rows(Nest* nest, Py_ssize_t matrix) noexcept nogil:
    """Remove the longest axis along which the operand `matrix` repeats, to serve as the rows of a product."""
    cdef Py_ssize_t index, longest = -1
    for index in range(nest.count):
        if not nest.axes[index].strides[matrix] and (longest < 0 or nest.axes[index].size > nest.axes[longest].size):
            longest = index
    return nest.axes[nest.count] if longest < 0 else take_axis(nest, longest)


cdef inline Blocking choose_blocking(
    Py_ssize_t matrices,
    Py_ssize_t rows,
    Py_ssize_t columns,
    Py_ssize_t mr,
    Py_ssize_t width,
    Py_ssize_t cached_rows,
    double reading_rows,
    double least_accumulators,
    bint long_rows,
) noexcept nogil:
    """Return enough blocks for the threads, of up to `cached_rows`, which stay cached while panels of `width` pass.

    A block has at least `least_accumulators` results, where reading a panel counts as `reading_rows` more rows.
    `long_rows` asks for wide blocks, on which the microkernel of an activation that follows is fastest.
    """
    cdef Blocking blocks
    cdef Py_ssize_t panels = ceil_div(columns, width), down = ceil_div(rows, max(8 * mr, cached_rows))
    if matrices * panels * down < ENOUGH_TASKS:
        down = max(down, min(ceil_div(ENOUGH_TASKS, matrices * panels), rows // (2 * mr)))
    blocks.rows = min(round_up(ceil_div(rows, down), mr), rows)
    blocks.down = ceil_div(rows, blocks.rows)
    cdef Py_ssize_t span = <Py_ssize_t>(least_accumulators / ((blocks.rows + reading_rows) * width))
    if long_rows:
        span = max(span, min(4, panels * blocks.down // ENOUGH_TASKS))
    blocks.columns = width * ceil_div(panels, ceil_div(panels, max(span, 1)))
    blocks.across = ceil_div(columns, blocks.columns)
    return blocks
