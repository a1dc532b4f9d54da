"""Concatenation as one pass over the result, seen as rows of bytes to which each input gives a part.

A task fills one block of the result. The stream's OpenMP threads each take a range of the blocks, and then help with
what is left of the others' (stream/threads.pxi). No two blocks overlap, so nothing needs a lock.
"""

cimport cython
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from weebill._kernels.ndarray cimport Array, fields
from weebill._kernels.stream cimport Call, Isa, Kernel, Operand, ceil_div
from weebill._kernels.views cimport uint8_rows

from weebill import costs

# They are looked up once, because the array function makes a kernel for each call.
cdef double COPY_BYTE = costs.COPY_BYTE, SCAN = costs.SCAN


cdef extern from "concat.h" nogil:
    struct ConcatMicrokernels "concat_microkernels":
        void (*copy)(uint8_t*, Py_ssize_t, const uint8_t*, Py_ssize_t, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*zip)(uint8_t*, Py_ssize_t, const uint8_t**, int, Py_ssize_t, int) noexcept nogil

cdef enum:
    MOST_AXES = 64
    TASK_BYTES = 16384
    LONG_ROW = 131072
    SQUARE_BYTES = 16  # the side of the squares that the zip microkernel transposes
    ZIP_BYTES = 64  # the most that the zip microkernel writes to one row

# What one input gives to each row of the result.
cdef struct Part:
    Py_ssize_t start, width, stride  # in bytes: where it lies in a row of the result; from one of its rows to the next
    Py_ssize_t operand
    Operand bound  # in place of an operand, if it has data

# A block of the result is some rows, and in each the bytes from `first` to `stop`.
cdef struct Block:
    Py_ssize_t row, rows, first, stop

# The geometry of the result, while a descriptor is being made.
cdef struct Frame:
    int ndim, axis, place  # `place` is that of the joined axis in `order`
    int[MOST_AXES] order  # the result's axes, outermost in memory first
    Py_ssize_t[MOST_AXES] shape
    Py_ssize_t itemsize, inner, capacity  # `inner` is the bytes of one step along the joined axis


cdef void order_axes(Frame* frame, const Py_ssize_t* strides) noexcept:
    cdef int place, axis
    for axis in range(frame.ndim):
        place = axis
        while place and strides[frame.order[place - 1]] < strides[axis]:
            frame.order[place] = frame.order[place - 1]
            place -= 1
        frame.order[place] = axis


cdef bint as_rows(const Frame* frame, Py_ssize_t length, const Py_ssize_t* strides, Py_ssize_t* stride) noexcept:
    """Whether an array, `length` long on the joined axis, is dense rows at even distances. It sets their `stride`."""
    cdef Py_ssize_t size, step = frame.itemsize
    cdef int place, axis
    cdef bint found = False
    stride[0] = 0
    for place in reversed(range(frame.ndim)):
        axis = frame.order[place]
        size = length if place == frame.place else frame.shape[axis]
        if size == 1:
            continue
        if place < frame.place and not found:
            found = True
            stride[0] = step = strides[axis]
        if strides[axis] != step:
            return False
        step *= size
    return stride[0] >= 0


cdef inline bint is_column(const Part* part) noexcept nogil:
    return part.width == part.stride and part.width in (1, 2, 4, 8)


