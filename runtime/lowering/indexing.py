"""Gathers and scatters. Each is one indexed copy, or a strided view where its indices are known to be regular."""

from math import prod

import numpy as np

from .._kernels.copy import (
    GATHER,
    SCATTER,
    SCATTER_ADD,
    SCATTER_MAX,
    SCATTER_MIN,
    SCATTER_MUL,
    Copy,
    IndexedCopy,
    MaskedScatter,
)
from ..graph import Array, DType, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, derive, known, varies
from ..system.memory import require_table
from .elementwise import is_broadcast, new_like

_REDUCTIONS = {"none": SCATTER, "add": SCATTER_ADD, "mul": SCATTER_MUL, "max": SCATTER_MAX, "min": SCATTER_MIN}


class Indexing(NamedTuple):
    """Pairs each element of a dense tensor, a gather's result or a scatter's updates, with an element of a table."""

    shape: Shape
    """The shape of the dense tensor."""
    table_axes: tuple[int | None, ...]
    """For each axis of the dense tensor, the axis of the table that runs with it, if any."""
    index_axes: tuple[int | None, ...]
    """For each axis of the dense tensor, the axis of the indices that runs with it, if any."""
    indexed: Shape
    """The axes of the table that the indices address. With several, the last axis of the indices runs over them."""


def along_axis(table: Shape, indices: Shape, axis: int) -> Indexing:
    """Describe a Gather, in which the axes of the indices take the place of one axis of the table."""
    before, after = range(axis), range(axis + 1, len(table))
    return Indexing(
        table[:axis] + indices + table[axis + 1 :],
        (*before, *[None] * len(indices), *after),
        (*[None] * len(before), *range(len(indices)), *[None] * len(after)),
        (axis,),
    )


def by_elements(indices: Shape, axis: int) -> Indexing:
    """Describe a GatherElements or a ScatterElements, which has an index for each element."""
    axes = tuple(range(len(indices)))
    return Indexing(indices, (*axes[:axis], None, *axes[axis + 1 :]), axes, (axis,))


def by_tuples(table: Shape, indices: Shape, batch: int = 0) -> Indexing:
    """Describe a GatherND or a ScatterND, whose last axis of indices holds coordinates."""
    points, stop = len(indices) - 1, batch + int(indices[-1])
    return Indexing(
        indices[:-1] + table[stop:],
        (*range(batch), *[None] * (points - batch), *range(stop, len(table))),
        (*range(points), *[None] * (len(table) - stop)),
        tuple(range(batch, stop)),
    )


def has_kernel(table: Tensor, indices: Tensor, indexing: Indexing, reduction: str = "none") -> bool:
    """Return whether `gather` or `scatter` can run this. Neither takes an empty table, where any index is wrong."""
    reduces = reduction == "none" or (reduction in _REDUCTIONS and table.dtype == FLOAT)
    return reduces and indices.dtype.itemsize >= 4 and bool(indexing.indexed) and 0 not in table.shape


def gather(builder: Builder, table: Tensor, indices: Tensor, indexing: Indexing) -> Tensor:
    """Return the table's elements at the indices."""
    if 0 in indexing.shape:
        return builder.new(table.dtype, indexing.shape)
    # Computed indices are symbolic in a replayed plan. A view only in the first plan would change the last bits.
    if indices.buffer.shared and (view := _regular_view(table, indices, indexing)):
        return view
    order = table.order() if len(indexing.shape) == table.ndim and not is_broadcast(table) else None
    result = builder.new(table.dtype, indexing.shape, order)
    builder.step(_kernel(builder, GATHER, result, table, indices, indexing), result, table, indices)
    return result


def scatter(
    builder: Builder, table: Tensor, indices: Tensor, updates: Tensor, indexing: Indexing, reduction: str = "none"
) -> None:
    """Write the updates into a table that `writable_copy` or `zeros` has returned."""
    if 0 in indexing.shape:
        return
    if reduction == "none" and (view := _regular_view(table, indices, indexing, distinct=True)):
        builder.write(updates, view)
    else:
        kernel = _kernel(builder, _REDUCTIONS[reduction], updates, table, indices, indexing)
        builder.step(kernel, table, updates, indices)


def masked_scatter(builder: Builder, x: Tensor, mask: Tensor, source: Tensor, source_mask: Tensor | None) -> Tensor:
    """Return `x` with the first elements of `source`, or of `source[source_mask]`, in order where `mask` is true."""
    rows, row_size = 1, source.size
    if source_mask is not None:
        rows, row_size = source_mask.size, prod(source.shape[source_mask.ndim :])
    operands = [each and builder.dense(each) for each in (mask, source, source_mask)]
    y = writable_copy(builder, builder.dense(x))
    builder.step(builder.descriptor(MaskedScatter, x.dtype.itemsize, x.size, rows, row_size), y, *operands)
    return y


