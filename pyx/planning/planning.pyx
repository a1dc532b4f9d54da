# cython: boundscheck=True, wraparound=True, nonecheck=True
"""The parts of planning that every node passes through, compiled: a model with a new shape on each call pays for them.

Sizes and strides stay Python's integers, because a model can ask for a view of more elements than any C type counts.
"""

cimport cython
from libc.stdlib cimport free, malloc
from libc.string cimport memmove

from weebill._kernels.stream cimport ARENA, CONSTANT

from numpy import asarray

from weebill._kernels.stream import GUARD_BYTES
from weebill.errors import InputError, ModelError, show_shape

include "tensor.pxi"
include "steps.pxi"
include "offsets.pxi"
include "walk.pxi"


cpdef Py_ssize_t footprint(key) except -1:
    """The memory of a key, as if it shared nothing and a third of its items were numbers of their own."""
    cdef Py_ssize_t nbytes = 48
    for item in key:
        nbytes += 20
        if isinstance(item, tuple):
            nbytes += footprint(item)
        elif type(item) is bytes:
            nbytes += 40 + len(item)
    return nbytes