cdef inline int columns_to_zip(const Block* block, const Part* parts, Py_ssize_t count) noexcept nogil:
    """Count the parts that are neighbouring columns of one width, and that make whole squares inside the block."""
    if not is_column(parts) or parts.start < block.first or block.rows * parts.width < SQUARE_BYTES:
        return 0
    cdef int found = 0, width = parts.width
    count = min(count, min(<Py_ssize_t>ZIP_BYTES, block.stop - parts.start) // width)
    while found < count and parts[found].width == width == parts[found].stride:
        if parts[found].start != parts.start + found * width:
            break
        found += 1
    return found - found % (SQUARE_BYTES // width)


cdef class Joining(Kernel):
    """A task fills a block of rows and bytes of the result, the first operand, from each part that meets it."""

    cdef const ConcatMicrokernels* microkernels
    cdef Part* parts  # or NULL, if the result is not rows
    cdef Py_ssize_t count, rows, stride, span, block_rows, block_bytes
    cdef readonly list others  # (index, start) of each input that is left to the caller, for its layout or its type

    cdef int begin(self, Isa isa, Frame* frame, const Py_ssize_t* strides) except -1:
        """Take the result's layout from its strides in bytes. The frame has its shape, axis, itemsize and capacity."""
        cdef int place, axis
        self.name, self.others = "concat", []
        self.microkernels = <const ConcatMicrokernels*>isa.microkernels("concat")
        order_axes(frame, strides)
        self.rows, frame.inner, frame.place = 1, frame.itemsize, frame.ndim
        for place in range(frame.ndim):
            axis = frame.order[place]
            if axis == frame.axis:
                frame.place = place
            elif place < frame.place:
                self.rows *= frame.shape[axis]
            else:
                frame.inner *= frame.shape[axis]
        if as_rows(frame, frame.shape[frame.axis], strides, &self.stride):
            self.parts = <Part*>self.table(frame.capacity, sizeof(Part))
        return 0

    cdef Part* add(
        self, const Frame* frame, Py_ssize_t index, Py_ssize_t start, Py_ssize_t length, const Py_ssize_t* strides
    ) except? NULL:
        """Take on an input, after those that lie before it, and return its part if it has one."""
        cdef Part part = Part(start * frame.inner, length * frame.inner, 0, 1 + index, Operand(NULL, 0))
        if not part.width or not self.rows:
            return NULL
        if not self.parts or not strides or not as_rows(frame, length, strides, &part.stride):
            self.others.append((index, start))
            return NULL
        self.parts[self.count] = part
        self.count += 1
        return &self.parts[self.count - 1]

    cdef void divide(self) noexcept:
        cdef Py_ssize_t index, columns = 0, nbytes = 0
        if not self.count:
            return
        for index in range(self.count):
            columns += is_column(&self.parts[index])
            nbytes += self.parts[index].width
        self.span = self.parts[self.count - 1].start + self.parts[self.count - 1].width
        if nbytes >= 256 * self.count:
            self.block_bytes = LONG_ROW
        elif 2 * columns > self.count:  # read several whole lines of each
            self.block_bytes = max(64, TASK_BYTES // self.rows // 64 * 64)
        else:  # no more rows than a set of the cache has ways
            self.block_bytes = TASK_BYTES // min(8, self.rows)
        self.block_bytes = min(self.block_bytes, self.span)
        self.block_rows = max(1, TASK_BYTES // self.block_bytes)
        if self.block_rows > 16:
            self.block_rows -= self.block_rows % 16
        self.tasks = ceil_div(self.rows, self.block_rows) * ceil_div(self.span, self.block_bytes)
        self.cost = self.rows * (COPY_BYTE * nbytes + SCAN * self.count)

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t down = ceil_div(self.rows, self.block_rows)
        cdef Py_ssize_t row = index % down * self.block_rows, first = index // down * self.block_bytes
        cdef Py_ssize_t stop = first + min(self.block_bytes, self.span - first)
        cdef Block block = Block(row, min(self.block_rows, self.rows - row), first, stop)
        cdef Py_ssize_t columns, part = self.part_at(first)
        while part < self.count and self.parts[part].start < stop:
            columns = columns_to_zip(&block, &self.parts[part], self.count - part)
            if columns:
                self.zip(call, block, &self.parts[part], columns)
            else:
                self.copy(call, &block, &self.parts[part])
            part += columns or 1
        return 0

    @cython.final
    cdef Py_ssize_t part_at(self, Py_ssize_t position) noexcept nogil:
        """Return the first part that ends after a position in the row."""
        cdef Py_ssize_t middle, low = 0, high = self.count - 1
        while low < high:
            middle = (low + high) // 2
            if self.parts[middle].start + self.parts[middle].width > position:
                high = middle
            else:
                low = middle + 1
        return low

    @cython.final
    cdef inline void copy(self, const Call* call, const Block* block, const Part* part) noexcept nogil:
        cdef uint8_t[:, ::1] y = uint8_rows(call.operands[0], self.rows, self.span, self.stride)
        cdef Py_ssize_t begin = max(block.first, part.start), end = min(block.stop, part.start + part.width)
        cdef const uint8_t* x = self.source(call, part, block.row, begin - part.start)
        self.microkernels.copy(&y[block.row, begin], self.stride, x, part.stride, block.rows, end - begin)

    @cython.final
    cdef void zip(self, const Call* call, Block block, const Part* parts, int count) noexcept nogil:
        """Interleave columns, in as many of the block's rows as make whole squares, and copy the rest."""
        cdef uint8_t[:, ::1] y = uint8_rows(call.operands[0], self.rows, self.span, self.stride)
        cdef const uint8_t* columns[ZIP_BYTES]
        cdef Py_ssize_t index, rest = block.rows % (SQUARE_BYTES // parts.width)
        for index in range(count):
            columns[index] = self.source(call, &parts[index], block.row, 0)
        self.microkernels.zip(&y[block.row, parts.start], self.stride, columns, count, block.rows - rest, parts.width)
        block.row, block.rows = block.row + block.rows - rest, rest
        for index in range(count if rest else 0):
            self.copy(call, &block, &parts[index])

    @cython.final
    cdef inline const uint8_t* source(
        self, const Call* call, const Part* part, Py_ssize_t row, Py_ssize_t column
    ) noexcept nogil:
        cdef Operand operand = part.bound if part.bound.data else call.operands[part.operand]
        cdef const uint8_t[:, ::1] x = uint8_rows(operand, self.rows, part.width, part.stride)
        return &x[row, column]


@cython.final
cdef class Concat(Joining):
    """Joins tensors along one axis, with any strides.

    Operands: the result, then the inputs. Each of those is given as (start, length, strides), in elements.
    """

    def __init__(self, Isa isa, Py_ssize_t itemsize, int axis, tuple shape, tuple y_strides, tuple inputs):
        cdef Frame frame
        cdef Py_ssize_t[MOST_AXES] strides
        cdef Py_ssize_t index, each
        if not 0 <= axis < len(shape) <= MOST_AXES:
            raise ValueError(f"cannot join on axis {axis} of {len(shape)}")
        frame.ndim, frame.axis, frame.itemsize, frame.capacity = len(shape), axis, itemsize, len(inputs)
        for each in range(frame.ndim):
            frame.shape[each], strides[each] = shape[each], y_strides[each] * itemsize
        self.begin(isa, &frame, strides)
        for index, (start, length, x_strides) in enumerate(inputs):
            for each in range(frame.ndim):
                strides[each] = x_strides[each] * itemsize
            self.add(&frame, index, start, length, strides)
        self.divide()


@cython.final
cdef class ConcatArrays(Joining):
    """Serves `weebill.concat`. It is bound to one call's inputs, since a key for them would cost more than it does.

    Its one operand is `out`.
    """

    cdef tuple arrays
    cdef readonly list near  # the inputs that are not wholly above or below `out` in memory

    def __init__(self, Isa isa, out, tuple arrays, int axis):
        cdef const Array* y = fields(out)
        cdef const Array* x
        cdef Frame frame
        cdef Part* part
        cdef Py_ssize_t index, start = 0
        cdef size_t[2] whole, own
        if not y or not 0 <= axis < y.ndim <= MOST_AXES:
            raise ValueError("out does not have that axis")
        frame.ndim, frame.axis, frame.itemsize, frame.capacity = y.ndim, axis, out.itemsize, len(arrays)
        memcpy(frame.shape, y.shape, y.ndim * sizeof(Py_ssize_t))
        self.arrays, self.near = arrays, []
        self.begin(isa, &frame, y.strides)
        extent(y, frame.itemsize, whole)
        for index in range(len(arrays)):
            x = fields(arrays[index])
            if not x or not fits(x, frame.ndim, frame.shape, axis) or x.shape[axis] > frame.shape[axis] - start:
                raise ValueError(f"arrays[{index}] does not fit out")
            if x.dtype == y.dtype or <object>x.dtype == <object>y.dtype:
                extent(x, frame.itemsize, own)
                part = self.add(&frame, index, start, x.shape[axis], x.strides)
                if part:
                    part.bound = Operand(x.data, own[1] - <size_t>x.data)
            else:
                extent(x, arrays[index].itemsize, own)
                self.add(&frame, index, start, x.shape[axis], NULL)
            if own[0] < whole[1] and whole[0] < own[1]:
                self.near.append(index)
            start += x.shape[axis]
        self.divide()


cdef inline bint fits(const Array* x, int ndim, const Py_ssize_t* shape, int axis) noexcept:
    cdef int each
    if x.ndim != ndim:
        return False
    for each in range(ndim):
        if each != axis and x.shape[each] != shape[each]:
            return False
    return True


cdef inline void extent(const Array* x, Py_ssize_t itemsize, size_t* ends) noexcept:
    """Set `ends` to the lowest address of an array, and to the one after its highest."""
    cdef int axis
    ends[0], ends[1] = <size_t>x.data, <size_t>x.data + itemsize
    for axis in range(x.ndim):
        ends[1 if x.strides[axis] > 0 else 0] += x.strides[axis] * (x.shape[axis] - 1)


def joined_length(tuple arrays, int axis):
    """Return the total length on an axis, or -1 unless all are arrays with the first one's dtype and other sizes."""
    cdef const Array* first = fields(arrays[0])
    cdef const Array* x
    cdef Py_ssize_t length = 0
    for array in arrays:
        x = fields(array)
        if not x or x.dtype != first.dtype or not 0 <= axis < x.ndim or not fits(x, first.ndim, first.shape, axis):
            return -1
        if <size_t>length + <size_t>x.shape[axis] > <size_t>-1 // 2:
            return -1
        length += x.shape[axis]
    return length
