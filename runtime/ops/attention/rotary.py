"""Rotary embedding: the standard operator, ONNX Runtime's, and the form that passes/rotary.py makes."""

from typing import Any, ClassVar

from ...errors import InputError
from ...graph import Node
from ...lowering.attention import fits
from ...lowering.kv_cache import FIRST_POSITIONS
from ...lowering.rotary import rotate, rotate_by_position
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor
from ..base import Operator
from ..fused import Fused
from .heads import join_heads, padded, refuse_options, require, split_heads


def check_tables(x: Tensor, cosines: Tensor, sines: Tensor, shape: tuple[int | None, ...]) -> None:
    require(x, "the heads", FLOAT, (None,) * 4)
    require(cosines, "the cosines", FLOAT, shape)
    require(sines, "the sines", FLOAT, cosines.shape)
    if not 0 < 2 * cosines.shape[-1] <= x.shape[3]:
        raise InputError(f"heads of size {x.shape[3]} cannot be turned by {cosines.shape[-1]} angles")


def by_token(positions: Tensor, x: Tensor) -> Tensor:
    """Checks position_ids for the heads `x`, and gives them the same rank."""
    require(positions, "position_ids", INT64, (x.shape[0], x.shape[2]), (1, x.shape[2]))
    (batch, tokens), (outer, inner) = positions.shape, positions.strides
    return positions.view((batch, 1, tokens, 1), (outer, 0, inner, 0))


class RotaryEmbedding(Operator):
    names: ClassVar[tuple[str, ...]] = ("RotaryEmbedding",)
    since = 23
    attributes: ClassVar[dict[str, Any]] = {"interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0}
    arity = (3, 4)

    def plan(self, builder: Builder, x: Tensor, *inputs: Any) -> Tensor:
        cosines, sines, positions = padded(inputs, 3)
        heads = split_heads(builder, x, self.attrs["num_heads"], "the input") if x.ndim == 3 else x
        require(heads, "the heads", FLOAT, (None,) * 4)
        pairs, interleaved = (self.attrs["rotary_embedding_dim"] or heads.shape[3]) // 2, self.attrs["interleaved"] != 0
        if positions is None:
            batch = 1 if cosines.shape[:1] == (1,) else heads.shape[0]
            check_tables(heads, cosines, sines, (batch, heads.shape[2], pairs))
            tables = [t.view((batch, 1, *t.shape[1:]), (t.strides[0], 0, *t.strides[1:])) for t in (cosines, sines)]
            y = rotate(builder, heads, tables[0], tables[1], pairs, interleaved)
        else:
            check_tables(heads, cosines, sines, (None, pairs))
            starts = self._starts(positions, heads)
            y = rotate_by_position(builder, heads, cosines, sines, interleaved, FIRST_POSITIONS, starts)
        return join_heads(builder, y) if x.ndim == 3 else y

    def _starts(self, positions: Tensor, x: Tensor) -> Tensor:
        return by_token(positions, x)


class ContribRotaryEmbedding(RotaryEmbedding):
    """The positions come before the tables, and may be only the first. The tables may tell the size of a head."""

    names = ("com.microsoft.RotaryEmbedding",)
    since = 1
    attributes = {**RotaryEmbedding.attributes, "is_packed_batching": 0, "scale": 1.0}
    arity = (4, 4)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        refuse_options(node, {"is_packed_batching": 0, "scale": 1.0}, {}, 1)

    def plan(self, builder: Builder, x: Tensor, *inputs: Any) -> Tensor:
        positions, cosines, sines = inputs
        require(cosines, "the cosines", FLOAT, (None, None))
        if x.ndim != 3 or self.attrs["rotary_embedding_dim"]:
            return super().plan(builder, x, cosines, sines, positions)
        heads = split_heads(builder, x, x.shape[2] // max(1, 2 * cosines.shape[1]), "the input")
        return join_heads(builder, super().plan(builder, heads, cosines, sines, positions))

    def _starts(self, positions: Tensor, x: Tensor) -> Tensor:
        if positions.ndim == 2:
            return by_token(positions, x)
        require(positions, "position_ids", INT64, (1,), ())
        return positions.view((1, 1, 1, 1), (0, 0, 0, 0))


class FusedRotary(Fused):
    """x * cosines + Concat(-second, first) * sines. The kernel applies if `first` and `second` are the halves of x."""

    names = ("weebill.Rotary",)
    arity = (5, 5)

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        x, cosines, sines, first, second = inputs
        axis = next(op.attrs["axis"] for op, _ in self.parts if op.node.op == "Concat")
        if x.dtype == FLOAT and x.ndim > 1 and axis in (-1, x.ndim - 1) and x.shape[-1] % 2 == 0 and 0 not in x.shape:
            pairs = x.shape[-1] // 2
            halves = _is_same(first, x.narrow(x.ndim - 1, 0, pairs))
            halves = halves and _is_same(second, x.narrow(x.ndim - 1, pairs, pairs))
            whole = all(t.dtype == FLOAT and t.shape[-1:] == x.shape[-1:] for t in (cosines, sines))
            if halves and whole and fits(cosines.shape, x.shape) and fits(sines.shape, x.shape):
                return rotate(builder, x, cosines, sines, pairs)
        return self.plan_parts(builder, *inputs)


def _is_same(a: Tensor, b: Tensor) -> bool:
    return a.buffer is b.buffer and (a.offset, a.shape, a.strides) == (b.offset, b.shape, b.strides)
