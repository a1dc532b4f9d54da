"""The operators that passes/in_place.py makes, by which a run updates a cache that outlives it.

Such a cache reaches a run as two inputs. Its *storage* has the full capacity. Its *extent* has no elements: it has the
shape of the filled part, and one more axis of size 0. So the planner follows a cache's length like any other size.
"""

from typing import Any

from ...graph import Node
from ...lowering.attention import DeferredRepeat
from ...lowering.kv_cache import Storage, append, converted
from ...steps.builder import Builder
from ...steps.numpy_step import as_list
from ...steps.tensor import FLOAT, HALF, Tensor, dense_strides
from .. import create
from ..base import REQUIRED, Operator
from ..concat import Concat


def _filled(storage: Tensor, extent: Tensor) -> Tensor:
    return storage.view(extent.shape[:-1], storage.strides)


class Filled(Operator):
    """The filled part of a cache, from its storage and its extent."""

    names = ("weebill.Filled",)
    arity = (2, 2)

    def plan(self, builder: Builder, storage: Tensor, extent: Tensor) -> Tensor:
        return _filled(storage, extent)


class InPlace(Operator):
    """Runs a `node` that turns past caches into present ones, and lets it write into their storage.

    `caches` pairs the positions of those inputs and outputs. The inputs are the node's, with extents for the pasts,
    then each storage, and then the flag of `Storage`. The outputs are one for each cache, and then the node's. The
    former are new extents; but where the storage is too small, the present cache itself.
    """

    names = ("weebill.InPlace",)
    attributes = {"node": REQUIRED, "caches": REQUIRED}
    arity = (0, 64)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.inner = create(self.attrs["node"])
        self.shape_inputs, self.takes_deferred = self.inner.shape_inputs, self.inner.takes_deferred
        own_inputs = len(self.inner.node.inputs)
        self.shape_inputs = tuple([position for position in self.shape_inputs if position < own_inputs])

    def plan(self, builder: Builder, *given: Any) -> list[Tensor]:
        count, caches = len(self.inner.node.inputs), self.attrs["caches"]
        inputs, (*storages, overwritten) = list(given[:count]), given[count:]
        shared: dict[Any, Any] = builder.derived
        for (position, _), storage in zip(caches, storages, strict=True):
            inputs[position] = _filled(storage, inputs[position])
            shared[inputs[position], Storage] = Storage(storage, overwritten)
        results: Any = as_list(self.inner.plan(builder, *inputs))  # type: ignore[arg-type]
        kept = []
        for (_, position), storage in zip(caches, storages, strict=True):
            present = builder.stored(results[position])
            in_place = present.buffer is storage.buffer
            kept.append(builder.new(storage.dtype, (*present.shape, 0)) if in_place else present)
        return [*kept, *results]


class Append(Concat):
    """A Concat of a past cache and what is new, inside an `InPlace`."""

    names = ("weebill.Append",)

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        past, new = inputs
        _, shape = self.infer(Tensor(new.dtype if past.dtype == HALF else past.dtype, past.shape), new)
        if 0 in past.shape:
            return super().plan(builder, Tensor(new.dtype, past.shape), new)
        return past if 0 in new.shape else append(builder, past, new, self.attrs["axis"] % len(shape))


class WidenCache(Operator):
    """Gives the readers of a float16 cache float32. That is deferred, because attention can read float16 itself."""

    names = ("weebill.WidenCache",)

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        if x.dtype == FLOAT:
            return x
        if x.ndim == 4:
            batch, heads, length, head_size = x.shape
            source = x.view((batch, heads, 1, length, head_size), (*x.strides[:2], 0, *x.strides[2:]))
        elif x.ndim == 5 and (x.shape[2] == 1 or not x.strides[2]):
            source = x
        else:
            return converted(builder, x, FLOAT)
        y = Tensor(FLOAT, x.shape)
        y.deferred = DeferredRepeat(self.node, source, dense_strides(x.shape))
        return y
