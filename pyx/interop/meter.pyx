"""An allocation handler for NumPy. It counts arrays, so that one can be refused before it exists, and recycles them."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy, memset, strcpy

from importlib import import_module

import numpy

from weebill.errors import MemoryLimitError


cdef extern from "machine.h" nogil:
    const int WB_GUARD
    void wb_write(uint32_t* word, uint32_t value)
    bint wb_exchange(uint32_t* word, uint32_t expected, uint32_t value)

cdef extern from "pythread.h" nogil:
    unsigned long PyThread_get_thread_ident()

include "recycling.pxi"

cdef struct Allocator:  # NumPy's PyDataMemAllocator
    void* context
    void* (*malloc)(void* context, size_t size) noexcept nogil
    void* (*calloc)(void* context, size_t count, size_t size) noexcept nogil
    void* (*realloc)(void* context, void* memory, size_t size) noexcept nogil
    void (*free)(void* context, void* memory, size_t size) noexcept nogil

# NumPy's PyDataMem_Handler, then our own fields. Arrays keep it alive through its capsule, but not the meter.
cdef struct Handler:
    char[127] name
    uint8_t version
    Allocator allocator
    PyObject* meter  # NULL unless it is counting
    unsigned long thread  # the only one that is counted, and that so touches the counts
    double used, unasked
    bint recycles
    Pool pool

cdef enum:
    ARRAY_OVERHEAD = 128
    HEADER_BYTES = 16  # which keeps malloc's alignment
    MOST_AXES = 64
    UNASKED_BYTES = 64 * 1024
    NEW_FROM_DESCR = 94  # places in NumPy's table of C functions, which never move
    SET_HANDLER = 304
    GET_HANDLER = 305
    DEFAULT_HANDLER = 306

ctypedef object (*HandlerSetter)(object handler)
ctypedef object (*HandlerGetter)()
ctypedef object (*ArrayMaker)(
    object kind, object dtype, int ndim, const Py_ssize_t* shape, void* strides, void* data, int flags, void* base
)

cdef object ndarray = numpy.ndarray
cdef str numpy_core = "numpy.core" if numpy.__version__[:2] == "1." else "numpy._core"
cdef object api_capsule = import_module(f"{numpy_core}._multiarray_umath")._ARRAY_API
cdef void** numpy_api = <void**>PyCapsule_GetPointer(api_capsule, NULL)
cdef Allocator plain = handler_in(<object>(<PyObject**>numpy_api[DEFAULT_HANDLER])[0]).allocator


cdef Handler* handler_in(capsule) except NULL:
    return <Handler*>PyCapsule_GetPointer(capsule, "mem_handler")


cdef void free_handler(capsule) noexcept:
    cdef Handler* handler = <Handler*>PyCapsule_GetPointer(capsule, "mem_handler")
    shrink(&handler.pool, 0)
    PyMem_Free(handler)


cdef inline bint is_counting(const Handler* handler) noexcept nogil:
    return handler.meter and handler.thread == PyThread_get_thread_ident()


cdef bint admit(Handler* handler, double size) noexcept nogil:
    if not is_counting(handler):
        return True
    handler.unasked += size + ARRAY_OVERHEAD
    if handler.unasked > UNASKED_BYTES:
        with gil:
            if handler.meter and not ask(<Meter>handler.meter, size):
                return False
    handler.used += size + ARRAY_OVERHEAD
    return True


cdef void* metered(Handler* handler, double size, size_t nbytes, bint zeroed) noexcept nogil:
    if not admit(handler, size) or size > PY_SSIZE_T_MAX:
        return NULL
    return allocate(&handler.pool if handler.recycles and not WB_GUARD else NULL, nbytes, zeroed)


cdef void* metered_malloc(void* handler, size_t size) noexcept nogil:
    return metered(<Handler*>handler, size, size, False)


cdef void* metered_calloc(void* handler, size_t count, size_t size) noexcept nogil:
    return metered(<Handler*>handler, <double>count * size, count * size, True)


cdef void* metered_realloc(void* handler, void* memory, size_t size) noexcept nogil:
    cdef void* moved = metered_malloc(handler, size)
    if moved and memory:
        memcpy(moved, memory, min(size, capacity_of(memory)))
        metered_free(handler, memory, capacity_of(memory))
    return moved


cdef void metered_free(void* handler, void* memory, size_t size) noexcept nogil:
    if memory:
        if is_counting(<Handler*>handler):
            (<Handler*>handler).used = max(0.0, (<Handler*>handler).used - size - ARRAY_OVERHEAD)
        give_back(&(<Handler*>handler).pool, memory)


cdef object new_array(dtype, int ndim, const Py_ssize_t* shape):
    """Return what `numpy.empty` would, in a third of its time."""
    Py_INCREF(dtype)  # the array takes this reference
    return (<ArrayMaker>numpy_api[NEW_FROM_DESCR])(ndarray, dtype, ndim, shape, NULL, NULL, 0, NULL)


cdef int charge(double size) except -1:
    """Count memory that is not an array towards this thread's meter, if it has one."""
    capsule = (<HandlerGetter>numpy_api[GET_HANDLER])()
    cdef Handler* handler = handler_in(capsule)
    if handler.allocator.malloc == metered_malloc and not admit(handler, size):
        raise MemoryError(f"Unable to allocate a table of {size:.0f} bytes")
    return 0


