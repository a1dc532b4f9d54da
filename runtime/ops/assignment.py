"""The forms that passes/assignments.py gives to PyTorch's assignments into a tensor."""

from functools import reduce
from math import prod

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Shape
from ..lowering.indexing import along_axis, has_kernel, masked_scatter, scatter, writable_copy
from ..steps.builder import Builder
from ..steps.tensor import BOOL, Tensor, broadcast_shape, known, varies
from .base import REQUIRED, Operator, Type, axis_index
from .checks import check_index_type, checked_shape
from .gather import checked_indices, tuple_index
from .shape import reshaped

_LARGEST_KNOWN_GRID = 1 << 20
"""The most elements of a grid that is made while planning, where a scatter may find that it is just a slice."""


class IndexGrid(Operator):
    """Broadcasts its inputs together, and stacks them along a new last axis."""

    names = ("weebill.IndexGrid",)
    arity = (1, None)

    def infer(self, *parts: Tensor) -> Type:
        if any(x.dtype != parts[0].dtype for x in parts):
            raise InputError(f"the indices must have one type, but are {', '.join(str(x.dtype) for x in parts)}")
        return parts[0].dtype, checked_shape((*reduce(broadcast_shape, [x.shape for x in parts]), len(parts)))

    def evaluate(self, *parts: Array) -> Array:
        grid = np.empty((*reduce(broadcast_shape, [x.shape for x in parts]), len(parts)), parts[0].dtype)
        for position, x in enumerate(parts):
            grid[..., position] = x
        return grid

    def plan(self, builder: Builder, *parts: Tensor) -> Tensor:
        dtype, shape = self.infer(*parts)
        if all(x.is_known and not varies(x.value) for x in parts) and prod(shape) <= _LARGEST_KNOWN_GRID:
            return known(self.evaluate(*[x.data for x in parts]))
        grid = builder.new(dtype, shape)
        for position, x in enumerate(parts):
            builder.write(x.broadcast(shape[:-1]), grid.view(shape[:-1], grid.strides[:-1], position))
        return grid


class Assign(Operator):
    """Gives `x` with `x[:, ..., :, indices] = updates`, where the updates may have any shape of the right size."""

    names = ("weebill.Assign",)
    attributes = {"axis": REQUIRED}
    arity = (3, 3)
    takes_strings = True

    def _shape(self, x: Shape, indices: Shape) -> Shape:
        """Return the shape of the elements that are written."""
        axis = axis_index(self.attrs["axis"], len(x))
        return *broadcast_shape((*x[:axis], 1), indices), *x[axis + 1 :]

    def infer(self, x: Tensor, indices: Tensor, updates: Tensor) -> Type:
        check_index_type(indices)
        shape = self._shape(x.shape, indices.shape)
        if updates.dtype != x.dtype or updates.size != prod(shape):
            raise InputError(
                f"updates must be {x.dtype} of shape {show_shape(shape)}, "
                f"got {updates.dtype} of shape {show_shape(updates.shape)}"
            )
        return x.dtype, x.shape

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        axis, y = self.attrs["axis"], x.copy()
        whole = np.indices((*x.shape[:axis], 1), sparse=True)[:axis]
        y[(*whole, checked_indices(indices, x.shape[axis]))] = updates.reshape(self._shape(x.shape, indices.shape))
        return y

    def plan(self, builder: Builder, x: Tensor, indices: Tensor, updates: Tensor) -> "Tensor | list[Tensor]":
        self.infer(x, indices, updates)
        indexing = along_axis(x.shape, indices.shape, self.attrs["axis"])
        if indices.ndim != 1 or not has_kernel(x, indices, indexing):
            return self.plan_numpy(builder, x, indices, updates)
        updates = reshaped(builder, updates, indexing.shape)
        y = writable_copy(builder, x)
        scatter(builder, y, indices, updates, indexing)
        return y


class MaskedScatter(Operator):
    """Puts the first elements of `source`, or of `source[source_mask]`, in order where `mask` is not zero."""

    names = ("weebill.MaskedScatter",)
    arity = (3, 4)
    takes_strings = True

    def infer(self, x: Tensor, mask: Tensor, source: Tensor, source_mask: Tensor | None = None) -> Type:
        if source.dtype != x.dtype:
            raise InputError(f"updates must be {x.dtype}, got {source.dtype}")
        if not 0 < mask.ndim == x.ndim or (source_mask is not None and not 0 < source_mask.ndim <= source.ndim):
            raise InputError(f"a mask does not fit data of shape {show_shape(x.shape)} or {show_shape(source.shape)}")
        return x.dtype, x.shape

    def evaluate(self, x: Array, mask: Array, source: Array, source_mask: "Array | None" = None) -> Array:
        places = np.argwhere(mask)
        if source_mask is not None:
            source = source[tuple_index(source.shape, np.argwhere(source_mask))]
        if len(places) > source.size:
            raise InputError("the mask selects more elements than there are values for")
        y = x.copy()
        y[tuple_index(x.shape, places)] = source.ravel()[: len(places)]
        return y

    def plan(
        self, builder: Builder, x: Tensor, mask: Tensor, source: Tensor, source_mask: Tensor | None = None
    ) -> "Tensor | list[Tensor]":
        self.infer(x, mask, source, source_mask)
        pairs = [(mask, x)] if source_mask is None else [(mask, x), (source_mask, source)]
        if 0 in x.shape or any((each.dtype, each.shape) != (BOOL, data.shape[: each.ndim]) for each, data in pairs):
            return self.plan_numpy(builder, x, mask, source, source_mask)
        return masked_scatter(builder, x, mask, source, source_mask)
