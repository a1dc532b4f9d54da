"""A step that runs NumPy, for operators that have no kernel."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..errors import blaming, show_shape
from ..graph import Array, DType, Node, Shape
from .tensor import Tensor

View: TypeAlias = "tuple[DType, Shape, Shape, Array | None, int] | None"
"""An operand: its type, shape and strides in bytes; and for a constant, its buffer and its offset there."""


def view_of(x: Tensor | None) -> View:
    if x is None:
        return None
    return x.dtype, x.shape, tuple([stride * x.dtype.itemsize for stride in x.strides]), x.buffer.array, x.offset


class NumpyStep:
    """The stream calls this with the GIL, between kernels. Its operands are the `outputs`, and then the inputs."""

    __slots__ = ("cost", "function", "node", "outputs", "views")

    name = "numpy"
    flops = 0.0

    def __init__(
        self,
        function: Callable[..., "Array | list[Array]"],
        views: Sequence[View],
        outputs: int,
        node: Node | None,
        cost: float,
    ) -> None:
        self.function = function
        self.views = views
        self.outputs = outputs
        self.node = node
        self.cost = cost

    def __call__(self, places: list[tuple[Any, int]]) -> None:
        try:
            arrays = list(map(_array, self.views, places))
            results = self.function(*arrays[self.outputs :])
            for array, result in zip(arrays[: self.outputs], as_list(results), strict=False):
                if np.shape(result) != array.shape:
                    gave, inferred = show_shape(np.shape(result)), show_shape(array.shape)
                    raise AssertionError(f"`evaluate` gave shape {gave}, but `infer` {inferred}")
                array[...] = result
        except Exception:
            with blaming(self.node):
                raise


def as_list(results: "Array | list[Array]") -> list[Array]:
    """Return the results of `Operator.evaluate` as a list, with one entry for each output."""
    return results if isinstance(results, list) else [results]


def _array(view: View, place: tuple[Any, int]) -> Any:
    if view is None:
        return None
    dtype, shape, strides, constant, offset = view
    if 0 in shape:
        return np.empty(shape, dtype)
    memory, offset = place if constant is None else (constant, offset)
    return np.ndarray(shape, dtype, memory, offset, strides)
