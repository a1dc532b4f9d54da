# Conversions between float32 and float16.

from os import environ


cdef extern from "convert.h" nogil:
    ctypedef void (*Conversion "conversion")(void* y, const void* x, ptrdiff_t count) noexcept nogil
    struct ConvertMicrokernels "convert_microkernels":
        Conversion narrow, widen

cdef enum:
    CONVERTED_AT_ONCE = 16_384


def has_float16(Isa isa):
    """Return whether an instruction set computes in float16.

    The plain float16 microkernels of x86 are only for tests, and far slower than float32. They are used only where
    WEEBILL_ISA asks for the generic instruction set.
    """
    if not isa.target.float16_speed and environ.get("WEEBILL_ISA") != "generic":
        return False
    try:
        isa.microkernels("gemm_float16")
    except UnsupportedError:
        return False
    return True


@cython.final
cdef class Convert(Kernel):
    """Operands, both dense: the result, which is the float16 one if it `narrows`, and the source."""

    cdef Conversion convert
    cdef Py_ssize_t count, y_size, x_size

    def __init__(self, Isa isa, Py_ssize_t count, bint narrows):
        cdef const ConvertMicrokernels* microkernels = <const ConvertMicrokernels*>isa.microkernels("convert")
        self.convert = microkernels.narrow if narrows else microkernels.widen
        self.count, self.y_size, self.x_size = count, 2 if narrows else 4, 4 if narrows else 2
        self.name = "to float16" if narrows else "to float32"
        self.tasks, self.cost = ceil_div(count, CONVERTED_AT_ONCE), costs.CONVERT * count

    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t start = index * CONVERTED_AT_ONCE
        self.convert(
            &uint8s(call.operands[0])[start * self.y_size],
            &uint8s(call.operands[1])[start * self.x_size],
            min(<Py_ssize_t>CONVERTED_AT_ONCE, self.count - start),
        )
        return 0
