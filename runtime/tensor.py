"""Tensors as the planner sees them: a type, a shape and a place, but mostly no data."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Protocol

import numpy as np

from .graph import Array, DType, Shape

if TYPE_CHECKING:
    from .builder import Builder
    from .weights import Weights

FLOAT = np.dtype(np.float32)
INT64 = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)

# Where a buffer lives. A slot from 0 up is one of the arrays that a run is handed.
ARENA = -1
CONSTANT = -2


class Buffer:
    """A run of bytes. In the arena, it lives from step `first` to step `last` and is then given an `offset`."""

    __slots__ = ("array", "first", "last", "nbytes", "offset", "slot")

    def __init__(self, nbytes: int, slot: int = ARENA, array: "Array | None" = None) -> None:
        self.nbytes = nbytes
        self.slot = slot
        self.array = array
        self.offset = 0
        self.first = self.last = -1


NOWHERE = Buffer(0, CONSTANT)


class Pending(Protocol):
    """Work that has not become a step yet, so that its only reader can extend it or say where its result goes."""

    def emit(self, builder: "Builder", tensor: "Tensor", destination: "Tensor | None") -> "Tensor":
        """Add the steps, and return the result: `destination` if its layout suits, else a new tensor."""


class Tensor:
    """A strided view of a buffer. `shape` is always ONNX's; a layout such as channels-last is only strides.

    `strides` count elements, and `offset` bytes. `value` holds the data where it is known while planning.
    A constant of the model that a kernel may pack has `weights`. A `pending` tensor has no buffer yet.
    """

    __slots__ = ("buffer", "dtype", "offset", "pending", "shape", "strides", "value", "weights")

    def __init__(
        self, dtype: DType, shape: Shape, strides: Shape = (), buffer: Buffer = NOWHERE, offset: int = 0
    ) -> None:
        self.dtype = dtype
        self.shape = shape
        self.strides = strides
        self.buffer = buffer
        self.offset = offset
        self.value: Array | None = None
        self.weights: Weights | None = None
        self.pending: Pending | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def data(self) -> Array:
        """The value of an input that the operator lists as `deciding`."""
        assert self.value is not None
        return self.value

    def view(self, shape: Shape, strides: Shape, skip: int = 0) -> "Tensor":
        """Another view of the same buffer, which starts `skip` elements further on."""
        return Tensor(self.dtype, shape, strides, self.buffer, self.offset + skip * self.dtype.itemsize)

    def transpose(self, order: Sequence[int]) -> "Tensor":
        return self.view(tuple([self.shape[a] for a in order]), tuple([self.strides[a] for a in order]))

    def narrow(self, axis: int, start: int, size: int) -> "Tensor":
        shape = (*self.shape[:axis], size, *self.shape[axis + 1 :])
        return self.view(shape, self.strides, start * self.strides[axis])

    def broadcast(self, shape: Shape) -> "Tensor":
        """A view with zero strides where the tensor repeats. The caller has checked that it fits `shape`."""
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, (0,) * (len(shape) - len(own)) + tuple(own))

    def order(self) -> Shape:
        """The axes from outermost in memory to innermost."""
        strides = self.strides
        return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether the elements follow one another without gaps in the given order of axes, by default C's."""
        step = 1
        for axis in reversed(range(len(self.shape)) if order is None else order):
            if self.shape[axis] != 1 and self.strides[axis] != step:
                return 0 in self.shape
            step *= self.shape[axis]
        return True


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """The strides of a tensor without gaps whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def channels_last(ndim: int) -> Shape:
    """The order of axes that images have inside a plan."""
    return (0, *range(2, ndim), 1)


def known(value: Array, shared: bool = False) -> Tensor:
    """A tensor whose data is at hand while planning. Unless `shared` with the model, it counts as part of the plan."""
    value = np.asarray(value, order="C")
    tensor = Tensor(value.dtype, value.shape, dense_strides(value.shape), Buffer(value.nbytes, CONSTANT, value))
    tensor.value = value
    if shared:
        tensor.buffer.first = 0
    return tensor
