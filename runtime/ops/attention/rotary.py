"""Rotary position embedding (RoPE): ONNX's operator, ONNX Runtime's two, and the form that passes/rotary.py makes."""

from typing import Any, ClassVar

import numpy as np

from ...errors import InputError, ModelError
from ...graph import Node
from ...lowering.attention import broadcasts_to
from ...lowering.elementwise import select
from ...lowering.kv_cache import FIRST_POSITIONS
from ...lowering.rotary import rotate, rotate_by_position
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor, known
from ..base import REQUIRED, Operator
from ..fused import Fused
from .heads import join_heads, refuse_options, require, split_heads


def check_tables(x: Tensor, cosines: Tensor, sines: Tensor, shape: tuple[int | None, ...]) -> None:
    require(x, "the heads", FLOAT, (None,) * 4)
    require(cosines, "the cosines", FLOAT, shape)
    require(sines, "the sines", FLOAT, cosines.shape)
    if not 0 < 2 * cosines.shape[-1] <= x.shape[3]:
        raise InputError(f"heads of size {x.shape[3]} cannot be rotated by {cosines.shape[-1]} angles")


def by_token(positions: Tensor, x: Tensor) -> Tensor:
    """Check position_ids against the heads `x`, and return them with the same rank."""
    require(positions, "position_ids", INT64, (x.shape[0], x.shape[2]), (1, x.shape[2]))
    (batch, tokens), (outer, inner) = positions.shape, positions.strides
    return positions.view((batch, 1, tokens, 1), (outer, 0, inner, 0))


