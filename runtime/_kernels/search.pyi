from ..graph import Array
from .stream import Isa, Kernel

FOREST_LANES: int

class Forest(Kernel):
    def __init__(
        self,
        isa: Isa,
        rows: int,
        columns: int,
        itemsize: int,
        trees: int,
        steps: float,
        features: int,
        targets: int,
        aggregate: int,
        binary: tuple[float, float] | None,
    ) -> None: ...

def tree_heights(children: Array, heights: Array) -> bool: ...

class TopK(Kernel):
    def __init__(self, isa: Isa, rows: int, size: int, wanted: int, largest: bool) -> None: ...

class Suppression(Kernel):
    def __init__(self, isa: Isa, shape: tuple[int, ...], most: int, centred: bool) -> None: ...

def list_kept(kept: Array) -> Array: ...

class OneVersusOne(Kernel):
    def __init__(self, isa: Isa, rows: int, vectors: int, classes: int, has_probabilities: bool) -> None: ...

class Lookup(Kernel):
    def __init__(self, isa: Isa, size: int, keys: int, is_float: bool, itemsize: int, has_default: bool) -> None: ...