def writable_copy(builder: Builder, x: Tensor) -> Tensor:
    """Return a copy of `x` that later steps may change. Store whatever else those steps read before calling this.

    If `x` lies in the arena and no later step reads it, the copy takes its place and costs nothing. An array of the
    caller's and a constant are never in the arena.
    """
    result = new_like(builder, x.dtype, x.shape, x)
    if 0 not in x.shape:
        copy = builder.descriptor(Copy, x.dtype.itemsize, x.shape, result.strides, x.strides)
        builder.step(copy, result, x, in_place=True)
    return result


def zeros(builder: Builder, dtype: DType, shape: Shape) -> Tensor:
    """Return a dense tensor of zeros that later steps may change."""
    result = builder.new(dtype, shape)
    builder.write(known(np.zeros((), dtype)).broadcast(shape), result)
    return result


def positions(count: int, dtype: DType, later_axes: int = 0, first: int = 0) -> Tensor:
    """Return `count` integers from `first` on, along an axis that has `later_axes` of size 1 after it."""
    values = known(derive(_integers, first, count, dtype), False, (count,))
    return values.view((count,) + (1,) * later_axes, (1,) + (0,) * later_axes)


def _integers(first: int, count: int, dtype: DType) -> Array:
    require_table(count)
    return np.arange(first, first + count, dtype=dtype)


def _strides(x: Tensor, axes: tuple[int | None, ...]) -> Shape:
    return tuple([0 if axis is None else x.strides[axis] for axis in axes])


def _kernel(
    builder: Builder, operation: int, dense: Tensor, table: Tensor, indices: Tensor, indexing: Indexing
) -> IndexedCopy:
    strides = dense.strides, _strides(table, indexing.table_axes), _strides(indices, indexing.index_axes)
    coordinates = tuple([(table.shape[axis], table.strides[axis]) for axis in indexing.indexed])
    coordinate_stride = indices.strides[-1] if len(coordinates) > 1 else 0
    geometry = indexing.shape, strides, coordinates, coordinate_stride, indices.dtype.itemsize == 8
    return builder.descriptor(IndexedCopy, operation, table.dtype.itemsize, *geometry)


def _regular_view(table: Tensor, indices: Tensor, indexing: Indexing, distinct: bool = False) -> Tensor | None:
    """Return the indexed elements as a view, if the indices are known, in range, and take even steps along each axis.

    With `distinct`, the view must hold no element twice, and must not run backwards.
    """
    if not indices.is_known or varies(indices.value):
        return None
    points = len(indexing.index_axes) - indexing.index_axes.count(None)
    coordinates = indices.data.reshape(*indices.shape[:points], len(indexing.indexed))
    strides, skip = list(_strides(table, indexing.table_axes)), 0
    separated = [size == 1 or axis is not None for size, axis in zip(indexing.shape, indexing.table_axes, strict=True)]
    for position, axis in enumerate(indexing.indexed):
        progression = _progression(coordinates[..., position])
        if progression is None:
            return None
        first, steps, least, most = progression
        size, stride = table.shape[axis], table.strides[axis]
        if least < 0 <= most or least < -size or most >= size or (distinct and min(steps, default=0) < 0):
            return None
        skip += (first + size if first < 0 else first) * stride
        moving = [indexing.index_axes.index(point) for point, step in enumerate(steps) if step]
        for dense_axis, step in zip(moving, filter(None, steps), strict=True):
            strides[dense_axis] += step * stride
            separated[dense_axis] |= len(moving) == 1
    return table.view(indexing.shape, tuple(strides), skip) if all(separated) or not distinct else None


def _progression(values: Array) -> tuple[int, list[int], int, int] | None:
    """If the values take even steps along each axis, return the first, the steps, the least and the greatest."""
    origin = (0,) * values.ndim
    first = least = most = values.item(origin)
    if values.size == 1:
        return first, [0] * values.ndim, first, first
    steps = []
    for axis, size in enumerate(values.shape):
        steps.append(values.item((*origin[:axis], 1, *origin[axis + 1 :])) - first if size > 1 else 0)
        reach = steps[-1] * (size - 1)
        least, most = least + min(reach, 0), most + max(reach, 0)
    # The last corner rules out most irregular indices, and keeps the sums below within 64 bits.
    if values.item(-1) != least + most - first or most - least > 1 << 62 or abs(first) > 1 << 61:
        return None
    regular = np.int64(first)
    for size, step in zip(values.shape, steps, strict=True):
        regular = np.add.outer(regular, step * np.arange(size if step else 1, dtype=np.int64))
    return (first, steps, least, most) if (values == regular).all() else None
