"""The slices in a loop's body whose bounds change from trip to trip, and that still leave its shapes steady.

A moving slice has bounds that follow from the counter, and the same size in each trip. A ragged one has bounds that
come from data, and is reduced over the sliced axis. PyTorch exports `EmbeddingBag` in that way.
"""

from math import prod
from typing import Any

import numpy as np

from ..._kernels.copy import RangeReduction
from ...graph import Array, Shape
from ...lowering.indexing import along_axis, gather
from ...ops.base import Operator, axis_index
from ...ops.checks import integers
from ...records import NamedTuple
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor, derive, known
from .counting import attempt

_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax")


def _padded(inputs: list[Any], count: int) -> list[Any]:
    """Return so many inputs, with None for those that are omitted at the end."""
    return (inputs + [None] * count)[:count]


def row_at(builder: Builder, rows: Tensor, index: Tensor) -> Tensor:
    """Return `rows[index]`, for a scalar index that is read at run time."""
    return gather(builder, rows, index, along_axis(rows.shape, (), 0))


def moving_slice(
    builder: Builder, op: Operator, inputs: list[Any], starts: Array, ends: Array, counter: Tensor
) -> Tensor | None:
    """Plan a Slice whose bounds are given for each trip. Return None unless it has the same shape in all."""
    x, _, _, axes, steps = _padded(inputs, 5)
    x = builder.stored(x)
    first = op.plan(builder, x, known(starts[0]), known(ends[0]), axes, steps)
    assert isinstance(first, Tensor)
    count = len(integers(known(starts[0]), "starts"))
    axes = range(count) if axes is None else integers(axes, "axes")
    steps = [1] * count if steps is None else integers(steps, "steps")
    sliced = tuple([(x.shape[axis], x.strides[axis], step) for axis, step in zip(axes, steps, strict=True)])
    shifts: Any = attempt(_shifts, starts, ends, sliced)
    if shifts is None or 0 in first.shape:
        return None if shifts is None else first
    if (stride := attempt(_even_step, shifts)) is not None:
        windows = first.view((derive(len, shifts), *first.shape), (stride, *first.strides))
        return row_at(builder, windows, counter) if stride else first
    low, high = derive(_least, shifts), -derive(_least, derive(np.negative, shifts))
    windows = first.view((high - low + 1, *first.shape), (1, *first.strides), low)
    return row_at(builder, windows, row_at(builder, known(derive(np.subtract, shifts, low)), counter))


def _shifts(starts: Array, ends: Array, sliced: tuple[tuple[int, int, int], ...]) -> "Array | None":
    """Return how many elements each trip's slice lies after the first trip's; or None, if their shapes differ."""
    starts, ends = (x.astype(INT64).reshape(len(x), len(sliced)) for x in (starts, ends))
    shifts = np.zeros(max(len(starts), len(ends)), INT64)
    for position, (size, stride, step) in enumerate(sliced):
        start, end = (np.clip(np.where(x < 0, x + size, x), 0, size) for x in (starts[:, position], ends[:, position]))
        counts = np.maximum(0, -((start - end) // step))
        if step < 0 or (counts != counts[0]).any():
            return None
        shifts += (start - start[0]) * stride
    return shifts


def _even_step(shifts: Array) -> int | None:
    step = int(shifts[1]) if len(shifts) > 1 else 0
    return step if (np.diff(shifts) == step).all() else None


def _least(shifts: Array) -> int:
    return int(shifts.min())


class Ragged(NamedTuple):
    """`rows[start:end]`, or `rows[indices[start:end]]`, either maybe times `weights[start:end]`, one for each row."""

    rows: Tensor
    start: Tensor
    end: Tensor
    indices: Tensor | None = None
    weights: Tensor | None = None

    @property
    def length(self) -> int:
        return (self.indices or self.rows).shape[0]

    def is_plain(self, *row: int) -> bool:
        """Return whether it is just a slice, of a tensor whose rows have this shape."""
        return self.indices is None and self.weights is None and self.rows.shape[1:] == row


def ragged_slice(builder: Builder, inputs: list[Any]) -> Ragged | None:
    """Describe a Slice whose bounds are read at run time, if it takes consecutive rows."""
    x, start, end, axes, steps = _padded(inputs, 5)
    if not x.ndim or 0 in x.shape or any((bound.dtype, bound.shape) != (INT64, (1,)) for bound in (start, end)):
        return None
    for given, allowed in (axes, ([0], [-x.ndim])), (steps, ([1],)):
        if given is not None and integers(given, "axes") not in allowed:
            return None
    return Ragged(*map(builder.stored, (x, start, end)))


def read_ragged(builder: Builder, op: Operator, inputs: list[Any]) -> Ragged | Tensor | None:
    """Plan a node of which some inputs are ragged. Return None unless it leads to a reduction that has a kernel."""
    kind, (x, other) = op.node.op, _padded(inputs, 2)
    if not isinstance(x, Ragged):
        takes_rows = kind == "Gather" and x.ndim and 0 not in x.shape and not axis_index(op.attrs["axis"], x.ndim)
        if takes_rows and other.is_plain() and other.rows.dtype == INT64:
            return Ragged(builder.stored(x), other.start, other.end, other.rows)
    elif kind == "Identity":
        return x
    elif isinstance(other, Ragged):
        same_rows = (x.start, x.end, x.length) == (other.start, other.end, other.length)
        is_weighted = other.is_plain(*[1] * (x.rows.ndim - 1)) and other.rows.dtype == FLOAT
        if kind == "Mul" and same_rows and is_weighted and x.weights is None:
            return x._replace(weights=other.rows)
    elif other is None or other.is_known:
        axes = op.attrs.get("axes") if other is None else integers(other, "axes")
        if kind == "Unsqueeze" and x.is_plain() and axes in ([1], [-1]):
            return x._replace(rows=x.rows.view((x.length, 1), (*x.rows.strides, 1)))
        if kind in _REDUCTIONS and [*(axes or ())] in ([0], [-x.rows.ndim]) and x.rows.dtype == FLOAT:
            kept = (1,) if op.attrs["keepdims"] else ()
            return _reduced(builder, kind, x, kept + x.rows.shape[1:])
    return None


def _reduced(builder: Builder, kind: str, x: Ragged, shape: Shape) -> Tensor:
    operands = [each and builder.dense(each) for each in x]
    y = builder.new(FLOAT, shape)
    builder.step(builder.descriptor(RangeReduction, kind, x.rows.shape[0], prod(shape), x.length), y, *operands)
    return y
