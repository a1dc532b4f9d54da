"""Layer, RMS, instance, group, batch and Lp normalization."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ..errors import InputError, ModelError, UnsupportedError, show_shape
from ..graph import Array, Node, Shape
from ..lowering.elementwise import apply, combine
from ..lowering.functions import ADD, CLAMP, DIV, MUL, SUB, Activation
from ..lowering.reduce import (
    REDUCE_SIZES,
    REDUCE_SQUARES,
    REDUCE_SUM,
    inverse_deviation,
    normalize,
    reduced,
    reduced_shape,
)
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, known
from .arithmetic import common_type, is_bounded
from .base import REQUIRED, Operator, Type, axis_index
from .checks import check_floats
from .shape import reshaped


def _moments(x: Array, axes: Shape, epsilon: float, centred: bool = True) -> tuple[Any, Any]:
    """Return the mean, and 1 over the standard deviation."""
    count = x.dtype.type(np.prod([x.shape[axis] for axis in axes]))
    mean = x.sum(axes, keepdims=True) / count if centred else x.dtype.type(0)
    return mean, 1 / np.sqrt(np.square(x - mean).sum(axes, keepdims=True) / count + x.dtype.type(epsilon))


def _has_kernel(*inputs: Tensor | None) -> bool:
    return all(x is None or (x.dtype == FLOAT and 0 not in x.shape) for x in inputs)


class Normalize(Operator):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, over any axes. Unless `centred`, the mean counts as 0."""

    names: ClassVar[tuple[str, ...]] = ("weebill.Normalize",)
    attributes: ClassVar[dict[str, Any]] = {"axes": REQUIRED, "epsilon": REQUIRED, "centred": 1}
    arity = (1, 3)
    optional_outputs = True
    output_types = (0, FLOAT)

    def axes(self, ndim: int) -> Shape:
        return tuple(sorted({axis_index(axis, ndim) for axis in self.attrs["axes"]}))

    def infer(self, x: Tensor, *affine: Tensor | None) -> list[Type]:
        check_floats(x)
        statistic = FLOAT, reduced_shape(x.shape, self.axes(x.ndim))
        return [common_type(x, *filter(None, affine)), statistic, statistic][: len(self.node.outputs)]

    def evaluate(self, x: Array, scale: "Array | None" = None, bias: "Array | None" = None) -> list[Array]:
        mean, factor = _moments(x, self.axes(x.ndim), self.attrs["epsilon"], self.attrs.get("centred", 1))
        y = (x - mean) * factor
        y = y if scale is None else y * scale
        return [y if bias is None else y + bias, mean, factor]

    def plan(
        self, builder: Builder, x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None
    ) -> "Tensor | list[Tensor]":
        if not _has_kernel(x, scale, bias) or any(self.node.outputs[1:]):
            return self.plan_numpy(builder, x, scale, bias)
        return normalize(
            builder, x, self.axes(x.ndim), self.attrs["epsilon"], self.attrs.get("centred", 1), scale, bias
        )


class LayerNormalization(Normalize):
    names: ClassVar[tuple[str, ...]] = ("LayerNormalization",)
    stable_since = 17
    attributes = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
    arity = (2, 3)
    most_outputs = 3

    def axes(self, ndim: int) -> Shape:
        return tuple(range(axis_index(self.attrs["axis"], ndim), ndim))


class RMSNormalization(LayerNormalization):
    names: ClassVar[tuple[str, ...]] = ("RMSNormalization",)
    most_outputs = 1
    since = stable_since = 23
    arity = (2, 2)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if any(node.outputs[1:]):
            raise UnsupportedError("it can give only its first output")
        self.attrs["centred"] = 0


class SimplifiedLayerNormalization(RMSNormalization):
    """This is ONNX Runtime's own name for an RMS norm, though its domain is ONNX's."""

    names = ("SimplifiedLayerNormalization",)
    most_outputs = 2
    since = 1
    stable_since = 13


def _check_channels(x: Tensor, vectors: Sequence[Tensor], sizes: Sequence[int] = ()) -> None:
    check_floats(x)
    channels = x.shape[1] if x.ndim > 1 else 1
    for vector in vectors:
        if vector.shape != (channels,) and vector.shape not in [(size,) for size in sizes]:
            raise InputError(
                f"input {show_shape(x.shape)} has {channels} channels, but a parameter has shape "
                f"{show_shape(vector.shape)}"
            )


