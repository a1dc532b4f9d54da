"""Planning for `precision="float16"`.

Operators see float32 tensors as ever. But a buffer of them may have a twin in float16, which lies alike, so that every
view of the one is a view of the other. Chains and matrix products read and write twins. A twin is made from its buffer,
or the buffer from its twin, when a step first needs it.
"""

from typing import Any

from .._kernels.elementwise import Convert
from .._kernels.pixelwise import COMBINE_ASSIGN, COMBINE_MULTIPLY, Load, Map
from ..graph import Array, Node, Shape
from ..steps.builder import Builder
from ..steps.deferred import Deferred
from ..steps.tensor import FLOAT, HALF, Buffer, Tensor, derive, known
from .chain import PLAIN, DeferredChain, StageSpec, has_adjacent_channels, is_image
from .chain_policy import from_elementwise, is_worth_extending, loading_chain
from .concat import DeferredConcat
from .elementwise import DeferredElementwise
from .functions import SOFTPLUS, Activation
from .matmul import DeferredMatMul

MOST_PLANNED_BYTES = 32 << 10
"""A constant of up to this size gets its twin while planning."""


class HalfBuilder(Builder):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._twins: dict[Buffer, Buffer] = {}
        self._computed: set[Buffer] = set()
        """The buffers whose values were computed in float16."""
        self._unwritten: dict[Buffer, Node | None] = {}
        """Those of them that no step has needed yet, and the nodes that made them."""

    @property
    def half(self) -> "HalfBuilder":
        return self

    def narrowed(self, x: Tensor) -> Tensor:
        """The twin of a stored float32 tensor. A tensor of float16 stays as it is."""
        if x.dtype == HALF:
            return x
        buffer = x.buffer
        if buffer not in self._twins:
            if buffer.array is not None and buffer.nbytes <= MOST_PLANNED_BYTES:
                self._twins[buffer] = known(derive(_narrow, buffer.array)).buffer
            else:
                self._twins[buffer] = self.new(HALF, (buffer.nbytes // FLOAT.itemsize,)).buffer
                self._convert(buffer, True, self.node)
        twin = Tensor(HALF, x.shape, x.strides, self._twins[buffer])
        twin.offset = x.offset // 2
        return twin

    def widened(self, twin: Tensor, node: Node | None) -> Tensor:
        """The float32 tensor of a new twin, which fills its buffer."""
        x = self.new(FLOAT, twin.shape)
        x.strides = twin.strides
        self._twins[x.buffer], self._unwritten[x.buffer] = twin.buffer, node
        self._computed.add(x.buffer)
        return x

    def is_half(self, x: Tensor | None) -> bool:
        """Whether a tensor is computed in float16, so that its twin loses nothing."""
        return x is not None and (isinstance(x.deferred, DeferredHalf) or x.buffer in self._computed)

    def step(self, kernel: Any, *operands: Tensor | None, node: Node | None = None, in_place: bool = False) -> None:
        for x in operands:
            if x is not None and x.buffer in self._unwritten:
                self._convert(x.buffer, False, self._unwritten.pop(x.buffer))
        super().step(kernel, *operands, node=node, in_place=in_place)

    def export(self, buffer: Buffer, slot: int) -> None:
        super().export(buffer, slot)
        if buffer in self._unwritten:
            self._convert(buffer, False, self._unwritten.pop(buffer))

    def _convert(self, buffer: Buffer, narrows: bool, node: Node | None) -> None:
        count = buffer.nbytes // FLOAT.itemsize
        wide, twin = Tensor(FLOAT, (count,), (1,), buffer), Tensor(HALF, (count,), (1,), self._twins[buffer])
        super().step(self.descriptor(Convert, count, narrows), *((twin, wide) if narrows else (wide, twin)), node=node)

    def stored(self, tensor: Tensor) -> Tensor:
        """Sums, gates, activations and Concats of images that are in float16 go on in it."""
        work = tensor.deferred
        if isinstance(work, DeferredElementwise) and is_image(tensor):
            first = work.leaves[0]
            if self.is_half(first) and first.shape == tensor.shape and has_adjacent_channels(first):
                node, work = work.node, from_elementwise(self, tensor, work)
                if work is not None:
                    work.node = node
        if isinstance(work, DeferredChain) and self._goes_on(work):
            work.retype(HALF)
            tensor.deferred = DeferredHalf(work)
        elif isinstance(work, DeferredConcat) and work.parts and all(map(self.is_half, work.parts)):
            tensor.deferred = DeferredHalf(work)
        return super().stored(tensor)

    def chain_to_extend(
        self, x: Tensor, overlap: int = 0, weight_bytes: int = 0, rows: int = 0, cost: float = 0.0
    ) -> DeferredChain:
        """Like that of chain_policy.py, for a link in float16."""
        chain = x.deferred.work if isinstance(x.deferred, DeferredHalf) else None
        if isinstance(chain, DeferredChain) and is_worth_extending(self, chain, overlap, weight_bytes, rows, cost):
            return chain
        chain = loading_chain(self, x)
        # What is done to float32, such as to normalize a picture, comes before the rounding.
        if not (all(map(_only_copies, chain.stages)) or self._goes_on(chain)):
            chain = DeferredChain.load(self, chain.tensor(x.shape))
        chain.retype(HALF)
        return chain

    def _goes_on(self, chain: DeferredChain) -> bool:
        """Whether a chain only combines images that are in float16, with each other and with a number a channel."""
        stages = chain.stages
        if len(chain.links) > 1 or chain.dtype != FLOAT or not all(stage.kind in (Load, Map) for stage in stages):
            return False
        if not self.is_half(first := stages[0].operands[0]):
            return False
        for stage in stages[1:]:
            if stage.kind is Map:
                suits = suits_half(stage.spec.kind)
            else:
                x = stage.operands[0]
                squares = x and first and stage.spec.combination == COMBINE_MULTIPLY and x.buffer is first.buffer
                suits = not squares and (self.is_half(x) or stage.spec.strides[1:4] == (0, 0, 0))
            if not suits:
                return False
        return True

    @staticmethod
    def result(work: Deferred, shape: Shape) -> Tensor:
        """The tensor of work that is done in float16."""
        y = Tensor(FLOAT, shape)
        y.deferred = DeferredHalf(work)
        return y


class DeferredHalf(Deferred):
    """A chain, a product or a Concat in float16. Its operands are float32 tensors until it is emitted."""

    __slots__ = ("work",)

    def __init__(self, work: Deferred) -> None:
        super().__init__(work.node)
        self.work = work

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        assert isinstance(builder, HalfBuilder)
        return builder.widened(builder.stored(self._twin(builder, tensor)), self.node)

    def _twin(self, builder: HalfBuilder, tensor: Tensor) -> Tensor:
        """Still deferred."""
        work, narrowed = self.work, builder.narrowed
        if isinstance(work, DeferredChain):
            for stage in [stage for link in work.links for stage in link.stages]:
                stage.operands = tuple([x and narrowed(x) for x in stage.operands])
        elif isinstance(work, DeferredMatMul):
            work.a = narrowed(work.a)
            work.bias, work.addend = (x and narrowed(x) for x in (work.bias, work.addend))
        elif isinstance(work, DeferredConcat):
            work.parts = [
                x.deferred._twin(builder, x) if isinstance(x.deferred, DeferredHalf) else narrowed(x)
                for x in work.parts
            ]
        twin = Tensor(HALF, tensor.shape)
        twin.deferred = work
        return twin

    def order(self, tensor: Tensor) -> Shape | None:
        return self.work.order(tensor)

    def then(self, function: Activation) -> bool:
        return suits_half(function.kind) and self.work.then(function)

    def plus(self, builder: Builder, shape: Shape, addend: Tensor) -> bool:
        return self.work.plus(builder, shape, addend)

    def times(self, builder: Builder, shape: Shape, factor: Tensor) -> bool:
        return self.work.times(builder, shape, factor)


def suits_half(kind: int) -> bool:
    """Activations do. Squares and exponentials soon leave its range, and sines and roundings need more digits."""
    return kind <= SOFTPLUS


def _only_copies(stage: StageSpec) -> bool:
    if stage.kind is not Load or stage.epilogue != PLAIN:
        return False
    return stage.spec.combination == COMBINE_ASSIGN and stage.spec.gate is None


def _narrow(array: Array) -> Array:
    return array.astype(HALF)
