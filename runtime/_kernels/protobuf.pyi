from collections.abc import Callable

from ..graph import Array
from ..onnx.protobuf import Message, Schema

INT: int
FLOAT: int
TEXT: int
BYTES: int
MESSAGE: int
NUMBERS: int
PACKED: int
VARINT: int
FIXED64: int
SIZED: int
FIXED32: int
LONG_LIST: int

class Decoder:
    def __init__(
        self,
        read: Callable[[int, int], Array],
        require: Callable[[int, str, int], None],
        read_data: Callable[[int, int], object] | None = None,
    ) -> None: ...
    def message(
        self, schema: Schema, start: int, end: int, depth: int = 0, earlier: Message | None = None
    ) -> Message: ...

def varints(packed: bytes | Array, itemsize: int) -> Array: ...
