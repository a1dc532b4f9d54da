# The stages that make each pixel from a window of the link before.

from weebill._kernels.chain cimport Band, Stage
from weebill._kernels.gemm cimport GemmMicrokernels
from weebill._kernels.phases cimport Phase, Series


# Some lines of pixels of one phase. Offsets and strides count floats.
cdef struct Sweep:
    const Phase* phase
    Py_ssize_t x, y
    Py_ssize_t lines, pixels
    Py_ssize_t x_stride, y_stride, x_line_stride, y_line_stride
    Py_ssize_t index  # of the first pixel among those of its image, for a convolution


cdef class WindowStage(Stage):
    cdef Py_ssize_t[3] kernel, strides, dilations, pads
    cdef bint transposed
    cdef Phase* phases
    cdef ptrdiff_t* taps  # of each phase in turn, as offsets in x from its first
    cdef Py_ssize_t phase_count, tap_count

    cdef Series series(self, int axis, Py_ssize_t phase) noexcept
    cdef void list_taps(self, const Phase* phase) noexcept
    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil


cdef class GemmConv(WindowStage):
    cdef const GemmMicrokernels* microkernels
    cdef Py_ssize_t groups, width, fold, addend_image, addend_pixel
    cdef bint is_light
    cdef Py_ssize_t joined  # neighbouring taps that are one piece of x, and go to the microkernel as one

    cdef void multiply(self, const Band* band, const Sweep* sweep) noexcept nogil
