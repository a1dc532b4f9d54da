# The tape: what a planning has worked out from sizes that vary, and the conditions under which its choices hold.
#
# Every value has a slot. An entry computes a slot from earlier ones, and a guard is an entry whose result must be what
# it was when it was recorded. To replay the tape on other inputs is to plan again without making any choice.
#
# From terms.pxi: combine_terms.
# From symbols.pxi: Proxy, Size, Symbol, varies.

cimport cython
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SetItem
from libc.stdint cimport int32_t

from numpy import bool_, ndarray

cdef enum:
    ADD, SUBTRACT, MULTIPLY, FLOOR_DIVIDE, REMAINDER, DIVIDE, LESS, LESS_OR_EQUAL, EQUAL, CALL, PACK, PIN

cdef enum:
    CONSTANT_BYTES = 32  # what a constant takes beside its place in the list of values

# An entry of a closed tape. The slots that a PACK gathers follow it in memory, and `b` is their number. A replay mostly
# finds the caches cold, and reads one such block far sooner than it would follow a list of objects.
cdef struct Operation:
    int32_t opcode, is_guard, result, a, b

cdef object UNSET = object()


@cython.final
@cython.no_gc
cdef class Entry:
    cdef int opcode
    cdef Py_ssize_t result, a, b
    cdef list items  # the slots that PACK gathers in a tuple of the type in `a`
    cdef bint is_guard, may_fail


cdef object compute(Entry entry, list values):
    cdef Py_ssize_t slot
    if entry.opcode == PACK:
        return pack(values[entry.a], [values[slot] for slot in entry.items])
    return calculate(entry.opcode, values[entry.a], values[entry.b])


cdef bytearray encode(list entries):
    """Return the entries as Operations."""
    cdef Entry entry
    cdef Py_ssize_t items = sum([len(entry.items or ()) for entry in entries])
    cdef bytearray code = bytearray(len(entries) * sizeof(Operation) + items * sizeof(int32_t))
    cdef Operation* operation = <Operation*><char*>code
    cdef int32_t* slots
    for entry in entries:
        operation[0] = Operation(entry.opcode, entry.is_guard, entry.result, entry.a, entry.b)
        slots = <int32_t*>(operation + 1)
        if entry.opcode == PACK:
            operation.b = len(entry.items)
            for slot in entry.items:
                slots[0] = slot
                slots += 1
        operation = <Operation*>slots
    return code


cdef object gather_slots(kind, list values, const int32_t* slots, Py_ssize_t count):
    cdef tuple items = PyTuple_New(count)
    cdef Py_ssize_t index
    for index in range(count):
        item = values[slots[index]]
        Py_INCREF(item)
        PyTuple_SetItem(items, index, item)
    return items if kind is tuple else list(items) if kind is list else new_tuple(kind, items)


cdef object calculate(int opcode, a, b):
    if opcode == ADD:
        return a + b
    elif opcode == SUBTRACT:
        return a - b
    elif opcode == MULTIPLY:
        return a * b
    elif opcode == FLOOR_DIVIDE:
        return a // b
    elif opcode == REMAINDER:
        return a % b
    elif opcode == DIVIDE:
        return a / b
    elif opcode == LESS:
        return a < b
    elif opcode == LESS_OR_EQUAL:
        return a <= b
    elif opcode == EQUAL:
        return a == b
    elif opcode == CALL:
        return a(*b)
    return a


cdef object new_tuple = (<object>tuple).__new__


cdef inline object pack(kind, list items):
    return tuple(items) if kind is tuple else items if kind is list else new_tuple(kind, items)


cdef bint same(a, b) except -1:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is ndarray:
        return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
    return a == b if type(a) is int else repr(a) == repr(b) and a == b  # 0.0 is not -0.0


