# Row-wise 8, 4 and 2 bits: a row's quantized values, then its scale and bias, as floats at 8 bits and as halves below.

cdef inline Py_ssize_t packed_row_bytes(Py_ssize_t columns, int bits) noexcept nogil:
    return (<int64_t>columns * bits + 7) // 8 + (8 if bits == 8 else 4)


@cython.final
cdef class QuantizeRowwise(RowQuantizer):
    cdef Py_ssize_t pack(self, const Call* call, Group* group) noexcept nogil:
        cdef Py_ssize_t size = packed_row_bytes(self.columns, self.bits)
        cdef uint8_t[:, ::1] packed = uint8_rows(call.operands[0], self.rows, size, size)
        return self.microkernels.encode(
            &packed[group.first, 0], size, group.x, group.stride, group.count, self.columns, self.bits,
            group.low, group.high, group.ahead,
        )

    def limit(self):
        return RowQuantizer.limit(self) if self.bits == 8 else f"the float16 scale and bias of {self.bits}-bit rows"


@cython.final
cdef class DequantizeRowwise(RowKernel):
    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef Py_ssize_t size = packed_row_bytes(self.columns, self.bits)
        cdef float[:, ::1] y = float_rows(call.operands[0], self.rows, self.columns, self.columns)
        cdef const uint8_t[:, ::1] packed = uint8_rows(call.operands[1], self.rows, size, self.stride)
        cdef Py_ssize_t first = index * self.task_rows, count = min(self.task_rows, self.rows - first)
        cdef float nothing
        cdef Py_ssize_t done = self.microkernels.decode(
            &y[first, 0] if self.columns else &nothing, &packed[first, 0], self.stride, count, self.columns, self.bits
        )
        return 0 if done == count else 1 + first + done

    def error(self, code):
        return damaged_row(code - 1, self.bits)


def damaged_row(row, bits):
    return InputError(f"row {row} of packed is damaged, or not of {bits} bits: its scale or bias is not finite")
