"""Concat. It stays deferred, so that producers write straight into their slices, or a convolution reads the parts."""

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array
from ..lowering.concat import DeferredConcat
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import REQUIRED, Operator, Type, axis_index


class Concat(Operator):
    names = ("Concat",)
    stable_since = 13
    since = 4
    attributes = {"axis": REQUIRED}
    arity = (1, None)
    takes_deferred = takes_sizes = takes_strings = True

    def infer(self, *inputs: Tensor) -> Type:
        # Exporters write an empty list as shape [0], and an empty cache in any shape, whatever it is joined to.
        first = next((x for x in inputs if 0 not in x.shape), None) or max(inputs, key=lambda x: x.ndim)
        axis = axis_index(self.attrs["axis"], first.ndim)
        before, after, size = first.shape[:axis], first.shape[axis + 1 :], 0
        for index, x in enumerate(inputs):
            if x.dtype != first.dtype:
                raise InputError(f"input {index} is {x.dtype}, but another is {first.dtype}")
            if x.ndim == first.ndim and x.shape[:axis] == before and x.shape[axis + 1 :] == after:
                size += x.shape[axis]
            elif 0 not in x.shape:
                raise InputError(
                    f"input {index} has shape {show_shape(x.shape)}, which does not fit {show_shape(first.shape)} "
                    f"except along axis {axis}"
                )
        return first.dtype, (*before, size, *after)

    def evaluate(self, *inputs: Array) -> Array:
        if parts := [x for x in inputs if x.size]:
            return np.concatenate(parts, self.attrs["axis"])
        return np.empty(self.infer(*[Tensor(x.dtype, x.shape) for x in inputs])[1], inputs[0].dtype)

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        result = Tensor(*self.infer(*inputs))
        parts = [builder.stored(x) if isinstance(x.deferred, DeferredConcat) else x for x in inputs if 0 not in x.shape]
        result.deferred = DeferredConcat(self.node, parts, self.attrs["axis"] % result.ndim)
        return result
