"""Attention as one step, and the heads of keys and values that need not be repeated for it."""

from collections.abc import Sequence
from typing import NamedTuple

from .._kernels import matmul as kernels
from .._kernels.matmul import ALL_KEYS as ALL_KEYS
from .._kernels.matmul import CLEAR_MASKED as CLEAR_MASKED
from .._kernels.matmul import CLEAR_NAN as CLEAR_NAN
from .._kernels.matmul import CLEAR_NOTHING as CLEAR_NOTHING
from .._kernels.matmul import KEY_COUNTS as KEY_COUNTS
from .._kernels.matmul import LAST_KEYS as LAST_KEYS
from ..graph import Node, Shape
from ..steps.builder import Builder
from ..steps.deferred import Deferred
from ..steps.tensor import FLOAT, Tensor, broadcast_shape, dense_strides
from .elementwise import DeferredElementwise, apply
from .functions import AFFINE, UNARY, Activation
from .matmul import has_dense_rows, new_product, right_operand


class Scoring(NamedTuple):
    """How products become probabilities. A query sees so many keys `before` and `after` its own, or all at -1."""

    scale: float
    softcap: float = 0.0
    before: int = -1
    after: int = -1
    clearing: int = CLEAR_NOTHING
    lengths: int = ALL_KEYS


def attend(
    builder: Builder,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scoring: Scoring,
    masks: Sequence[tuple[int, Tensor]] = (),
    position: int = 0,
    lengths: Tensor | None = None,
    group: int = 1,
) -> Tensor:
    """Plan softmax(masked(Q K)) V, for stored float32 that is not empty and has been checked.

    A mask comes with the function that applies it. `position` is the first query's among the keys. `lengths` has the
    rank of the scores. Along axis 1, each head of K and V serves a `group` of Q's.
    """
    (rows, depth), (length, columns) = q.shape[-2:], v.shape[-2:]
    heads = q.shape[:-2] if group > 1 else broadcast_shape(q.shape[:-2], k.shape[:-2])
    q, v = (x if has_dense_rows(x) else builder.dense(x) for x in (q, v))
    k = right_operand(builder, k)
    y = new_product(builder, (*heads, rows, columns), q)
    others = [*[_readable(builder, mask) for _, mask in masks], *filter(None, [lengths])]
    operands = [y, *[x.broadcast(heads + x.shape[-2:]) for x in (q, k, v)]]
    operands += [x.broadcast((*heads, rows, length)) for x in others]
    strides = [x.strides for x in operands]
    strides[2] = strides[2][:-2] + k.strides[-2:]
    if group > 1:
        heads = heads[0], heads[1] // group, group
        for index, (batch, head, *own) in enumerate(strides):
            strides[index] = (batch, head, 0, *own) if index in (2, 3) else (batch, head * group, head, *own)
    kernel = builder.descriptor(
        kernels.Attention,
        heads,
        tuple(strides),
        (rows, depth, length, columns),
        (position, scoring.before, scoring.after),
        scoring.scale,
        scoring.softcap,
        tuple([kind for kind, _ in masks]),
        scoring.clearing,
        scoring.lengths,
    )
    builder.step(kernel, *operands)
    return y


def _readable(builder: Builder, mask: Tensor) -> Tensor:
    if mask.shape and (min(mask.strides) < 0 or (mask.strides[-1] > 1 and mask.shape[-1] > 1)):
        return builder.dense(distinct(mask))
    return mask


def distinct(x: Tensor) -> Tensor:
    """A view without the repeats of a broadcast."""
    return x.view(tuple([size if stride else 1 for size, stride in zip(x.shape, x.strides, strict=True)]), x.strides)


def fits(shape: Shape, whole: Shape) -> bool:
    """Whether a shape broadcasts to another."""
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(size == full or size == 1 for size, full in pairs)


def _is_factor(function: tuple[float, ...]) -> bool:
    kind, factor, shift = function
    return (kind, shift) == (AFFINE, 0) and 1e-6 < abs(factor) < 1e6


def unscaled(builder: Builder, x: Tensor) -> tuple[Tensor, float]:
    """A stored tensor, and a factor that is deferred on it. PyTorch scales the queries and the keys, not the scores."""
    work = x.deferred
    if isinstance(work, DeferredElementwise) and len(work.program) == 2:
        last = work.program[1]
        if last[0] == UNARY and _is_factor(last[1:]):
            return work.leaves[0], last[2]
    return builder.stored(x), 1.0


class DeferredRepeat(Deferred):
    """A dense copy of `source`, which is [batch, heads, group, length, depth] and only repeats along the group.

    The tensor is `factor` times a view of that copy with `strides`.
    """

    __slots__ = ("factor", "source", "strides")

    def __init__(self, node: Node, source: Tensor, strides: Shape) -> None:
        super().__init__(node)
        self.source, self.strides, self.factor = source, strides, 1.0

    def then(self, function: Activation) -> bool:
        if self.factor != 1 or not _is_factor(function):
            return False
        self.factor = function.alpha
        return True

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        copy = builder.new(FLOAT, self.source.shape)
        scaled = self.source if self.factor == 1 else apply(builder, self.source, Activation(AFFINE, self.factor, -0.0))
        builder.write(scaled, copy, self.node)
        return copy.view(tensor.shape, self.strides)

    def heads(self, shape: Shape, transposed: bool) -> Tensor | None:
        """The source with each head once, if the tensor is all its heads in order, as matrices `transposed` or not."""
        batch, heads, group, length, depth = self.source.shape
        whole, order = (batch, heads * group, length, depth), (0, 1, 3, 2) if transposed else (0, 1, 2, 3)
        wanted = Tensor(FLOAT, whole, dense_strides(whole)).transpose(order)
        if shape != wanted.shape:
            return None
        if not all(a == b or size == 1 for size, a, b in zip(shape, self.strides, wanted.strides, strict=True)):
            return None
        strides = self.source.strides
        return self.source.view((batch, heads, length, depth), strides[:2] + strides[3:]).transpose(order)


def unrepeated(k: Tensor, v: Tensor, transposed: bool) -> tuple[Tensor, Tensor, int, float] | None:
    """Where K and V are deferred repeats: their heads once each, the size of a group, and a factor of the keys."""
    a, b = k.deferred, v.deferred
    if not isinstance(a, DeferredRepeat) or not isinstance(b, DeferredRepeat):
        return None
    if b.factor != 1 or a.source.shape[:3] != b.source.shape[:3]:
        return None
    keys, values = a.heads(k.shape, transposed), b.heads(v.shape, False)
    return (keys, values, a.source.shape[2], a.factor) if keys and values else None
