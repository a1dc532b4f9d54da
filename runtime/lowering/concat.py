"""Concatenation stays deferred, so that producers write into their slices, or a convolution reads the parts."""

from .._kernels import concat as kernel
from ..graph import Node, Shape
from ..steps.builder import Builder
from ..steps.deferred import Deferred, order_of
from ..steps.tensor import Tensor


class DeferredConcat(Deferred):
    """A concatenation that is not a step yet. None of its parts is empty, or itself a deferred Concat."""

    __slots__ = ("axis", "parts")

    def __init__(self, node: Node, parts: list[Tensor], axis: int) -> None:
        super().__init__(node)
        self.parts = parts
        self.axis = axis

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        result = destination or builder.new(tensor.dtype, tensor.shape, self.order(tensor))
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
        return result

    def _copy(self, builder: Builder, result: Tensor, starts: list[int], parts: list[Tensor]) -> None:
        """Copy in one step all the parts that are laid out like the result, and each other part by a strided copy."""
        axis = self.axis
        inputs = tuple([(start, x.shape[axis], x.strides) for start, x in zip(starts, parts, strict=True)])
        concat = builder.descriptor(kernel.Concat, result.dtype.itemsize, axis, result.shape, result.strides, inputs)
        if concat.tasks:
            builder.step(concat, result, *parts, node=self.node)
        for index, start in concat.others:
            builder.write(parts[index], result.narrow(axis, start, parts[index].shape[axis]), self.node)

    def order(self, tensor: Tensor) -> Shape | None:
        """Lay the axes out as in the largest part."""
        return order_of(max(self.parts, key=lambda x: x.shape[self.axis])) if self.parts else None
