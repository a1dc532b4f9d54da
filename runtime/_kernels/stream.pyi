from collections.abc import Collection
from typing import Any, final

from ..costs import Target
from ..graph import Array, DType, Node, Shape
from ..steps.numpy_step import NumpyStep

OPENMP: int
GUARD_BYTES: int
PREFERS_ONE_STREAM: bool
BUILT_ISAS: tuple[str, ...]
ISAS: tuple[str, ...]

ARENA: int
CONSTANT: int

WEIGHTS_REDUCED_RANGE: int
WEIGHTS_NARROW: int

@final
class GemmConfig:
    lanes: int
    nr: int
    kr: int
    signed_bytes: bool
    halved: bool
    reduced_range: GemmConfig | None
    def panel_width(self, columns: int) -> int: ...
    def mr(self, width: int) -> int: ...
    def narrow_panel(self, columns: int, depth: int) -> tuple[int, int]: ...
    def packed_row_words(self, depth: int, block: int, b_bits: int) -> int: ...
    def cost(self, rows: float, depth: int, columns: int) -> float: ...

@final
class Isa:
    name: str
    lanes: int
    l2_bytes: int
    target: Target
    def __init__(self, name: str, l2_bytes: int) -> None: ...
    def gemm(self, format: str) -> GemmConfig: ...

def thread_variables() -> tuple[str, str]: ...
def openmp_cpus() -> set[int]: ...
def l2_bytes_of(cpus: Collection[int], root: str = ...) -> int: ...
def current_isa() -> Isa: ...
def address(buffer: Array) -> int: ...
def overlap(a: Array, b: Array) -> bool: ...
def overlapping(arrays: list[Array | None]) -> list[int]: ...
def by_position(out: dict[str, Array], positions: dict[str, int], count: int) -> list[Array | None] | None: ...
def direct_targets(
    kinds: list[tuple[Shape, DType]], targets: list[Array | None], inputs: list[Array]
) -> tuple[list[Any], list[int]]: ...
def plan_key(segment: str, by_value: tuple[bool, ...], arrays: list[Array]) -> tuple[str | bytes, ...]: ...

class Signature:
    def __init__(self, inputs: list[tuple[str, DType | None, Shape | None]]) -> None: ...
    def arrays(self, feed: Any) -> list[Array]: ...

@final
class Cancellation:
    requested: bool
    def within(self, seconds: float) -> Cancellation: ...
    def check(self) -> int: ...

class Kernel:
    name: str
    tasks: int
    scratch_bytes: int
    table_bytes: int
    flops: float
    cost: float
    flushes_subnormals: bool
    def error(self, code: int) -> Exception: ...

@final
class Jump(Kernel):
    def __init__(self, isa: Isa, distance: int, trips: int = 1, is_counted: bool = False) -> None: ...

@final
class Program:
    actions: list[Kernel | NumpyStep]
    nodes: list[Node | None]
    cost: float
    tensor_bytes: int
    scratch_bytes: int
    nbytes: int
    numpy_steps: int
    def __init__(
        self,
        actions: list[Kernel | NumpyStep],
        nodes: list[Node | None],
        counts: list[int],
        places: bytearray,
        constants: object,
        tensor_bytes: int,
    ) -> None: ...

@final
class Stream:
    threads: int
    isa: Isa
    arena_bytes: int
    in_use: int
    trips: int
    running: bool
    def __init__(self, threads: int) -> None: ...
    def holds(self, nbytes: int) -> bool: ...
    def check(self) -> int: ...
    def shed(self) -> None: ...
    def begin(self, cancellation: Cancellation) -> int: ...
    def settle(self) -> int: ...
    def run(self, program: Program, arrays: list[Array], times: list[float] | None = None) -> None: ...
    def execute(self, kernel: Kernel, *arrays: Any) -> None: ...

@final
class WarmCall:
    def __init__(self, executor: Any, plan: Any, schedule: Any, names: list[str], arrays: list[Array]) -> None: ...
    def run(self, feed: Any, out: Any, cancellation: Cancellation) -> list[Array] | None: ...
