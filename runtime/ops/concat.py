"""Concat. It stays deferred, so that producers write straight into their slices, or a convolution reads the parts."""

import numpy as np

from .._kernels import concat as kernel
from ..errors import InputError, show_shape
from ..graph import Array, Node, Shape
from ..lowering.chain import DeferredChain
from ..steps.builder import Builder
from ..steps.tensor import Tensor, channels_last
from .base import REQUIRED, Operator, Type, axis_index


class DeferredConcat:
    """Tensors to be put side by side. None of them is empty, or itself a deferred Concat."""

    __slots__ = ("axis", "node", "parts")

    def __init__(self, node: Node, parts: list[Tensor], axis: int) -> None:
        self.node = node
        self.parts = parts
        self.axis = axis

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        result = destination or builder.new(tensor.dtype, tensor.shape, self._order())
        reader, builder.node = builder.node, self.node
        start, starts, copied = 0, [], []
        for part in self.parts:
            place = result.narrow(self.axis, start, part.shape[self.axis])
            source = part if part.deferred is None else part.deferred.emit(builder, part, place)
            if source is not place:
                starts.append(start)
                copied.append(builder.stored(source))
            start += part.shape[self.axis]
        if copied:
            self._copy(builder, result, starts, copied)
        builder.node = reader
        return result

    def _copy(self, builder: Builder, result: Tensor, starts: list[int], parts: list[Tensor]) -> None:
        """One step takes all the parts that are laid out like the result. Any other needs a strided copy."""
        axis = self.axis
        inputs = tuple([(start, x.shape[axis], x.strides) for start, x in zip(starts, parts, strict=True)])
        concat = builder.descriptor(kernel.Concat, result.dtype.itemsize, axis, result.shape, result.strides, inputs)
        if concat.tasks:
            builder.step(concat, result, *parts)
        for index, start in concat.others:
            builder.write(parts[index], result.narrow(axis, start, parts[index].shape[axis]))

    def _order(self) -> Shape | None:
        """The axes lie as in the largest part."""
        if not self.parts:
            return None
        part = max(self.parts, key=lambda x: x.shape[self.axis])
        if isinstance(part.deferred, DeferredChain):
            return channels_last(part.ndim)
        part = next((x for x in getattr(part.deferred, "leaves", ()) if x.shape == part.shape), part)
        return None if part.deferred is not None or 0 in part.strides or part.is_dense() else part.order()


class Concat(Operator):
    names = ("Concat",)
    since = 4
    attributes = {"axis": REQUIRED}
    arity = (1, None)
    takes_deferred = True

    def infer(self, *inputs: Tensor) -> Type:
        # Exporters write an empty list as shape [0], whatever it is joined to.
        first = next((x for x in inputs if x.shape != (0,)), inputs[0])
        axis = axis_index(self.attrs["axis"], first.ndim)
        before, after, size = first.shape[:axis], first.shape[axis + 1 :], 0
        for index, x in enumerate(inputs):
            if x.dtype != first.dtype:
                raise InputError(f"input {index} is {x.dtype}, but another is {first.dtype}")
            if x.ndim == first.ndim and x.shape[:axis] == before and x.shape[axis + 1 :] == after:
                size += x.shape[axis]
            elif x.shape != (0,):
                raise InputError(
                    f"input {index} has shape {show_shape(x.shape)}, which does not fit {show_shape(first.shape)} "
                    f"except along axis {axis}"
                )
        return first.dtype, (*before, size, *after)

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate([x for x in inputs if x.shape != (0,)] or inputs, self.attrs["axis"])

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        result = Tensor(*self.infer(*inputs))
        parts = [builder.stored(x) if isinstance(x.deferred, DeferredConcat) else x for x in inputs if 0 not in x.shape]
        result.deferred = DeferredConcat(self.node, parts, self.attrs["axis"] % result.ndim)
        return result
