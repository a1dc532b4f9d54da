# A plan's steps in the form that the stream runs, and where their operands lie.

from weebill._kernels.place cimport Place


cdef struct Step:
    PyObject* kernel  # NULL for a step that runs Python
    const Place* places
    Py_ssize_t count
    bint jumps
    double trip_cost  # of a jump back, if the program's cost does not hold the trips that it starts


@cython.final
cdef class Program:
    """The steps of a plan, with each operand as an offset into the arena, a constant, or one of a run's arrays."""

    cdef Step* steps
    cdef Py_ssize_t count, most_operands, slots
    cdef double shared_cost
    cdef bint has_loop
    cdef readonly double cost
    cdef object places, constants
    cdef readonly list actions, nodes
    cdef readonly Py_ssize_t tensor_bytes, scratch_bytes, nbytes, numpy_steps

    def __init__(self, list actions, list nodes, list counts, bytearray places, constants, Py_ssize_t tensor_bytes):
        """`places` are those of all the steps, which have `counts` operands. `constants` is only kept alive."""
        cdef const Place* place = <Place*><char*>places
        cdef Py_ssize_t index, count
        self.steps = <Step*>allocate(len(actions), sizeof(Step))
        self.actions, self.nodes, self.places, self.constants = actions, nodes, places, constants
        self.tensor_bytes = tensor_bytes
        for index in range(len(places) // sizeof(Place)):
            self.slots = max(self.slots, place[index].slot + 1)
        for action in actions:
            count = counts[self.count]
            self.steps[self.count] = Step(NULL, place, count, type(action) is Jump, 0)
            self.count += 1
            place += count
            if not isinstance(action, Kernel):
                self.cost += action.cost
                self.numpy_steps += 1
                continue
            self.steps[self.count - 1].kernel = <PyObject*>action
            self.cost += STEP_COST + (<Kernel>action).cost
            self.most_operands = max(self.most_operands, count)
            self.scratch_bytes = max(self.scratch_bytes, scratch_pitch(<Kernel>action))
            if is_shared(<PyObject*>action):
                self.shared_cost += (<Kernel>action).cost
            if type(action) is Jump and (<Jump>action).distance <= 0:
                self.has_loop = True
        if self.has_loop:
            self.count_trips()
        self.nbytes = 640 + self.count * (sizeof(Step) + 18) + len(places) * 5 // 4

    cdef int count_trips(self) except -1:
        """Work the costs out again, with each loop's as many times as it is sure to run."""
        cdef list before = []
        cdef Py_ssize_t index
        cdef double cost, shared_cost
        cdef Jump jump
        self.cost = self.shared_cost = 0
        for index, action in enumerate(self.actions):
            before.append((self.cost, self.shared_cost))
            self.cost += STEP_COST + action.cost
            if self.steps[index].kernel and is_shared(<PyObject*>action):
                self.shared_cost += action.cost
            if self.steps[index].jumps and (<Jump>action).distance <= 0:
                jump = action
                cost, shared_cost = before[index + jump.distance]
                if jump.is_counted:
                    self.cost += (jump.trips - 1) * (self.cost - cost)
                    self.shared_cost += (jump.trips - 1) * (self.shared_cost - shared_cost)
                else:
                    self.steps[index].trip_cost = self.cost - cost
        return 0

    def __dealloc__(self):
        wb_free(self.steps)

    cdef call_python(self, Py_ssize_t index, arena, list arrays):
        """Run a step that is no kernel. It gets the memory and the offset of each operand, or None for a constant."""
        cdef const Step* step = &self.steps[index]
        cdef const Place* place
        cdef list operands = []
        for operand in range(step.count):
            place = &step.places[operand]
            memory = None if place.slot == CONSTANT else arena if place.slot == ARENA else arrays[place.slot]
            operands.append((memory, place.offset))
        self.actions[index](operands)


cdef inline bint is_shared(PyObject* kernel) noexcept nogil:
    return (<Kernel>kernel).tasks > 1 and (<Kernel>kernel).cost >= SHARED_STEP


cdef inline Py_ssize_t scratch_pitch(Kernel kernel) noexcept:
    return round_up(kernel.scratch_bytes, LINE) + WB_GUARD
