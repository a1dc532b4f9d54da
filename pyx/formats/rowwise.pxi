# Row-wise 8, 4 and 2 bits: a row's codes, then its scale and bias, as floats at 8 bits and as halves below.

@cython.final
cdef class QuantizeRowwise(RowQuantizer):
    cdef Py_ssize_t pack(self, const Call* call, Group* group) noexcept nogil:
        cdef uint8_t[::1] packed = octets(call.operands[0])
        cdef Py_ssize_t row, codes = ceil_div(self.columns, 8 // self.bits)
        cdef Py_ssize_t size = codes + (8 if self.bits == 8 else 4), start = group.first * size
        cdef float[GROUP_ROWS] bias, factor
        cdef uint16_t[GROUP_ROWS] half_scale, half_bias
        cdef float span, scale, top = (1 << self.bits) - 1
        if self.bits == 8:
            for row in range(group.count):
                bias[row], span = group.low[row], group.high[row] - group.low[row]
                if not isfinite(span):
                    return row
                scale, factor[row] = span / top, top / (span + <float>1e-8)
                memcpy(&packed[start + row * size + codes], &scale, 4)
                memcpy(&packed[start + row * size + codes + 4], &bias[row], 4)
        else:
            for row in range(group.count):
                half_bias[row] = wb_to_half(group.low[row])
                bias[row] = wb_from_half(half_bias[row])
            for row in range(group.count):
                half_scale[row] = wb_to_half((group.high[row] - bias[row]) / top)
                if not half_scale[row] & 0x7fff:
                    half_scale[row] = wb_to_half(1)
            for row in range(group.count):
                scale = wb_from_half(half_scale[row])
                if not isfinite(scale):
                    return row
                factor[row] = <float>1 / scale
                memcpy(&packed[start + row * size + codes], &half_scale[row], 2)
                memcpy(&packed[start + row * size + codes + 2], &half_bias[row], 2)
        if self.columns:
            self.tiles.encode(
                &packed[start], size, group.x, group.stride, group.count, self.columns, self.bits, bias, factor,
                group.ahead,
            )
        return group.count

    def limit(self):
        return RowQuantizer.limit(self) if self.bits == 8 else f"the float16 scale and bias of {self.bits}-bit rows"


@cython.final
cdef class DequantizeRowwise(RowKernel):
    cdef Py_ssize_t task(self, const Call* call, Py_ssize_t index) noexcept nogil:
        cdef float[::1] y = floats(call.operands[0])
        cdef const uint8_t[::1] packed = octets(call.operands[1])
        cdef Py_ssize_t first = index * self.task_rows, count = min(self.task_rows, self.rows - first)
        cdef float nothing
        cdef Py_ssize_t done = self.tiles.decode(
            &y[first * self.columns] if self.columns else &nothing,
            &packed[first * self.stride], self.stride, count, self.columns, self.bits,
        )
        return 0 if done == count else 1 + first + done

    def error(self, code):
        return damaged_row(code - 1, self.bits)


def damaged_row(row, bits):
    return InputError(f"row {row} of packed is damaged, or not of {bits} bits: its scale or bias is not finite")