@cython.final
cdef class Tape:
    cdef list values
    cdef list entries  # while it records
    cdef bytearray code  # once it is closed
    cdef Py_ssize_t inputs  # they have the first slots
    cdef dict found  # while it records: the slots of constants, and the results of entries and of polynomials
    cdef readonly Py_ssize_t nbytes

    def __init__(self):
        self.values, self.entries, self.found = [], [], {}

    def input(self, value):
        """Return a symbol for the next of the values that `replay` is given. Inputs come before all else."""
        assert len(self.values) == self.inputs
        self.inputs += 1
        return self.symbol(self.add(value), None)

    cdef Py_ssize_t add(self, value) except -1:
        assert self.found is not None, "a size has outlived its planning"
        self.values.append(value)
        return len(self.values) - 1

    cdef Symbol symbol(self, Py_ssize_t slot, dict terms):
        value = self.values[slot]
        cdef Symbol symbol = Size.__new__(Size) if isinstance(value, (int, float)) else Proxy.__new__(Proxy)
        symbol.tape, symbol.slot, symbol.value = self, slot, value
        if type(value) is int:
            symbol.terms = terms or {(slot,): 1}
            self.found[frozenset(symbol.terms.items())] = symbol
        return symbol

    cpdef Py_ssize_t slot_of(self, value) except -1:
        """Return the slot in which `replay` will leave this value. Tuples and lists may have symbols inside."""
        if isinstance(value, Symbol) and not (<Symbol>value).is_pinned:
            assert (<Symbol>value).tape is self and self.found is not None, "a size has outlived its planning"
            return (<Symbol>value).slot
        if isinstance(value, Symbol):
            value = (<Symbol>value).value
        elif self.inputs and varies(value):
            items = [self.slot_of(item) for item in value]
            return (<Symbol>self.record(PACK, self.slot_of(type(value)), 0, items)).slot
        elif not self.inputs:
            return self.add(value)
        key = (None, constant_key(value))
        slot = self.found.get(key)
        if slot is None:
            slot = self.found[key] = self.add(value)
        return slot

    cdef object record(self, int opcode, Py_ssize_t a, Py_ssize_t b, list items=None, dict terms=None):
        """Add an entry, and return a symbol for its result; or the result itself, if that becomes a guard."""
        key = (opcode, a, b) if items is None else (opcode, a, *items)
        result = self.found.get(key, UNSET)
        if result is not UNSET:
            return result
        cdef Entry entry = Entry.__new__(Entry)
        entry.opcode, entry.a, entry.b, entry.items = opcode, a, b, items
        result = compute(entry, self.values)
        entry.result = self.add(result)
        entry.is_guard = opcode == PIN or result is None or isinstance(result, (bool, bool_))
        self.entries.append(entry)
        if not entry.is_guard:
            result = self.symbol(entry.result, terms)
        self.found[key] = result
        return result

    cdef object operate(self, int opcode, a, b):
        cdef Py_ssize_t left = self.slot_of(a), right = self.slot_of(b)
        result = self.found.get((opcode, left, right), UNSET)
        if result is not UNSET:
            return result
        if FLOOR_DIVIDE <= opcode <= DIVIDE and not b:
            raise ZeroDivisionError("a size is divided by zero")
        cdef dict terms = None, first = terms_of(a), second = terms_of(b)
        if opcode <= REMAINDER and first is not None and second is not None:
            terms = combine_terms(opcode, first, second)
        if terms is None:
            return self.record(opcode, left, right)
        result = self.found.get(frozenset(terms.items())) if any(terms) else terms.get((), 0)
        if result is None:
            return self.record(opcode, left, right, None, terms)
        self.found[opcode, left, right] = result
        return result

    cdef object call(self, function, tuple arguments, bint may_fail):
        """Record a call. With `may_fail`, a replay makes it even if nothing needs its result."""
        cdef Py_ssize_t left = self.slot_of(function), right = self.slot_of(arguments), count = len(self.entries)
        result = self.record(CALL, left, right)
        if len(self.entries) > count:
            (<Entry>self.entries[count]).may_fail = may_fail
        return result

    def close(self, list wanted):
        """Stop recording, and return the slots' values. What is not `wanted` goes, and guards move to the front."""
        cdef list values = self.values, needs = [0] * len(values), early = [], late = []
        cdef Py_ssize_t slot
        cdef int need
        cdef Entry entry
        self.found = None
        for slot in wanted:
            needs[slot] = 1
        for entry in reversed(self.entries):
            need = 2 if entry.is_guard else max(<int>needs[entry.result], <int>entry.may_fail)
            if need:
                (early if need == 2 else late).append(entry)
                for slot in [entry.a, entry.b, *(entry.items or ())]:
                    needs[slot] = max(<int>needs[slot], need)
        self.values = [values[slot] if needs[slot] and slot >= self.inputs else None for slot in range(len(values))]
        for entry in self.entries:
            self.values[entry.result] = values[entry.result] if entry.is_guard else None
        self.code, self.entries = encode((late + early)[::-1]), None
        self.nbytes = len(self.code) + footprint(self.values) + CONSTANT_BYTES * len(self.values)
        return values

    def replay(self, list inputs):
        """Return the slots' values for other inputs, or None if a guard does not hold."""
        cdef list values = list(self.values)
        cdef const char* position = self.code
        cdef const char* end = position + len(self.code)
        cdef const Operation* operation
        assert len(inputs) == self.inputs
        values[:self.inputs] = inputs
        while position < end:
            operation = <const Operation*>position
            position += sizeof(Operation)
            if operation.opcode == PACK:
                result = gather_slots(values[operation.a], values, <const int32_t*>position, operation.b)
                position += operation.b * sizeof(int32_t)
            else:
                result = calculate(operation.opcode, values[operation.a], values[operation.b])
            if not operation.is_guard:
                values[operation.result] = result
            elif not same(result, values[operation.result]):
                return None
        return values


cdef object constant_key(value):
    """Return a key that is equal only for constants that can stand for each other."""
    if type(value) is int or type(value) is str:
        return value
    if isinstance(value, tuple):
        return (type(value), *[constant_key(item) for item in value])
    return (float, repr(value)) if type(value) is float else (id(value),)


cdef dict terms_of(value):
    if isinstance(value, Symbol):
        return (<Symbol>value).terms
    return ({(): value} if value else {}) if type(value) is int else None


cpdef Py_ssize_t footprint(key) except -1:
    """Return the memory of a key, as if it shared nothing and a third of its items were numbers of their own."""
    cdef Py_ssize_t nbytes = 48
    for item in key:
        nbytes += 20
        if isinstance(item, tuple):
            nbytes += footprint(item)
        elif type(item) is bytes:
            nbytes += 40 + len(item)
    return nbytes
