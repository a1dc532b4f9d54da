# Symbols stand for the values that vary while a plan is recorded. Operators use them as they would the values.
#
# Whatever tells one value from another leaves a guard on the tape. A comparison guards its answer. Any use that needs
# the value itself, such as an index, a hash or a message, pins it: the plan then holds for that value alone.
#
# From tape.pxi: ADD, DIVIDE, EQUAL, FLOOR_DIVIDE, LESS, LESS_OR_EQUAL, MULTIPLY, PIN, REMAINDER, SUBTRACT, Tape,
# calculate, pack.

cimport cython
from cpython.object cimport Py_EQ, Py_GT, Py_LE, Py_LT, Py_NE

from operator import getitem, index as index_of

from numpy import asarray


cdef class Symbol:
    cdef Tape tape
    cdef Py_ssize_t slot
    cdef object value
    cdef dict terms  # of an integer
    cdef bint is_pinned

    cdef object pin(self):
        if not self.is_pinned:
            self.tape.record(PIN, self.tape.slot_of(self), 0)
            self.is_pinned = True
        return self.value

    def __hash__(self):
        return hash(self.pin())

    def __repr__(self):
        return repr(self.pin())

    def __format__(self, specification):
        return format(self.pin(), specification)

    def __richcmp__(self, other, int comparison):
        if comparison == Py_EQ or comparison == Py_NE:
            if self is other and self.terms is not None:
                return comparison == Py_EQ
            equal = operate(EQUAL, self, other)
            return equal if comparison == Py_EQ else not equal
        opcode = LESS if comparison == Py_LT or comparison == Py_GT else LESS_OR_EQUAL
        return operate(opcode, self, other) if comparison <= Py_LE else operate(opcode, other, self)


@cython.final
cdef class Size(Symbol):
    """A number: a size, or something worked out from sizes, such as a stride or a cost."""

    __array_ufunc__ = None

    def __add__(self, other):
        return operate(ADD, self, other)

    def __radd__(self, other):
        return operate(ADD, other, self)

    def __sub__(self, other):
        return operate(SUBTRACT, self, other)

    def __rsub__(self, other):
        return operate(SUBTRACT, other, self)

    def __mul__(self, other):
        return operate(MULTIPLY, self, other)

    def __rmul__(self, other):
        return operate(MULTIPLY, other, self)

    def __floordiv__(self, other):
        return operate(FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other):
        return operate(FLOOR_DIVIDE, other, self)

    def __mod__(self, other):
        return operate(REMAINDER, self, other)

    def __rmod__(self, other):
        return operate(REMAINDER, other, self)

    def __truediv__(self, other):
        return operate(DIVIDE, self, other)

    def __rtruediv__(self, other):
        return operate(DIVIDE, other, self)

    def __neg__(self):
        return operate(MULTIPLY, self, -1)

    def __abs__(self):
        return -self if self < 0 else self

    def __bool__(self):
        return not operate(EQUAL, self, 0)

    def __index__(self):
        return index_of(self.pin())

    def __int__(self):
        return int(self.pin())

    def __float__(self):
        return float(self.pin())


@cython.final
cdef class Proxy(Symbol):
    """Any other value, such as an array or a descriptor. Its attributes, items and calls are recorded."""

    def __getattr__(self, str name):
        if name.startswith("__"):
            raise AttributeError(name)
        return derive(getattr, self, name)

    def __getitem__(self, key):
        return derive(getitem, self, key)

    def __call__(self, *arguments):
        return self.tape.call(self, arguments, False)

    def __iter__(self):
        return iter([self[index] for index in range(len(self))])

    def __len__(self):
        return pinned(derive(len, self))

    def __bool__(self):
        return derive(bool, self)

    def __array__(self, dtype=None, copy=None):
        return asarray(self.pin(), dtype)


cdef object operate(int opcode, a, b):
    a, b = unless_pinned(a), unless_pinned(b)
    if isinstance(a, (Size, int, float)) and isinstance(b, (Size, int, float)):
        if type(a) is Size or type(b) is Size:
            return (<Symbol>(a if type(a) is Size else b)).tape.operate(opcode, a, b)
    elif opcode == EQUAL and (a is None or b is None):
        return False
    return calculate(opcode, pinned(a), pinned(b))


cdef inline object unless_pinned(value):
    return (<Symbol>value).value if isinstance(value, Symbol) and (<Symbol>value).is_pinned else value


cdef Symbol first_symbol(value):
    cdef Symbol symbol
    if isinstance(value, Symbol):
        return value
    if isinstance(value, tuple) or type(value) is list:
        for item in value:
            if type(item) is not int:
                symbol = first_symbol(item)
                if symbol is not None:
                    return symbol
    return None


cpdef bint varies(value) except -1:
    """Whether it is a symbol, or a tuple or a list with one somewhere inside."""
    return first_symbol(value) is not None


cpdef object pinned(value):
    """Return the value without symbols. The plan that is being recorded then holds for this value alone."""
    if isinstance(value, Symbol):
        return (<Symbol>value).pin()
    return pack(type(value), [pinned(item) for item in value]) if varies(value) else value


def derive(function, *arguments):
    """Return `function(*arguments)`. The function sees plain values and is called again for each new shape.

    So its branches make no guards. It must be a function of its arguments alone.
    """
    cdef Symbol symbol = first_symbol(arguments)
    return function(*arguments) if symbol is None else symbol.tape.call(function, arguments, False)


cdef tuple identities(tuple values):
    """Return the values in a form for a key. A symbol becomes its slot plus a half, which equals no size."""
    return tuple([(<Symbol>x).slot + 0.5 if isinstance(x, Symbol) else x for x in values]) if varies(values) else values
