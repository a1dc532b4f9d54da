# Where an operand of a step lies. The planner writes these, and the stream reads them.

cdef struct Place:
    Py_ssize_t slot, offset  # a constant's offset is its address
    Py_ssize_t before, nbytes  # the bytes of its buffer before the first element, and from there on
