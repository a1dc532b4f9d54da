# The stages that make each pixel from a window of the link before.

from weebill._kernels.chain cimport Band, Stage
from weebill._kernels.stream cimport Kernel


# The outputs of one axis that share their taps: all of a convolution's, or one in `stride` of a deconvolution's.
cdef struct Series:
    Py_ssize_t start, step, count  # in y
    Py_ssize_t origin, stride  # in x: the first tap of the first output, and from one output to the next

cdef struct Phase:
    Series[3] axes
    Py_ssize_t first_tap, tap_count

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

    cdef Py_ssize_t add_phase(self, const Py_ssize_t* residues, Py_ssize_t first_tap) noexcept
    cdef bint has_taps(self, const Py_ssize_t* residues) noexcept
    cdef void sweep(self, const Band* band, const Sweep* sweep) noexcept nogil
