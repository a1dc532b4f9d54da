"""Random tensors. With a seed, each loaded model gives the same series of results, but not another runtime's."""

import os
from functools import partial
from math import pi, prod
from typing import Any

import numpy as np

from ..dtypes import element_type
from ..errors import InputError, show_shape
from ..graph import Array, DType, Node, Shape
from ..lowering import typed
from ..lowering.elementwise import apply, combine
from ..lowering.functions import ABS, AFFINE, COS, LOG, MUL, SQRT, Activation
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT32, Tensor, derive
from .base import REQUIRED, Operator, Type
from .checks import checked_shape

_NORMAL = {"mean": 0.0, "scale": 1.0, "seed": None}
_UNIFORM = {"low": 0.0, "high": 1.0, "seed": None}

default_seed: int | None = None
"""The seed that `weebill.ort.set_seed` has set, for the operators that are made from then on."""


class _Random(Operator):
    stateful = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dtype = None if self.attrs["dtype"] is None else element_type(self.attrs["dtype"])
        self.output_types = (0 if self.dtype is None else self.dtype,)
        self.seed = None if default_seed is None else [default_seed, *" ".join(node.outputs).encode()]
        if self.attrs["seed"] is not None:
            self.seed = [int(np.float32(self.attrs["seed"]).view(np.uint32))]

    def infer(self, like: "Tensor | Array | None" = None) -> Type:
        dtype: DType = like.dtype if like is not None and self.dtype is None else np.dtype(self.dtype)
        shape: Shape = checked_shape(self.attrs["shape"]) if like is None else like.shape
        if dtype.kind != "f":
            raise InputError(f"expected a float type, got {dtype}")
        return dtype, shape

    def plan(self, builder: Builder, *like: Tensor) -> Tensor:
        y = builder.new(*self.infer(*like))
        if "mean" in self.attrs and self.seed is None and y.dtype == FLOAT:
            return self._box_muller(builder, y.shape)
        builder.numpy(partial(self._draw, builder.state), like, [y])
        return y

    def _box_muller(self, builder: Builder, shape: Shape) -> Tensor:
        """Make normal numbers from random bits, on the vector kernels. A seeded series keeps NumPy's slower method."""
        bits = builder.new(INT32, (2, *shape))
        builder.numpy(derive(partial, partial(self._draw_bits, builder.state), shape), [], [bits])
        first, second = (bits.view(shape, bits.strides[1:], half * bits.strides[0]) for half in range(2))
        radius = apply(builder, typed.cast(builder, first, FLOAT), Activation(ABS))
        for function in (AFFINE, 2.0**-31, 2.0**-32), (LOG,), (AFFINE, -2.0, 0.0), (SQRT,):
            radius = apply(builder, radius, Activation(*function))
        angle = apply(builder, typed.cast(builder, second, FLOAT), Activation(AFFINE, pi * 2.0**-31, 0.0))
        y = combine(builder, MUL, radius, apply(builder, angle, Activation(COS)))
        return apply(builder, y, Activation(AFFINE, self.attrs["scale"], self.attrs["mean"]))

    def _draw_bits(self, generators: dict[Any, Any], shape: Shape) -> Any:
        return self._generator(generators).bit_generator.random_raw(prod(shape)).view(INT32).reshape(2, *shape)

    def _generator(self, generators: dict[Any, Any]) -> Any:
        # Without a seed each process has its own, or forked ones would draw the same numbers.
        key = self, os.getpid() if self.seed is None else 0
        if key not in generators:
            generators[key] = np.random.default_rng(self.seed)
        return generators[key]

    def _draw(self, generators: dict[Any, Any], like: Any = None) -> Array:
        (dtype, shape), attrs, generator = self.infer(like), self.attrs, self._generator(generators)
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


class Multinomial(_Random):
    names = ("Multinomial",)
    attributes = {"dtype": 6, "sample_size": 1, "seed": None}

    def infer(self, like: Any = None) -> Type:
        if like.dtype.kind != "f" or like.ndim != 2 or not like.shape[1]:
            raise InputError(f"expected a row of floats for each draw, got {like.dtype} of {show_shape(like.shape)}")
        return np.dtype(self.dtype), checked_shape((like.shape[0], self.attrs["sample_size"]))

    def _draw(self, generators: dict[Any, Any], like: Any = None) -> Array:
        bounds = np.exp(like - like.max(1, keepdims=True), dtype=np.float64).cumsum(1)
        if np.isnan(bounds[:, -1]).any():
            raise InputError("the largest of a row of scores is not finite")
        points = self._generator(generators).random(self.infer(like)[1]) * bounds[:, -1:]
        return np.array([row.searchsorted(at, "right") for row, at in zip(bounds, points, strict=True)])