class RotaryEmbedding(Operator):
    names: ClassVar[tuple[str, ...]] = ("RotaryEmbedding",)
    since = 23
    attributes: ClassVar[dict[str, Any]] = {"interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0}
    arity = (3, 4)

    def plan(self, builder: Builder, x: Tensor, *inputs: Tensor) -> Tensor:
        heads = split_heads(builder, x, self._head_count(x, *inputs), "the input") if x.ndim == 3 else x
        require(heads, "the heads", FLOAT, (None,) * 4)
        pairs = (self.attrs["rotary_embedding_dim"] or heads.shape[3]) // 2
        y = self._rotated(builder, heads, pairs, *inputs)
        return join_heads(builder, y) if x.ndim == 3 else y

    def _head_count(self, x: Tensor, *inputs: Tensor) -> int:
        return int(self.attrs["num_heads"])

    def _rotated(self, builder: Builder, x: Tensor, pairs: int, *inputs: Tensor) -> Tensor:
        cosines, sines, positions = (*inputs, None)[:3]
        assert cosines is not None and sines is not None
        if positions is not None:
            return self._by_position(builder, x, pairs, by_token(positions, x), cosines, sines)
        batch = 1 if cosines.shape[:1] == (1,) else x.shape[0]
        check_tables(x, cosines, sines, (batch, x.shape[2], pairs))
        cosines, sines = (t.view((batch, 1, *t.shape[1:]), (t.strides[0], 0, *t.strides[1:])) for t in (cosines, sines))
        return rotate(builder, x, cosines, sines, pairs, self.attrs["interleaved"] != 0)

    def _by_position(
        self, builder: Builder, x: Tensor, pairs: int, starts: Tensor, cosines: Tensor, sines: Tensor
    ) -> Tensor:
        check_tables(x, cosines, sines, (None, pairs))
        return rotate_by_position(builder, x, cosines, sines, self.attrs["interleaved"] != 0, FIRST_POSITIONS, starts)


class ContribRotaryEmbedding(RotaryEmbedding):
    """The positions come before the tables, and may be only the first. The tables may tell the size of a head."""

    names: ClassVar[tuple[str, ...]] = ("com.microsoft.RotaryEmbedding",)
    since = 1
    attributes = {**RotaryEmbedding.attributes, "is_packed_batching": 0, "scale": 1.0}
    arity = (4, 4)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        refuse_options(node, {"is_packed_batching": 0, "scale": 1.0}, most_outputs=1)

    def _head_count(self, x: Tensor, *inputs: Tensor) -> int:
        _, cosines, _ = inputs
        if self.attrs["rotary_embedding_dim"]:
            return super()._head_count(x)
        require(cosines, "the cosines", FLOAT, (None, None))
        return x.shape[2] // max(1, 2 * cosines.shape[1])

    def _rotated(self, builder: Builder, x: Tensor, pairs: int, *inputs: Tensor) -> Tensor:
        positions, cosines, sines = inputs
        if positions.ndim == 2:
            return self._by_position(builder, x, pairs, by_token(positions, x), cosines, sines)
        require(positions, "position_ids", INT64, (1,), ())
        return self._by_position(builder, x, pairs, positions.view((1, 1, 1, 1), (0, 0, 0, 0)), cosines, sines)


class MultimodalRotaryEmbedding(ContribRotaryEmbedding):
    """Qwen's M-RoPE gives a token a position in time, in height and in width. Each angle is taken at one of them."""

    names = ("com.microsoft.MRotaryEmbedding",)
    attributes = {**ContribRotaryEmbedding.attributes, "mrope_layout": 0, "mrope_section": REQUIRED}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        sections = self.sections = self.attrs["mrope_section"]
        if type(sections) is not tuple or [type(size) for size in sections] != [int] * 3 or min(sections) < 0:
            raise ModelError("mrope_section must be three integers from 0 up")
        if self.attrs["mrope_layout"] not in (0, 1):
            raise ModelError("mrope_layout must be 0 or 1")

    def _rotated(self, builder: Builder, x: Tensor, pairs: int, *inputs: Tensor) -> Tensor:
        positions, cosines, sines = inputs
        require(positions, "position_ids", INT64, (3, None, None))
        if sum(self.sections) != pairs:
            raise InputError(f"mrope_section must add up to the {pairs} angles of a head")
        starts = [
            positions.view(positions.shape[1:], positions.strides[1:], i * positions.strides[0]) for i in range(3)
        ]
        y, *others = (self._by_position(builder, x, pairs, by_token(own, x), cosines, sines) for own in starts)
        angles = np.arange(int(pairs))
        if self.attrs["mrope_layout"]:
            axes = np.where(angles < 3 * np.take(self.sections, angles % 3), angles % 3, 0)
        else:
            axes = np.repeat(range(3), self.sections)
        axes = np.repeat(axes, 2) if self.attrs["interleaved"] else np.tile(axes, 2)
        axes = np.pad(axes, (0, int(x.shape[3]) - len(axes)))
        for axis, other in enumerate(others, 1):
            y = select(builder, known(axes == axis), other, y)
        return builder.stored(y)


class FusedRotary(Fused):
    """Computes x * cosines + Concat(-second, first) * sines, by the kernel if those two are the halves of x."""

    names = ("weebill.Rotary",)
    arity = (5, 5)

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        x, cosines, sines, first, second = inputs
        axis = next(op.attrs["axis"] for op, _ in self.parts if op.node.op == "Concat")
        if x.dtype == FLOAT and x.ndim > 1 and axis in (-1, x.ndim - 1) and x.shape[-1] % 2 == 0 and 0 not in x.shape:
            pairs = x.shape[-1] // 2
            halves = _is_same_view(first, x.narrow(x.ndim - 1, 0, pairs))
            halves = halves and _is_same_view(second, x.narrow(x.ndim - 1, pairs, pairs))
            whole = all(t.dtype == FLOAT and t.shape[-1:] == x.shape[-1:] for t in (cosines, sines))
            if halves and whole and broadcasts_to(cosines.shape, x.shape) and broadcasts_to(sines.shape, x.shape):
                return rotate(builder, x, cosines, sines, pairs)
        return self.plan_parts(builder, *inputs)


def _is_same_view(a: Tensor, b: Tensor) -> bool:
    return a.buffer is b.buffer and (a.offset, a.shape, a.strides) == (b.offset, b.shape, b.strides)
