# The short way through a call that is like the one before it, which is how a deployed model is called.

cdef struct Layout:  # of an input or an output
    PyObject* dtype
    int ndim
    Py_ssize_t* shape
    size_t nbytes
    const char* value  # of an input whose bytes are part of the plan's key, or NULL
    size_t address  # of the caller's array, when overlaps were last ruled out; or 0, for a fresh output


@cython.final
cdef class WarmCall:
    """Runs one plan, a single segment of kernels, for any feed and `out` whose arrays are laid out as it needs.

    `run` returns None for any other call, and so for any that is wrong. The executor then converts, plans or explains.
    """

    cdef Stream stream
    cdef Meter budget
    cdef Program program
    cdef object cache, presenter
    cdef list names, held
    cdef Layout* layouts
    cdef Py_ssize_t inputs, count, arena_bytes, unchecked_bytes
    cdef bint is_apart  # the arrays at the layouts' addresses do not overlap

    def __init__(self, executor, plan, schedule, list names, list arrays):
        """`names` are those of the outputs, and `arrays` are inputs that have this plan."""
        cdef Py_ssize_t index, axis
        cdef Layout* layout
        self.stream, self.budget, self.cache = executor.stream, executor.budget, executor.cache
        self.program, self.arena_bytes, self.unchecked_bytes = plan.program, plan.arena_bytes, executor.unchecked_bytes
        self.names, self.presenter = [*schedule.start.names, *names], schedule.presenter
        self.inputs, self.count = len(arrays), len(self.names)
        cdef list kinds = [(x.shape, x.dtype) for x in arrays] + plan.fresh
        self.held = [kinds]
        self.layouts = <Layout*>allocate(self.count, sizeof(Layout))
        for index in range(self.count):
            layout = &self.layouts[index]
            shape, dtype = kinds[index]
            layout.dtype, layout.ndim, layout.nbytes = <PyObject*>dtype, len(shape), dtype.itemsize
            layout.shape = <Py_ssize_t*>allocate(layout.ndim, sizeof(Py_ssize_t))
            for axis in range(layout.ndim):
                layout.shape[axis] = shape[axis]
                layout.nbytes *= layout.shape[axis]
            if index < self.inputs and schedule.start.by_value[index]:
                value = arrays[index].tobytes()
                self.held.append(value)
                layout.value = PyBytes_AsString(value)

    def __dealloc__(self):
        cdef Py_ssize_t index
        for index in range(self.count if self.layouts else 0):
            wb_free(self.layouts[index].shape)
        wb_free(self.layouts)

    def run(self, feed, out, Cancellation cancellation):
        """Return the outputs, or None. The caller has the engine's lock."""
        if self.stream.running or type(feed) is not dict or len(<dict>feed) != self.inputs:
            return None
        if out is not None and (type(out) is not dict or self.presenter is not None):
            return None
        cdef list arrays = self.given_arrays(feed, out)
        if arrays is None or (out is not None and not self.lie_apart(arrays)):
            return None
        self.cache.plan_hits += 1
        self.stream.begin(cancellation)
        try:
            self.add_fresh(arrays)
            self.stream.launch(self.program, arrays, None)
            del arrays[:self.inputs]
            return arrays if self.presenter is None else self.presenter(arrays)
        finally:
            self.stream.settle()
            self.budget.settle()

    cdef list given_arrays(self, dict feed, dict out):
        """Return the inputs and then the outputs, with None for those that are not in `out`; or None if one differs."""
        cdef list arrays = [None] * self.count
        cdef Py_ssize_t index, given = 0
        for index in range(self.inputs):
            array = arrays[index] = feed.get(self.names[index])
            if not has_layout(array, &self.layouts[index], 0):
                return None
        if out is None:
            return arrays
        for index in range(self.inputs, self.count):
            array = arrays[index] = out.get(self.names[index])
            if array is not None:
                given += 1
                if not has_layout(array, &self.layouts[index], WRITEABLE):
                    return None
        return arrays if given == len(out) else None

    cdef bint lie_apart(self, list arrays) except -1:
        """Whether no output overlaps another array. The verdict holds for as long as the addresses stay."""
        cdef Py_ssize_t index
        cdef size_t start
        for index in range(self.count):
            start = 0 if arrays[index] is None else <size_t>fields(arrays[index]).data
            if start != self.layouts[index].address:
                self.layouts[index].address, self.is_apart = start, False
        if not self.is_apart:
            self.is_apart = not self.outputs_overlap()
        return self.is_apart

    cdef bint outputs_overlap(self) except -1:
        cdef Span* spans = <Span*>allocate(self.count, sizeof(Span))
        cdef Py_ssize_t index, count = 0
        cdef size_t reach = 0, reach_of_outputs = 0
        cdef bint found = False
        for index in range(self.count):
            if self.layouts[index].address and self.layouts[index].nbytes:
                spans[count] = Span(self.layouts[index].address, self.layouts[index].address, index)
                spans[count].stop += self.layouts[index].nbytes
                count += 1
        qsort(spans, count, sizeof(Span), by_start)
        for index in range(count):
            found |= spans[index].start < (reach_of_outputs if spans[index].position < self.inputs else reach)
            reach = max(reach, spans[index].stop)
            if spans[index].position >= self.inputs:
                reach_of_outputs = max(reach_of_outputs, spans[index].stop)
        wb_free(spans)
        return found

    cdef int add_fresh(self, list arrays) except -1:
        """Make the outputs that the caller has not given, if the budget has room for them and for the arena."""
        cdef Py_ssize_t index, nbytes = 0
        cdef const Layout* layout
        for index in range(self.inputs, self.count):
            nbytes += self.layouts[index].nbytes if arrays[index] is None else 0
        if nbytes > self.unchecked_bytes or not self.stream.holds(self.arena_bytes):
            self.budget.make_room(self.arena_bytes, nbytes)
        outer = self.budget.start_outputs(nbytes)
        try:
            for index in range(self.inputs, self.count):
                if arrays[index] is None:
                    layout = &self.layouts[index]
                    arrays[index] = new_array(<object>layout.dtype, layout.ndim, layout.shape)
        finally:
            self.budget.finish_outputs(outer)
        return 0


cdef bint has_layout(array, const Layout* layout, int flags) except -1:
    if type(array) is not ndarray:
        return False
    cdef const Array* x = fields(array)
    cdef int axis
    if ~x.flags & (C_CONTIGUOUS | ALIGNED | flags) or x.ndim != layout.ndim:
        return False
    for axis in range(x.ndim):
        if x.shape[axis] != layout.shape[axis]:
            return False
    if x.dtype != layout.dtype and <object>x.dtype != <object>layout.dtype:
        return False
    return not layout.value or memcmp(x.data, layout.value, layout.nbytes) == 0
