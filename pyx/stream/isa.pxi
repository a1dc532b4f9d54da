# The instruction sets that this CPU runs, and their microkernels.

cdef extern from "dispatch.h" nogil:
    int wb_isa_count()
    const char* wb_isa_name(int index)
    bint wb_runs_isa(int index)
    bint wb_prefers_one_stream()
    const void* wb_find_microkernels(const char* family, const char* isa)


@cython.final
cdef class Isa:
    """An instruction set, the way to its microkernels, and the size of the cache that kernels block for."""

    def __init__(self, str name, Py_ssize_t l2_bytes):
        self.name = name
        self.tables, self.gemms = {}, {}
        self.lanes = (<const GemmMicrokernels*>self.microkernels("gemm_float32")).lanes
        self.l2_bytes = l2_bytes
        self.target = costs.target_of(name, "avx2" in BUILT_ISAS)

    def gemm(self, str format):
        """Return the GEMM configuration for a format of the table in simd/meson.build."""
        if format not in self.gemms:
            config = describe_gemm(<const GemmMicrokernels*>self.microkernels("gemm_" + format), self.target)
            self.gemms.setdefault(format, config)
        return self.gemms[format]

    cdef const void* microkernels(self, str family) except NULL:
        if family not in self.tables:
            self.tables[family] = <size_t>wb_find_microkernels(family.encode(), self.name.encode())
        if not self.tables[family]:
            raise UnsupportedError(f"this build has no {family} microkernels")
        return <const void*><size_t>self.tables[family]


def current_isa():
    """Return the instruction set that WEEBILL_ISA names, or else the best one."""
    name = variable("WEEBILL_ISA") or ISAS[len(ISAS) - 1]
    if name not in isas:
        raise UnsupportedError(f'WEEBILL_ISA is "{printable(name)}", but this CPU runs only {", ".join(ISAS)}')
    return isas[name]


PREFERS_ONE_STREAM = wb_prefers_one_stream()
BUILT_ISAS = tuple([wb_isa_name(index).decode() for index in range(wb_isa_count())])
ISAS = tuple([name for index, name in enumerate(BUILT_ISAS) if wb_runs_isa(index)])
cdef dict isas = {name: Isa(name, l2_bytes) for name in ISAS}
