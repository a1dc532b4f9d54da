"""What operators use to turn themselves into steps."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar

from ._kernels.copy import Copy
from ._kernels.stream import Isa, Kernel
from .budget import Budget
from .cache import ARRAY_BYTES, Cache, Key
from .errors import show_shape
from .graph import Array, DType, Node, Shape
from .numpy_step import NumpyStep
from .system import require
from .tensor import CONSTANT, Buffer, Tensor, dense_strides, known
from .weights import Layout, Weights

K = TypeVar("K")
Step = tuple[Kernel | NumpyStep, Sequence[Tensor | None], Node | None]

LARGE_TENSOR = 64 << 20
"""A larger one is held against the system's memory at once, before any table is made for it."""
NUMPY_CALL_COST = 5e3


class Builder:
    """Collects the steps of one plan, and notes which of them use each buffer."""

    def __init__(self, isa: Isa, threads: int, cache: Cache, budget: Budget) -> None:
        self.isa = isa
        self.threads = threads
        self.node: Node | None = None
        """The node being planned, under whose name steps are profiled and fail."""
        self.steps: list[Step] = []
        self.buffers: list[Buffer] = []
        self.in_place: dict[Buffer, list[Buffer]] = {}
        """For a step's output, the inputs whose place it may take if they die at that step."""
        self.descriptors: dict[Key, Any] = {}
        """Those that the steps use. They enter the cache with the finished plan."""
        self.constant_bytes = 0
        """The size of the constants that only this plan holds."""
        self._cache = cache
        self._budget = budget

    def new(self, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> Tensor:
        """A tensor in the arena, without gaps, its axes in C order or in `order` (outermost first)."""
        buffer = Buffer(prod(shape) * dtype.itemsize)
        if buffer.nbytes > LARGE_TENSOR:
            _check_size(dtype, shape)
        self.buffers.append(buffer)
        return Tensor(dtype, shape, dense_strides(shape, order), buffer)

    def descriptor(self, kind: Callable[..., K], *geometry: Any) -> K:
        """Return `kind(isa, *geometry)`, from the cache if it is there. The geometry is the key, so it is hashable."""
        key = (kind, geometry)
        descriptor: K | None = self._cache.descriptor(key, self.descriptors)
        if descriptor is None:
            descriptor = kind(self.isa, *geometry)
        self.descriptors[key] = descriptor
        return descriptor

    def step(self, kernel: Kernel | NumpyStep, *operands: Tensor | None, in_place: bool = False) -> None:
        """Add a step. Operands are stored tensors, outputs first.

        With `in_place`, the kernel allows its first operand to be any other that has the same shape and layout.
        """
        index = len(self.steps)
        for tensor in operands:
            if tensor is not None:
                buffer = tensor.buffer
                if buffer.first < 0:
                    buffer.first = index
                    if buffer.slot == CONSTANT:
                        self.constant_bytes += buffer.nbytes + ARRAY_BYTES
                buffer.last = index
        if in_place:
            self._allow_in_place(*operands)
        self.steps.append((kernel, operands, self.node))

    def _allow_in_place(self, output: Tensor | None, *inputs: Tensor | None) -> None:
        assert output is not None
        layout = (output.dtype.itemsize, output.shape, output.strides, output.offset)
        fits: dict[Buffer, bool] = {}
        for x in inputs:
            if x is not None:
                same = (x.dtype.itemsize, x.shape, x.strides, x.offset) == layout
                fits[x.buffer] = same and fits.get(x.buffer, x.buffer.nbytes == output.buffer.nbytes)
        if output.buffer.first == len(self.steps):
            self.in_place[output.buffer] = [buffer for buffer, fit in fits.items() if fit]

    def numpy(
        self,
        function: Callable[..., "Array | list[Array]"],
        inputs: Sequence[Tensor | None],
        outputs: list[Tensor],
        cost: float = 0.0,
    ) -> None:
        """Add a step that takes the GIL, calls `function` on the inputs, and copies its results to the outputs.

        `cost` is as in `Operator.cost`.
        """
        inputs = [None if x is None else self.stored(x) for x in inputs]
        if any(y.size for y in outputs):
            for x in filter(None, inputs):
                cost += x.size
                # A broadcast takes no memory, so nothing else would bound the time that NumPy spends on it.
                if x.size > LARGE_TENSOR and 0 in x.strides:
                    _check_size(x.dtype, x.shape)
            cost += NUMPY_CALL_COST + sum([y.size for y in outputs])
            self.step(NumpyStep(function, inputs, outputs, self.node, cost), *outputs, *inputs)

    def stored(self, tensor: Tensor) -> Tensor:
        """Return the tensor with a buffer: pending work becomes steps, and weights are unpacked."""
        if tensor.pending is not None:
            result = tensor.pending.emit(self, tensor, None)
            tensor.pending = None
            tensor.buffer, tensor.strides, tensor.offset = result.buffer, result.strides, result.offset
        elif tensor.weights is not None:
            return known(tensor.weights.source())
        return tensor

    def dense(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """Return the tensor without gaps, in C order or in `order`, copying it only if it is not."""
        if tensor.pending is None:
            tensor = self.stored(tensor)
            if tensor.is_dense(order):
                return tensor
        result = self.new(tensor.dtype, tensor.shape, order)
        self.write(tensor, result)
        return result

    def write(self, source: Tensor, destination: Tensor) -> None:
        """Make `destination`, of the same type and shape, hold `source`. Pending work goes straight there."""
        if source.pending is not None:
            source = source.pending.emit(self, source, destination)
            if source is destination:
                return
        source = self.stored(source)
        if 0 not in source.shape:
            copy = self.descriptor(Copy, source.dtype.itemsize, source.shape, destination.strides, source.strides)
            self.step(copy, destination, source)

    def packed(self, tensor: Tensor, layout: Layout) -> Tensor:
        """Return weights in a kernel's layout: packed once if they are constant, else by a step of the plan."""
        weights = tensor.weights
        if weights is None and tensor.value is not None:
            weights = Weights(tensor.value)
        if weights is not None and (array := weights.find(layout)) is not None:
            return known(array, shared=True)
        if weights is not None:
            array = weights.pack(layout)
            if weights is tensor.weights:
                self._budget.forget(array.nbytes)
            return known(array, shared=weights is tensor.weights)
        result = self.new(*layout.packed_type(tensor.shape))
        self.numpy(lambda source: Weights(source).pack(layout), [tensor], [result])
        return result


def _check_size(dtype: DType, shape: Shape) -> None:
    require(prod(shape) * dtype.itemsize, f"a tensor of shape {show_shape(shape)}", 0)
