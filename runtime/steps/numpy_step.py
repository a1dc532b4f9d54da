"""A step that runs NumPy, for operators that have no kernel."""

from collections.abc import Callable, Sequence
from mmap import mmap

import numpy as np

from ..errors import ModelError, blame, show_shape
from ..graph import Array, Node
from .tensor import ARENA, CONSTANT, Tensor


class NumpyStep:
    """The stream calls this with the GIL, between kernels."""

    __slots__ = ("cost", "function", "inputs", "node", "outputs")

    name = "numpy"
    flops = 0.0

    def __init__(
        self,
        function: Callable[..., "Array | list[Array]"],
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        node: Node | None,
        cost: float,
    ) -> None:
        self.cost = cost
        self.function = function
        self.inputs = inputs
        self.outputs = outputs
        self.node = node

    def __call__(self, arena: mmap, arrays: Sequence[Array]) -> None:
        try:
            with np.errstate(all="ignore"):
                results = self.function(*[None if x is None else _view(x, arena, arrays) for x in self.inputs])
                for tensor, result in zip(self.outputs, as_list(results), strict=False):
                    if np.shape(result) != tensor.shape:
                        raise ModelError(
                            f"it gave shape {show_shape(np.shape(result))}, not {show_shape(tensor.shape)}"
                        )
                    _view(tensor, arena, arrays)[...] = result
        except Exception as error:
            raise blame(self.node, error) from error


def as_list(results: "Array | list[Array]") -> list[Array]:
    """What `Operator.evaluate` returned, as one entry an output."""
    return results if isinstance(results, list) else [results]


def _view(tensor: Tensor, arena: mmap, arrays: Sequence[Array]) -> Array:
    if tensor.is_known:
        return tensor.data
    if 0 in tensor.shape:
        return np.empty(tensor.shape, tensor.dtype)
    buffer = tensor.buffer
    memory = arena if buffer.slot == ARENA else buffer.array if buffer.slot == CONSTANT else arrays[buffer.slot]
    strides = [stride * tensor.dtype.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, tensor.dtype, memory, buffer.offset + tensor.offset, strides)
