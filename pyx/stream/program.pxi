# A plan's steps in the form that the stream runs, and where their operands lie.

cdef struct Place:
    Py_ssize_t slot, offset  # a constant's offset is its address
    Py_ssize_t before, nbytes  # the bytes of its buffer before the first element, and from there on

cdef struct Step:
    PyObject* kernel  # NULL for a step that runs Python
    const Place* places
    Py_ssize_t count


cdef Operand address_of(array) except *:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    cdef Operand operand = Operand(<char*>view.buf, reach(&view, 1))
    PyBuffer_Release(&view)
    return operand


cdef Py_ssize_t reach(const Py_buffer* view, int direction) noexcept nogil:
    """How many bytes an array spans from its first element: upwards, or with direction -1 downwards."""
    cdef Py_ssize_t nbytes = view.itemsize if direction > 0 else 0
    cdef int axis
    if view.len == 0:
        return 0
    for axis in range(view.ndim):
        nbytes += max(0, direction * view.strides[axis]) * (view.shape[axis] - 1)
    return nbytes


@cython.final
cdef class Program:
    """The steps of a plan, with each operand as an offset into the arena, a constant, or one of a run's arrays."""

    cdef Step* steps
    cdef Place* places
    cdef Py_ssize_t count, most_operands, slots
    cdef double shared_cost
    cdef readonly double cost
    cdef list constants
    cdef readonly list actions, nodes
    cdef readonly Py_ssize_t tensor_bytes, scratch_bytes, nbytes

    def __init__(self, list steps, Py_ssize_t tensor_bytes):
        cdef Py_ssize_t total = sum([len(step[1]) for step in steps])
        cdef Step* entry
        cdef Place* place
        self.steps = <Step*>allocate(len(steps), sizeof(Step))
        place = self.places = <Place*>allocate(total, sizeof(Place))
        self.actions, self.nodes, self.constants = [], [], []
        self.tensor_bytes = tensor_bytes
        for action, operands, node in steps:
            entry = &self.steps[self.count]
            self.count += 1
            self.actions.append(action)
            self.nodes.append(node)
            if not isinstance(action, Kernel):
                self.cost += action.cost
                continue
            self.cost += STEP_COST + (<Kernel>action).cost
            entry[0] = Step(<PyObject*>action, place, len(operands))
            self.most_operands = max(self.most_operands, entry.count)
            self.scratch_bytes = max(self.scratch_bytes, scratch_pitch(<Kernel>action))
            if is_shared(entry.kernel):
                self.shared_cost += (<Kernel>action).cost
            for tensor in operands:
                place[0] = Place(CONSTANT, 0, 0, 0) if tensor is None else self.locate(tensor)
                place += 1
        self.nbytes = 512 + self.count * (sizeof(Step) + 18) + total * sizeof(Place) + 9 * len(self.constants)

    def __dealloc__(self):
        wb_free(self.steps)
        wb_free(self.places)

    cdef Place locate(self, tensor) except *:
        buffer = tensor.buffer
        cdef Py_ssize_t offset = tensor.offset
        cdef Py_ssize_t start = buffer.offset, nbytes = buffer.nbytes
        cdef Place place = Place(buffer.slot, start + offset, offset, nbytes - offset)
        self.slots = max(self.slots, place.slot + 1)
        if place.slot == CONSTANT and buffer.array is not None:
            self.constants.append(buffer.array)
            place.offset = <Py_ssize_t>(address_of(buffer.array).data + offset)
        return place


cdef inline bint is_shared(PyObject* kernel) noexcept nogil:
    return (<Kernel>kernel).tasks > 1 and (<Kernel>kernel).cost >= SHARED_STEP


cdef inline Py_ssize_t scratch_pitch(Kernel kernel) noexcept:
    return round_up(kernel.scratch_bytes, LINE) + WB_GUARD


def overlap(a, b):
    """Whether the memory that one array spans meets another's."""
    cdef Py_buffer[2] views
    cdef size_t[2] low, high
    cdef int index
    for index in range(2):
        PyObject_GetBuffer(b if index else a, &views[index], PyBUF_STRIDES)
        low[index] = <size_t>views[index].buf - reach(&views[index], -1)
        high[index] = <size_t>views[index].buf + reach(&views[index], 1)
        PyBuffer_Release(&views[index])
    return max(low[0], low[1]) < min(high[0], high[1])
