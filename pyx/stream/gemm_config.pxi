# The table of GEMM configurations, as the planner sees it. simd/gemm.h says what one holds.

from weebill._kernels.gemm cimport MOST_NARROW_PANELS, GemmMicrokernels, gemm_panel_width, microkernels_of


cdef extern from "gemm.h":
    cpdef enum:
        WEIGHTS_REDUCED_RANGE, WEIGHTS_NARROW


@cython.final
cdef class GemmConfig:
    """How one instruction set multiplies matrices of one format. `Isa.gemm` finds it."""

    def panel_width(self, Py_ssize_t columns):
        """Return the width of the panels in which to prepack a matrix of so many columns."""
        return gemm_panel_width(microkernels_of(self), columns)

    def narrow_panel(self, Py_ssize_t columns, Py_ssize_t depth):
        """Return a width and a kr like `panel_width`, but fill the lanes of a narrow matrix if `depth` allows it."""
        cdef const GemmMicrokernels* gemm = microkernels_of(self)
        cdef Py_ssize_t index, width
        for index in range(MOST_NARROW_PANELS):
            width = gemm.narrow[index].width
            if width and depth % gemm.narrow[index].kr == 0 and width - gemm.lanes // 2 < columns <= width:
                return width, gemm.narrow[index].kr
        return gemm_panel_width(gemm, columns), gemm.kr

    def mr(self, Py_ssize_t width):
        """Return the rows of the tile for a panel of this width, which is one that the other methods give."""
        return microkernels_of(self).mr[min(max(width - 1, 0) // self.lanes, 3)]

    def packed_row_words(self, Py_ssize_t depth, Py_ssize_t block, int b_bits):
        """Return the number of 32-bit words in a row of packed activations."""
        return microkernels_of(self).packed_row_bytes(depth, block, b_bits) // 4

    def cost(self, rows, depth, columns):
        """Return the estimated time of one product on this CPU."""
        cdef const GemmMicrokernels* gemm = microkernels_of(self)
        if gemm.accumulates_integers:
            return costs.int8_product(self.target, rows, depth, columns)
        return costs.float_product(self.target, rows, depth, columns, gemm.itemsize)


cdef GemmConfig describe_gemm(const GemmMicrokernels* gemm, target):
    cdef GemmConfig config = GemmConfig.__new__(GemmConfig)
    config.microkernels, config.target = gemm, target
    config.lanes, config.nr, config.kr = gemm.lanes, gemm_panel_width(gemm, 1 << 20), gemm.kr
    config.signed_bytes, config.halved = gemm.signed_bytes, gemm.halved
    config.reduced_range = describe_gemm(gemm.reduced_range, target) if gemm.reduced_range else None
    return config
