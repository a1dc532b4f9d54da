"""Plans attention as one step. Grouped heads of keys and values are read where they lie, and never repeated."""

from collections.abc import Sequence

from .._kernels import matmul as kernels
from .._kernels.matmul import ALL_KEYS as ALL_KEYS
from .._kernels.matmul import CLEAR_MASKED as CLEAR_MASKED
from .._kernels.matmul import CLEAR_NAN as CLEAR_NAN
from .._kernels.matmul import CLEAR_NOTHING as CLEAR_NOTHING
from .._kernels.matmul import KEY_COUNTS as KEY_COUNTS
from .._kernels.matmul import LAST_KEYS as LAST_KEYS
from ..graph import Node, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.deferred import Deferred
from ..steps.tensor import FLOAT, HALF, Tensor, broadcast_shape, dense_strides
from .elementwise import DeferredElementwise, apply
from .functions import AFFINE, UNARY, Activation
from .kv_cache import converted
from .matmul import has_dense_rows, new_product, right_operand

MOST_DECODED = 8
"""So many queries read the KV cache where it lies. For more, it pays to pack it for the GEMM."""


class Scoring(NamedTuple):
    """How the products of queries and keys become probabilities."""

    scale: float | None
    """None stands for the usual 1 / sqrt(head_size), until the heads are known."""
    softcap: float = 0.0
    left_window: int = -1
    """How many keys before its own a query sees, or -1 for all."""
    right_window: int = -1
    """How many keys after its own it sees, or -1 for all. Causal attention has 0."""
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
    """Plan softmax(masked(Q K)) V, for stored float32 that is not empty and has been checked. K and V may be float16.

    A mask comes with the function that applies it. `position` is the first query's among the keys. `lengths` has the
    rank of the scores. Along axis 1, each head of K and V serves a `group` of Q's.
    """
    assert scoring.scale is not None
    (queries, head_size), (keys, value_size) = q.shape[-2:], v.shape[-2:]
    heads = q.shape[:-2] if group > 1 else broadcast_shape(q.shape[:-2], k.shape[:-2])
    q, v = (x if has_dense_rows(x) else builder.dense(x) for x in (q, v))
    k = right_operand(builder, k)
    decodes = queries <= MOST_DECODED and k.strides[-2] == 1
    if not decodes or k.dtype != v.dtype:
        k, v = _widened_keys(builder, k), converted(builder, v, FLOAT)
    y = new_product(builder, (*heads, queries, value_size), q)
    by_score = [_readable(builder, mask) for _, mask in masks]
    if lengths is not None:
        by_score.append(lengths)

    def strides(x: Tensor, matrix: Shape, is_shared: bool = False) -> Shape:
        """Return the strides along the heads, and along a matrix. A group of heads is an axis of its own."""
        *outer, row, column = x.broadcast((*heads, *matrix)).strides
        if x is k:
            row, column = k.strides[-2:]  # They tell how it is packed, even along an axis of one element.
        if group == 1:
            return (*outer, row, column)
        batch, head = outer
        return (batch, head, 0, row, column) if is_shared else (batch, head * group, head, row, column)

    geometry = (
        heads if group == 1 else (heads[0], heads[1] // group, group),
        (
            *[strides(x, x.shape[-2:]) for x in (y, q)],
            *[strides(x, x.shape[-2:], is_shared=True) for x in (k, v)],
            *[strides(x, (queries, keys)) for x in by_score],
        ),
        (queries, head_size, keys, value_size),
        (position, scoring.left_window, scoring.right_window),
        scoring.scale,
        scoring.softcap,
        tuple([kind for kind, _ in masks]),
        scoring.clearing,
        scoring.lengths,
    )
    if decodes:
        kernel: kernels.Attention = builder.descriptor(kernels.DecodeAttention, k.dtype == HALF, *geometry)
    else:
        kernel = builder.descriptor(kernels.BlockedAttention, *geometry)
    builder.step(kernel, y, q, k, v, *by_score)
    return y


def _widened_keys(builder: Builder, k: Tensor) -> Tensor:
    """Return K in float32. Each key stays dense."""
    swapped = (*range(k.ndim - 2), k.ndim - 1, k.ndim - 2)
    return k if k.dtype == FLOAT else converted(builder, k.transpose(swapped), FLOAT).transpose(swapped)


def _readable(builder: Builder, mask: Tensor) -> Tensor:
    if mask.shape and (min(mask.strides) < 0 or (mask.strides[-1] > 1 and mask.shape[-1] > 1)):
        return builder.dense(unbroadcast(mask))
    return mask


def unbroadcast(x: Tensor) -> Tensor:
    """Return a view without the repeats of a broadcast."""
    return x.view(tuple([size if stride else 1 for size, stride in zip(x.shape, x.strides, strict=True)]), x.strides)


def broadcasts_to(shape: Shape, whole: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    return len(shape) <= len(whole) and all(size == full or size == 1 for size, full in pairs)


def _is_factor(function: tuple[float, ...]) -> bool:
    kind, factor, shift = function
    return (kind, shift) == (AFFINE, 0) and 1e-6 < abs(factor) < 1e6


def unscaled(builder: Builder, x: Tensor) -> tuple[Tensor, float]:
    """Split a tensor into a stored one and a deferred factor. PyTorch scales the queries and keys, not the scores."""
    work = x.deferred
    if isinstance(work, DeferredElementwise) and len(work.program) == 2:
        _, (opcode, kind, factor, shift) = work.program
        if opcode == UNARY and _is_factor((kind, factor, shift)):
            return work.leaves[0], factor
    return builder.stored(x), 1.0


class DeferredRepeat(Deferred):
    """A dense float32 copy of `source`, which is [batch, heads, group, length, head_size] and repeats along the group.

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
        scaled = converted(builder, unbroadcast(self.source), FLOAT).broadcast(self.source.shape)
        if self.factor != 1:
            scaled = apply(builder, scaled, Activation(AFFINE, self.factor, -0.0))
        builder.write(scaled, copy, self.node)
        return copy.view(tensor.shape, self.strides)

    def heads(self, shape: Shape, transposed: bool) -> Tensor | None:
        """Return the source with each head once, if the tensor is all its heads in order, `transposed` or not."""
        batch, heads, group, length, head_size = self.source.shape
        whole, order = (batch, heads * group, length, head_size), (0, 1, 3, 2) if transposed else (0, 1, 2, 3)
        wanted = Tensor(FLOAT, whole, dense_strides(whole)).transpose(order)
        if shape != wanted.shape:
            return None
        if not all(a == b or size == 1 for size, a, b in zip(shape, self.strides, wanted.strides, strict=True)):
            return None
        strides = self.source.strides
        return self.source.view((batch, heads, length, head_size), strides[:2] + strides[3:]).transpose(order)


class GroupedHeads(NamedTuple):
    """Keys and values with each head once. It serves a `group` of query heads."""

    keys: Tensor
    values: Tensor
    group: int
    key_factor: float


def grouped_heads(k: Tensor, v: Tensor, transposed: bool) -> GroupedHeads | None:
    """Return the heads behind K and V, if both are deferred repeats of the same groups."""
    key_repeat, value_repeat = k.deferred, v.deferred
    if not isinstance(key_repeat, DeferredRepeat) or not isinstance(value_repeat, DeferredRepeat):
        return None
    batch, heads, group, *_ = key_repeat.source.shape
    if value_repeat.factor != 1 or value_repeat.source.shape[:3] != (batch, heads, group):
        return None
    keys, values = key_repeat.heads(k.shape, transposed), value_repeat.heads(v.shape, False)
    return GroupedHeads(keys, values, group, key_repeat.factor) if keys and values else None
