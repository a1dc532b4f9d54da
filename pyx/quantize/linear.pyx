"""Dynamic per-tensor quantization: the scale and the zero point that cover a tensor's range.

A task takes a run of elements or a block of rows of its own. The stream's OpenMP threads share out the tasks
(stream/threads.pxi). A minimum and a maximum take two steps, one for each run and one over the runs.
"""

cimport cython

from weebill._kernels.stream cimport Call, Isa, Kernel, ceil_div, floats, uint8s
from weebill._kernels.views cimport float_rows

from weebill import costs


cdef enum:
    PIECE = 8192  # elements in a task


@cython.final
cdef class Extents(Kernel):
    """Finds the range of a float32 tensor, for dynamic quantization.

    Operands: room for the least and the greatest float of each task, and `count` adjacent floats.
    """

    cdef const LinearMicrokernels* microkernels
    cdef Py_ssize_t count

    def __init__(self, Isa isa, Py_ssize_t count):
        self.microkernels = <const LinearMicrokernels*>isa.microkernels("linear")
        self.count, self.tasks = count, ceil_div(count, PIECE)
        self.name, self.cost, self.flops = "extents", costs.SCAN * count, count

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[:, ::1] y = float_rows(call.operands[0], self.tasks, 2, 2)
        cdef const float[::1] x = floats(call.operands[1])
        self.microkernels.extent(&y[index, 0], &x[index * PIECE], min(PIECE, self.count - index * PIECE))
        return 0


@cython.final
cdef class FitRange(Kernel):
    """The scale and the zero point of uint8 that just hold `count` floats. Operands: those two, and the floats."""

    cdef const LinearMicrokernels* microkernels
    cdef Py_ssize_t count

    def __init__(self, Isa isa, Py_ssize_t count):
        self.microkernels = <const LinearMicrokernels*>isa.microkernels("linear")
        self.name, self.count, self.tasks, self.cost = "fit range", count, 1, costs.SCAN * count

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] scale = floats(call.operands[0])
        cdef const float[::1] x = floats(call.operands[2])
        cdef uint8_t[::1] zero_point = uint8s(call.operands[1])
        cdef Quantization fitted = fit_quantization(self.microkernels, &x[0], self.count)
        scale[0], zero_point[0] = fitted.scale, <uint8_t>-fitted.low
        return 0
