# A deconvolution as one small convolution for each phase of its output, so that no inserted zero is ever multiplied.
#
# Along an axis, tap p takes input i to output i * stride + p * dilation - pad. So the outputs fall into `stride`
# phases, and a tap feeds only the phase p * dilation % stride. A convolution is the case of one phase.

from weebill._kernels.chain cimport floor_div
from weebill._kernels.stream cimport ceil_div


# The outputs of one axis that share their taps.
cdef struct Series:
    Py_ssize_t start, step, count  # in y
    Py_ssize_t origin, stride  # in x: the first tap of the first output, and from one output to the next
    Py_ssize_t taps, tap_step  # how many taps each output has, and how far apart they lie in x

cdef struct Phase:
    Series[3] axes
    Py_ssize_t first_tap, tap_count


cdef inline Series phase_series(
    Py_ssize_t phase, Py_ssize_t outputs, Py_ssize_t kernel, Py_ssize_t stride, Py_ssize_t dilation, Py_ssize_t pad
) noexcept nogil:
    """One phase of an axis of a deconvolution. It may have no taps, or no outputs."""
    cdef Py_ssize_t tap, source, start = phase - pad - floor_div(phase - pad, stride) * stride
    cdef Series series = Series(start, stride, max(0, ceil_div(outputs - start, stride)), 0, 1, 0, 0)
    for tap in range(kernel):
        if tap * dilation % stride == phase:
            source = (start + pad - tap * dilation) // stride
            if series.taps == 0:
                series.origin = source
            elif series.taps == 1:
                series.tap_step = source - series.origin
            series.taps += 1
    return series
