# The steps of a symbolic plan, with what varies as slots of its tape. For each shape it makes a program.
#
# From tape.pxi: Tape.
# From symbols.pxi: Symbol.
# From tensor.pxi: Buffer, NOWHERE, Tensor.
# From offsets.pxi: ALIGNMENT, Arena, Hole, give, take.

cimport cython

from weebill._kernels.place cimport Place
from weebill._kernels.stream cimport ARENA, CONSTANT

from weebill._kernels.stream import GUARD_BYTES, Kernel, Program, address

cdef struct Number:
    Py_ssize_t slot, value  # the slot of the tape that holds it; or -1, and the number itself

cdef struct Region:  # a buffer
    Py_ssize_t slot
    Number nbytes
    Number address  # of a constant; the slot holds its array
    Py_ssize_t donor  # the region whose place in the arena it takes, or -1
    Py_ssize_t size, start  # in the program that is being made

cdef struct Use:  # an operand
    Py_ssize_t region  # or -1 for an omitted one
    Number offset


@cython.final
cdef class Template:
    cdef bytearray regions, uses, events  # an event is twice the number of a region, and one more for its end
    cdef list actions, nodes, counts, constants
    cdef list varying  # the actions that come from the tape, as a position and a slot
    cdef readonly list slots  # all those that it reads
    cdef readonly set descriptors  # and those among them that hold one
    cdef readonly Py_ssize_t nbytes

    def __init__(self, list steps, Tape tape):
        cdef list buffers = []
        cdef Tensor tensor
        self.actions, self.nodes, self.counts, self.constants, self.varying, self.slots = [], [], [], [], [], []
        self.descriptors = set()
        self.uses = bytearray(sum([len(step[1]) for step in steps]) * sizeof(Use))
        cdef Use* use = <Use*><char*>self.uses
        for action, operands, node in steps:
            if isinstance(action, Symbol):
                self.varying.append((len(self.actions), self.number(action, tape).slot))
                if isinstance((<Symbol>action).value, Kernel):
                    self.descriptors.add(self.slots[-1])
            self.actions.append(None if isinstance(action, Symbol) else action)
            self.nodes.append(node)
            self.counts.append(len(operands))
            for tensor in operands:
                if tensor is None or tensor.buffer is NOWHERE:
                    use.region = -1
                else:
                    # Constants are shared with other plans, which may be in the making, so they get no number.
                    if tensor.buffer.number < 0:
                        use.region = len(buffers)
                        buffers.append(tensor.buffer)
                        if tensor.buffer.slot != CONSTANT:
                            tensor.buffer.number = use.region
                    else:
                        use.region = tensor.buffer.number
                    use.offset = self.number(tensor.offset, tape)
                use += 1
        self.describe(buffers, len(steps), tape)
        self.nbytes = len(self.regions) + len(self.uses) + len(self.events) + 24 * len(steps) + 600
        self.nbytes += 8 * (len(self.constants) + len(self.slots)) + 100 * len(self.varying)

    cdef Number number(self, value, Tape tape) except *:
        if not isinstance(value, Symbol):
            return Number(-1, value)
        self.slots.append(tape.slot_of(value))
        return Number(self.slots[-1], 0)

    cdef int describe(self, list buffers, Py_ssize_t steps, Tape tape) except -1:
        cdef Buffer buffer, donor
        self.regions = bytearray(len(buffers) * sizeof(Region))
        cdef Region* region = <Region*><char*>self.regions
        for buffer in buffers:
            region.slot, region.nbytes, region.donor = buffer.slot, self.number(buffer.nbytes, tape), -1
            if isinstance(buffer.array, Symbol):
                region.address = self.number(buffer.array, tape)
            elif buffer.array is not None:
                self.constants.append(buffer.array)
                region.address = Number(-1, address(buffer.array))
            for donor in buffer.donors or () if buffer.slot == ARENA else ():
                if donor.slot == ARENA and donor.first < donor.last == buffer.first and not donor.inherited:
                    donor.inherited, region.donor = True, donor.number
                    break
            buffer.donors = None
            region += 1
        # At one step, births come before deaths: an output may lie on an input only where the kernel allows it.
        cdef list times = [[] for _ in range(2 * steps)]
        for buffer in buffers:
            if buffer.slot == ARENA:
                times[2 * buffer.first].append(2 * buffer.number)
                if not buffer.inherited:
                    times[2 * buffer.last + 1].append(2 * buffer.number + 1)
        cdef list events = [event for time in times for event in time]
        self.events = bytearray(len(events) * sizeof(Py_ssize_t))
        for index, event in enumerate(events):
            (<Py_ssize_t*><char*>self.events)[<Py_ssize_t>index] = event
        return 0

    def program(self, list values):
        """Return the program for these values of the tape's slots."""
        cdef list actions = list(self.actions), constants = []
        cdef Region* regions = <Region*><char*>self.regions
        cdef Region* region
        cdef Py_ssize_t index, offset, count = len(self.uses) // sizeof(Use)
        cdef double total = 0
        for position, slot in self.varying:
            actions[position] = values[slot]
        for index in range(len(self.regions) // sizeof(Region)):
            region = &regions[index]
            region.size, region.start = evaluate(region.nbytes, values), 0
            total += region.size if region.slot == ARENA else 0
            if region.slot == CONSTANT and region.address.slot >= 0:
                constants.append(values[region.address.slot])
                region.start = address(constants[-1])
            elif region.slot == CONSTANT:
                region.start = region.address.value
        if total >= 2.0**62:
            raise MemoryError(f"its tensors take {total:.0f} bytes")
        cdef Py_ssize_t tensor_bytes = <object>self.assign_offsets()

        cdef bytearray places = bytearray(count * sizeof(Place))
        cdef Place* place = <Place*><char*>places
        cdef const Use* uses = <Use*><char*>self.uses
        for index in range(count):
            if uses[index].region < 0:
                place[index] = Place(CONSTANT, 0, 0, 0)
            else:
                region, offset = &regions[uses[index].region], evaluate(uses[index].offset, values)
                place[index] = Place(region.slot, region.start + offset, offset, region.size - offset)
        return Program(actions, self.nodes, self.counts, places, (self.constants, constants), tensor_bytes)

    cdef long long assign_offsets(self) except -1:
        """Set the start of each region in the arena, and return the arena's size."""
        cdef Region* regions = <Region*><char*>self.regions
        cdef Region* region
        cdef const Py_ssize_t* events = <Py_ssize_t*><char*>self.events
        cdef Py_ssize_t index, count = len(self.events) // sizeof(Py_ssize_t)
        cdef long long nbytes, guard = GUARD_BYTES
        cdef bytearray holes = bytearray((count + 1) * sizeof(Hole))
        cdef Arena arena = Arena(<Hole*><char*>holes, 0, 0)
        for index in range(count):
            region = &regions[events[index] // 2]
            nbytes = (<long long>region.size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT + guard
            if not region.size:
                continue
            if events[index] & 1:
                give(&arena, region.start, nbytes)
            else:
                region.start = take(&arena, nbytes) if region.donor < 0 else regions[region.donor].start
        return arena.size


cdef inline Py_ssize_t evaluate(Number number, list values) except? -1:
    return number.value if number.slot < 0 else values[number.slot]