class GroupNormalization(Operator):
    """Scale and bias have a value for each channel; or for each group, as before opset 21."""

    names: ClassVar[tuple[str, ...]] = ("GroupNormalization",)
    attributes: ClassVar[dict[str, Any]] = {"num_groups": REQUIRED, "epsilon": 1e-5, "stash_type": 1}
    arity = (3, 3)

    def _grouped(self, shape: Shape) -> Shape:
        """Return the shape with its channels as two axes: groups, and the members of one."""
        if len(shape) < 2:
            raise InputError(f"the input needs a batch and channels, but has shape {show_shape(shape)}")
        groups = self.attrs.get("num_groups", max(1, shape[1]))
        if groups < 1 or shape[1] % groups:
            raise InputError(f"{shape[1]} channels do not make {groups} groups")
        return shape[0], groups, shape[1] // groups, *shape[2:]

    @staticmethod
    def _parameter_shape(size: int, grouped: Shape) -> Shape:
        return grouped[1], size // grouped[1], *[1] * (len(grouped) - 3)

    def infer(self, x: Tensor, scale: Tensor, bias: Tensor) -> Type:
        _check_channels(x, [scale, bias], self._grouped(x.shape)[1:2])
        return x.dtype, x.shape

    def evaluate(self, x: Array, scale: Array, bias: Array) -> Any:
        shape = self._grouped(x.shape)
        scale, bias = (vector.reshape(self._parameter_shape(vector.size, shape)) for vector in (scale, bias))
        mean, factor = _moments(x.reshape(shape), tuple(range(2, len(shape))), self.attrs["epsilon"])
        return ((x.reshape(shape) - mean) * factor * scale + bias).reshape(x.shape)

    def plan(self, builder: Builder, x: Tensor, scale: Tensor, bias: Tensor) -> "Tensor | list[Tensor]":
        if not _has_kernel(x, scale, bias):
            return self.plan_numpy(builder, x, scale, bias)
        _, result = self.infer(x, scale, bias)
        shape = self._grouped(x.shape)
        x = reshaped(builder, x, shape)

        def average(kind: int, centre: Tensor | None = None) -> Tensor:
            # Each channel first: in a channels-last image, a group's members are too few to fill a vector.
            each = reduced(builder, kind, x, range(3, len(shape)), mean=True, centre=centre)
            return reduced(builder, REDUCE_SUM, each, (2,), mean=True) if shape[2] > 1 else each

        mean = average(REDUCE_SUM)
        factor = inverse_deviation(builder, average(REDUCE_SQUARES, mean), self.attrs["epsilon"])
        scale, bias = (reshaped(builder, vector, self._parameter_shape(vector.size, shape)) for vector in (scale, bias))
        y = combine(builder, MUL, combine(builder, SUB, x, mean), combine(builder, MUL, factor, scale))
        return reshaped(builder, builder.stored(combine(builder, ADD, y, bias)), result)


class InstanceNormalization(GroupNormalization):
    names = ("InstanceNormalization",)
    stable_since = 13
    since = 6
    attributes = {"epsilon": 1e-5}


class BatchNormalization(Operator):
    names = ("BatchNormalization",)
    stable_since = 13
    added_in = {"training_mode": 14}
    since = 7
    attributes = {"epsilon": 1e-5, "momentum": 0.9, "training_mode": 0}
    arity = (5, 5)
    most_outputs = 5
    takes_deferred = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if self.attrs["training_mode"] or any(node.outputs[1:]):
            raise UnsupportedError("training mode is not supported")

    def infer(self, x: Tensor, *parameters: Tensor) -> Type:
        _check_channels(x, parameters)
        return x.dtype, x.shape

    def _affine(self, x: "Array | Tensor", *parameters: Array) -> "tuple[Array | None, Array, Array]":
        """Express the norm as (x - centre) * factor + shift. The shift absorbs the centre, unless it would be huge."""
        shape = (parameters[0].size, *[1] * (x.ndim - 2)) if x.ndim > 1 else ()
        scale, bias, mean, variance = (vector.astype(np.float64).reshape(shape) for vector in parameters)
        factor = scale / np.sqrt(variance + self.attrs["epsilon"])
        if is_bounded(np.asarray(mean * factor)):
            return None, np.asarray(factor, x.dtype), np.asarray(bias - mean * factor, x.dtype)
        return np.asarray(mean, x.dtype), np.asarray(factor, x.dtype), np.asarray(bias, x.dtype)

    def evaluate(self, x: Array, *parameters: Array) -> Any:
        centre, factor, shift = self._affine(x, *parameters)
        return (x if centre is None else x - centre) * factor + shift

    def plan(self, builder: Builder, x: Tensor, *parameters: Tensor) -> "Tensor | list[Tensor]":
        if x.dtype != FLOAT or any(not vector.is_known for vector in parameters):
            return self.plan_numpy(builder, x, *parameters)
        self.infer(x, *parameters)
        centre, factor, shift = self._affine(x, *[vector.data for vector in parameters])
        x = x if centre is None else combine(builder, SUB, x, known(centre))
        return combine(builder, ADD, combine(builder, MUL, x, known(factor)), known(shift))


class LpNormalization(Operator):
    """A row of zeros stays zeros."""

    names = ("LpNormalization",)
    attributes = {"axis": -1, "p": 2}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        if self.attrs["p"] not in (1, 2):
            raise ModelError("p must be 1 or 2")

    def infer(self, x: Tensor) -> Type:
        check_floats(x)
        axis_index(self.attrs["axis"], x.ndim)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Any:
        norm = (np.add if self.attrs["p"] == 1 else np.hypot).reduce(np.abs(x), self.attrs["axis"], keepdims=True)
        return x / np.maximum(norm, np.finfo(x.dtype).tiny)

    def plan(self, builder: Builder, x: Tensor) -> "Tensor | list[Tensor]":
        if not _has_kernel(x):
            return self.plan_numpy(builder, x)
        axes = (axis_index(self.attrs["axis"], x.ndim),)
        if self.attrs["p"] == 1:
            norm = reduced(builder, REDUCE_SIZES, x, axes)
        else:
            norm = reduced(builder, REDUCE_SQUARES, x, axes, root=True)
        return combine(builder, DIV, x, apply(builder, norm, Activation(CLAMP, float(np.finfo(FLOAT).tiny), np.inf)))
