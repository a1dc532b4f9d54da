from ..errors import InputError
from .stream import Isa, Kernel

class RowKernel(Kernel):
    def __init__(self, isa: Isa, rows: int, columns: int, stride: int, bits: int) -> None: ...

class RowQuantizer(RowKernel):
    def __init__(self, isa: Isa, rows: int, columns: int, stride: int, bits: int, half: bool) -> None: ...

class QuantizeRowwise(RowQuantizer): ...
class DequantizeRowwise(RowKernel): ...
class QuantizeStochastic(RowQuantizer): ...
class DequantizeStochastic(RowKernel): ...

class MatMulRowwise(Kernel):
    def __init__(self, isa: Isa, queries: int, rows: int, columns: int, stride: int, bits: int) -> None: ...

def damaged_row(row: int, bits: int) -> InputError: ...

class BadLookup(InputError): ...

class EmbeddingBag(Kernel):
    def __init__(
        self,
        isa: Isa,
        rows: int,
        columns: int,
        stride: int,
        bits: int,
        mode: str,
        bags: int,
        count: int,
        index_bytes: int,
        offset_count: int,
        offset_bytes: int,
    ) -> None: ...

class BandBounds(Kernel):
    bands: int
    def __init__(self, isa: Isa, outer: int, channels: int, inner: int, threads: int) -> None: ...

class QuantizePerChannel(Kernel):
    def __init__(
        self,
        isa: Isa,
        outer: int,
        channels: int,
        inner: int,
        threads: int,
        mapped: tuple[int, int],
        clipped: tuple[int, int],
        symmetric: bool,
    ) -> None: ...

class DequantizePerChannel(Kernel):
    def __init__(self, isa: Isa, outer: int, channels: int, inner: int, is_signed: bool) -> None: ...
