"""Counts what NumPy allocates, through its allocation handlers, so that an array can be refused before it exists."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport uint8_t
from libc.string cimport strcpy

from importlib import import_module

import numpy

from weebill.errors import MemoryLimitError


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
    double used, unasked

cdef enum:
    ARRAY_OVERHEAD = 128
    UNASKED_BYTES = 64 * 1024
    SET_HANDLER = 304  # places in NumPy's table of C functions, which never move
    GET_HANDLER = 305
    DEFAULT_HANDLER = 306

ctypedef object (*HandlerSetter)(object handler)
ctypedef object (*HandlerGetter)()

cdef str numpy_core = "numpy.core" if numpy.__version__[:2] == "1." else "numpy._core"
cdef object api_capsule = import_module(f"{numpy_core}._multiarray_umath")._ARRAY_API
cdef void** numpy_api = <void**>PyCapsule_GetPointer(api_capsule, NULL)
cdef Allocator plain = handler_in(<object>(<PyObject**>numpy_api[DEFAULT_HANDLER])[0]).allocator


cdef Handler* handler_in(capsule) except NULL:
    return <Handler*>PyCapsule_GetPointer(capsule, "mem_handler")


cdef void free_handler(capsule) noexcept:
    PyMem_Free(PyCapsule_GetPointer(capsule, "mem_handler"))


cdef bint admit(Handler* handler, double size) noexcept nogil:
    if not handler.meter:
        return True
    handler.unasked += size + ARRAY_OVERHEAD
    if handler.unasked > UNASKED_BYTES:
        with gil:
            if handler.meter and not (<Meter>handler.meter).ask(size):
                return False
    handler.used += size + ARRAY_OVERHEAD
    return True


cdef void* metered_malloc(void* handler, size_t size) noexcept nogil:
    return plain.malloc(plain.context, size) if admit(<Handler*>handler, size) else NULL


cdef void* metered_calloc(void* handler, size_t count, size_t size) noexcept nogil:
    return plain.calloc(plain.context, count, size) if admit(<Handler*>handler, <double>count * size) else NULL


cdef void* metered_realloc(void* handler, void* memory, size_t size) noexcept nogil:
    # The old size is not known, so it stays counted.
    return plain.realloc(plain.context, memory, size) if admit(<Handler*>handler, size) else NULL


cdef void metered_free(void* handler, void* memory, size_t size) noexcept nogil:
    if memory:
        (<Handler*>handler).used = max(0.0, (<Handler*>handler).used - size - ARRAY_OVERHEAD)
    plain.free(plain.context, memory, size)


cdef int charge(double size) except -1:
    """Count memory that is not an array towards this thread's meter, if it has one."""
    capsule = (<HandlerGetter>numpy_api[GET_HANDLER])()
    cdef Handler* handler = handler_in(capsule)
    if handler.allocator.malloc == metered_malloc and not admit(handler, size):
        raise MemoryError(f"Unable to allocate a table of {size:.0f} bytes")
    return 0


@cython.no_gc_clear  # the capsule owns the handler, which __dealloc__ writes to
cdef class Meter:
    """Inside `with meter`, counts the arrays that this thread makes, and asks `allow` after every 64 kB of them."""

    cdef Handler* handler
    cdef object capsule, outer, refusal
    cdef int depth

    def __cinit__(self):
        self.handler = <Handler*>PyMem_Calloc(1, sizeof(Handler))
        if not self.handler:
            raise MemoryError
        strcpy(self.handler.name, "weebill")
        self.handler.version = 1
        self.handler.allocator = Allocator(self.handler, metered_malloc, metered_calloc, metered_realloc, metered_free)
        self.capsule = PyCapsule_New(self.handler, "mem_handler", free_handler)

    def __dealloc__(self):
        if self.handler:
            self.handler.meter = NULL

    @property
    def used(self):
        """The bytes of the arrays that were made since the outermost `with` began, and still live."""
        return int(self.handler.used) if self.depth else 0

    def forget(self, double nbytes):
        """Stop counting bytes that are counted elsewhere from now on."""
        self.handler.used = max(0.0, self.handler.used - nbytes)

    def allow(self, nbytes, recent):
        """Raise to refuse an array of `nbytes`. With it, `recent` bytes have been asked for since the last call."""

    cdef bint ask(self, double size) noexcept:
        recent, self.handler.unasked = int(self.handler.unasked), 0
        try:
            self.allow(int(size), recent)
        except BaseException as error:
            # NumPy raises an error of its own. Ctrl-C may have struck here too, and must not be lost.
            if self.refusal is None or isinstance(self.refusal, str):
                self.refusal = str(error) if isinstance(error, MemoryError) else error
            return False
        return True

    def __enter__(self):
        if not self.depth:
            self.outer = (<HandlerSetter>numpy_api[SET_HANDLER])(self.capsule)
            self.handler.meter, self.handler.used, self.handler.unasked = <PyObject*>self, 0, 0
        self.depth += 1

    def __exit__(self, kind, error, traceback):
        self.depth -= 1
        if self.depth:
            return
        refusal, self.refusal, self.handler.meter = self.refusal, None, NULL
        outer, self.outer = self.outer, None
        (<HandlerSetter>numpy_api[SET_HANDLER])(outer)
        if isinstance(refusal, BaseException):
            raise refusal from None
        if refusal is not None and isinstance(error, MemoryError):
            raise MemoryLimitError(f"{error}: {refusal}") from None
