"""The builder, with which operators turn themselves into steps."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar

from .. import costs
from .._kernels.copy import Copy
from .._kernels.planning import LARGE_TENSOR, Steps
from .._kernels.stream import Stream
from ..cache import Cache, Entry, Key
from ..errors import show_shape
from ..graph import Array, DType, Node, Shape
from ..system.memory import require
from .budget import Budget
from .numpy_step import NumpyStep, view_of
from .tensor import Tensor, derive, known, pinned, varies
from .weights import Layout, pack

K = TypeVar("K")


class Builder(Steps):
    """Collects the steps of one plan. `new`, `step` and `stored` are in pyx/planning/steps.pxi."""

    def __init__(
        self, stream: Stream, cache: Cache, budget: Budget, state: dict[Any, Any], low_memory: bool = False
    ) -> None:
        super().__init__()
        self.isa = stream.isa
        self.threads = stream.threads
        self.low_memory = low_memory
        """Whether the fastest plan would pass `memory_limit`, so that no method may trade memory for speed."""
        self.state = state
        """What stateful operators keep from run to run. Clones share operators, but not this."""
        self.derived: dict[Any, Tensor] = {}
        """What one node has made of a tensor, for others that need the same: a mask serves every layer."""
        self._budget = budget
        self._cache = cache
        self.descriptors: dict[Key, Entry] = {}
        """The descriptors that are the same for all shapes of a symbolic plan. Any other belongs to one plan alone."""

    def descriptor(self, kind: Callable[..., K], *geometry: Any) -> K:
        """Return `kind(isa, *geometry)`, from the cache if it is there. The geometry is the key, so it is hashable."""
        if varies(geometry):
            return derive(kind, self.isa, *geometry)
        descriptor: K = self._cache.descriptor((kind, geometry), self.descriptors, lambda: kind(self.isa, *geometry))
        return descriptor

    def numpy(
        self,
        function: Callable[..., "Array | list[Array]"],
        inputs: Sequence[Tensor | None],
        outputs: list[Tensor],
        cost: float = 0.0,
    ) -> None:
        """Add a step that takes the GIL, calls `function` on the inputs, and copies its results to the outputs.

        `cost` is as in `Operator.cost`. The function outlives the planning, so it must not capture a size that varies.
        """
        inputs = [None if x is None else self.stored(x) for x in inputs]
        if any(y.size for y in outputs):
            for x in filter(None, inputs):
                cost += costs.NUMPY_ELEMENT * x.size
                # A broadcast takes no memory, so nothing else would bound the time that NumPy spends on it.
                if x.size > LARGE_TENSOR and 0 in x.strides:
                    derive(self.check_size, x.dtype, x.shape)
            cost += costs.NUMPY_CALL + costs.NUMPY_ELEMENT * sum([y.size for y in outputs])
            views = tuple([view_of(x) for x in (*outputs, *inputs)])
            self.step(derive(NumpyStep, function, views, len(outputs), self.node, cost), *outputs, *inputs)

    def dense(self, tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
        """Return the tensor without gaps, in C order or in `order`, copying it only if it is not."""
        if tensor.deferred is None:
            tensor = self.stored(tensor)
            if tensor.is_dense(order):
                return tensor
        result = self.new(tensor.dtype, tensor.shape, order)
        self.write(tensor, result)
        return result

    def write(self, source: Tensor, destination: Tensor, node: Node | None = None) -> None:
        """Make `destination`, of the same type and shape, hold `source`. Deferred work goes straight there."""
        if source.deferred is not None:
            source = source.deferred.emit(self, source, destination)
            if source is destination:
                return
        source = self.stored(source)
        if 0 not in source.shape:
            copy = self.descriptor(Copy, source.dtype.itemsize, source.shape, destination.strides, source.strides)
            self.step(copy, destination, source, node=node)

    def packed(self, tensor: Tensor, layout: Layout) -> Tensor:
        """Return weights in a kernel's layout: packed once if they are constant, else by a step of the plan."""
        weights, layout = tensor.weights, pinned(layout)
        if weights is not None:
            if (array := weights.find(layout)) is None:
                array = weights.pack(layout)
                self._budget.forget(array.nbytes)
            return known(array, shared=True)
        if tensor.is_known:
            return known(derive(pack, tensor.value, layout))
        result = self.new(*layout.packed_type(tensor.shape))
        self.numpy(lambda source: pack(source, layout), [tensor], [result])
        return result

    @staticmethod
    def check_size(dtype: DType, shape: Shape) -> None:
        require(prod(shape) * dtype.itemsize, f"a tensor of shape {show_shape(shape)}", 0)
