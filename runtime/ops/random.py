"""Random tensors. With a seed, each loaded model gives the same series of results, but not another runtime's."""

from functools import partial
from typing import Any

import numpy as np

from ..dtypes import element_type
from ..errors import InputError
from ..graph import Array, DType, Node, Shape
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from .base import REQUIRED, Operator, Type
from .checks import checked_shape

_NORMAL = {"mean": 0.0, "scale": 1.0, "seed": None}
_UNIFORM = {"low": 0.0, "high": 1.0, "seed": None}


class _Random(Operator):
    stateful = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dtype = None if self.attrs["dtype"] is None else element_type(self.attrs["dtype"])
        self.output_types = (0 if self.dtype is None else self.dtype,)

    def infer(self, like: "Tensor | Array | None" = None) -> Type:
        dtype: DType = like.dtype if like is not None and self.dtype is None else np.dtype(self.dtype)
        shape: Shape = checked_shape(self.attrs["shape"]) if like is None else like.shape
        if dtype.kind != "f":
            raise InputError(f"expected a float type, got {dtype}")
        return dtype, shape

    def plan(self, builder: Builder, *like: Tensor) -> Tensor:
        y = builder.new(*self.infer(*like))
        builder.numpy(partial(self._draw, builder.state), like, [y])
        return y

    def _draw(self, generators: dict[Any, Any], like: "Array | None" = None) -> Array:
        dtype, shape = self.infer(like)
        # Without a seed, fresh entropy each time keeps forked processes from drawing the same numbers.
        attrs = self.attrs
        if attrs["seed"] is not None and self not in generators:
            generators[self] = np.random.default_rng(int(np.float32(attrs["seed"]).view(np.uint32)))
        generator = generators.get(self) or np.random.default_rng()
        if "mean" in attrs:
            values = generator.standard_normal(shape, dtype) * attrs["scale"] + attrs["mean"]
        else:
            values = generator.random(shape, dtype) * (attrs["high"] - attrs["low"]) + attrs["low"]
        return np.asarray(values)


class RandomNormal(_Random):
    names = ("RandomNormal",)
    attributes = {**_NORMAL, "dtype": 1, "shape": REQUIRED}
    arity = (0, 0)


class RandomUniform(_Random):
    names = ("RandomUniform",)
    attributes = {**_UNIFORM, "dtype": 1, "shape": REQUIRED}
    arity = (0, 0)


class RandomNormalLike(_Random):
    names = ("RandomNormalLike",)
    attributes = {**_NORMAL, "dtype": None}


class RandomUniformLike(_Random):
    names = ("RandomUniformLike",)
    attributes = {**_UNIFORM, "dtype": None}
