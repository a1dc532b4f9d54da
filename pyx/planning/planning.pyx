# cython: boundscheck=True, wraparound=True, nonecheck=True
"""The compiled parts of planning: the walk that every node passes through, and the replay of a plan for a new shape.

Sizes and strides stay Python's objects. A model can ask for a view of more elements than any C type counts, and while a
plan is recorded they are symbols.
"""

cimport cython
from cpython.object cimport Py_EQ, Py_GT, Py_LE, Py_LT, Py_NE
from libc.string cimport memmove

from weebill._kernels.place cimport Place
from weebill._kernels.stream cimport ARENA, CONSTANT

from operator import getitem, index as index_of

from numpy import asarray, bool_, ndarray

from weebill._kernels.stream import GUARD_BYTES, Kernel, Program, address
from weebill import costs
from weebill.errors import InputError, ModelError, show_shape

include "terms.pxi"
include "tape.pxi"
include "symbols.pxi"
include "tensor.pxi"
include "steps.pxi"
include "offsets.pxi"
include "template.pxi"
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