@cython.no_gc_clear  # the capsule owns the handler, which __dealloc__ writes to
cdef class Meter:
    """Inside `with meter`, counts the arrays that this thread makes, and asks `allow` after every 64 kB of them.

    If it `keeps_memory`, the large arrays from `new_arrays` are recycled. While `recycles` is set, all are.
    """

    def __cinit__(self):
        self.memory = PyMem_Calloc(1, sizeof(Handler))
        if not self.memory:
            raise MemoryError
        cdef Handler* handler = own(self)
        strcpy(handler.name, "weebill")
        handler.version = 1
        handler.allocator = Allocator(handler, metered_malloc, metered_calloc, metered_realloc, metered_free)
        self.capsule = PyCapsule_New(handler, "mem_handler", free_handler)

    def __dealloc__(self):
        if self.memory:
            own(self).meter = NULL
            end_run(&own(self).pool, False)

    @property
    def used(self):
        """The bytes of the arrays that were made since the outermost `with` began, and still live."""
        return int(own(self).used) if self.depth else 0

    @property
    def idle_bytes(self):
        """The memory of freed arrays that is kept for later ones."""
        return own(self).pool.idle_bytes

    @property
    def recycles(self):
        return own(self).recycles

    @recycles.setter
    def recycles(self, bint value):
        own(self).recycles = value and self.keeps_memory

    def forget(self, double nbytes):
        """Stop counting bytes that are counted elsewhere from now on."""
        own(self).used = max(0.0, own(self).used - nbytes)

    def allow(self, nbytes, recent):
        """Raise to refuse an array of `nbytes`. With it, `recent` bytes have been asked for since the last call."""

    def new_arrays(self, list kinds, double nbytes):
        """Return an uninitialised array for each pair of a shape and a type of numbers. They have `nbytes` in all."""
        cdef Py_ssize_t[MOST_AXES] sizes
        cdef Py_ssize_t axis
        cdef list arrays = []
        cdef tuple shape
        outer = self.start_outputs(nbytes)
        try:
            for shape, dtype in kinds:
                for axis in range(min(len(shape), <Py_ssize_t>MOST_AXES)):
                    sizes[axis] = shape[axis]
                arrays.append(new_array(dtype, len(shape), sizes))
        finally:
            self.finish_outputs(outer)
        return arrays

    cdef object start_outputs(self, double nbytes):
        """Recycle the arrays that are made until `finish_outputs`, which takes what this returns."""
        if self.depth or not self.keeps_memory or nbytes < LEAST_RECYCLED:
            return None
        outer = set_handler(self.capsule)
        own(self).recycles = True
        return outer

    cdef int finish_outputs(self, outer) except -1:
        if outer is not None:
            own(self).recycles = False
            set_handler(outer)
        return 0

    cpdef int settle(self) except -1:
        """Count a finished run, and free idle memory that the next runs are unlikely to need."""
        end_run(&own(self).pool, True)
        return 0

    def shed(self):
        """Free all idle memory."""
        end_run(&own(self).pool, False)

    def __enter__(self):
        cdef Handler* handler = own(self)
        if not self.depth:
            self.outer = set_handler(self.capsule)
            handler.thread, handler.used, handler.unasked = PyThread_get_thread_ident(), 0, 0
            handler.meter = <PyObject*>self
        self.depth += 1

    def __exit__(self, kind, error, traceback):
        self.depth -= 1
        if self.depth:
            return
        refusal, self.refusal = self.refusal, None
        own(self).meter, own(self).recycles = NULL, False
        outer, self.outer = self.outer, None
        set_handler(outer)
        if isinstance(refusal, BaseException):
            raise refusal from None
        if refusal is not None and isinstance(error, MemoryError):
            raise MemoryLimitError(f"{error}: {refusal}") from None


cdef inline Handler* own(Meter meter) noexcept:
    return <Handler*>meter.memory


cdef inline object set_handler(capsule):
    """Make it NumPy's handler in this thread, and return the one before."""
    return (<HandlerSetter>numpy_api[SET_HANDLER])(capsule)


cdef bint ask(Meter meter, double size) noexcept:
    recent, own(meter).unasked = int(own(meter).unasked), 0
    try:
        meter.allow(int(size), recent)
    except BaseException as error:
        # NumPy raises an error of its own. Ctrl-C may have struck here too, and must not be lost.
        if meter.refusal is None or isinstance(meter.refusal, str):
            meter.refusal = str(error) if isinstance(error, MemoryError) else error
        return False
    return True


@cython.final
cdef class Tally:
    """A count of bytes that any thread may add to. Unlike a lock, it is safe in a finalizer and across a fork."""

    cdef readonly long long value

    def add(self, long long nbytes):
        with cython.critical_section(self):
            self.value += nbytes
