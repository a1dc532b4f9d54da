from typing import Any, final

from ..costs import Target
from ..graph import Array, Node
from ..steps.numpy_step import NumpyStep

OPENMP: int
GUARD_BYTES: int
BUILT_ISAS: tuple[str, ...]
ISAS: tuple[str, ...]

ARENA: int
CONSTANT: int

@final
class Isa:
    name: str
    lanes: int
    l2_bytes: int
    target: Target
    def __init__(self, name: str, l2_bytes: int) -> None: ...

def thread_variables() -> tuple[str, str]: ...
def openmp_cpus() -> set[int]: ...
def l2_share(cpu: bytes) -> int: ...
def current_isa() -> Isa: ...
def address(array: Array) -> int: ...
def overlap(a: Array, b: Array) -> bool: ...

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
    def __init__(self, threads: int) -> None: ...
    def resize(self, nbytes: int) -> None: ...
    def shed(self) -> None: ...
    def settle(self) -> None: ...
    def run(self, program: Program, arrays: list[Array], times: list[float] | None = None) -> None: ...
    def execute(self, kernel: Kernel, *arrays: Any) -> None: ...
