"""Deconvolution of arrays, by a model of one ConvTranspose: its plans, kernels and streams are the graph's."""

from collections.abc import Sequence
from contextlib import suppress
from operator import index
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._kernels.launch import CACHE_ROOM, cached
from .._kernels.stream import Isa, current_isa
from ..errors import InputError, WeebillError, printable, show_shape
from ..graph import Array, Graph, Node, Shape, ValueInfo
from ..model import Model, Settings
from ..ops import conv
from ..pickles import Stamped
from ..system.threads import thread_count
from .arguments import FLOAT, deliver, floats, target, whole

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

PerAxis: TypeAlias = "int | Sequence[int] | Array | None"
Attributes: TypeAlias = tuple[tuple[str, Any], ...]

LAYERS = 16
"""`conv_transpose` keeps its streams for at most so many combinations of attributes."""
CACHE_BYTES = 1 << 20
KEPT_ARENA = 8 << 20
"""A larger arena goes back to the system after its call."""


def conv_transpose(
    x: "ArrayLike",
    weight: "ArrayLike",
    bias: "ArrayLike | None" = None,
    *,
    strides: PerAxis = None,
    pads: PerAxis = None,
    dilations: PerAxis = None,
    group: int = 1,
    output_padding: PerAxis = None,
    output_shape: PerAxis = None,
    auto_pad: str = "NOTSET",
    kernel_shape: PerAxis = None,
    out: "Array | None" = None,
    threads: int | None = None,
) -> Array:
    """ONNX's ConvTranspose of `x`, [N, C, ...], with `weight`, [C, M / group, ...], as float32.

    The weights are packed on every call. To use the same ones often, make a `ConvTranspose`.
    """
    feed = {"x": floats("x", x)} | _parameters(weight, bias)
    lists = strides, pads, dilations, output_padding, output_shape, kernel_shape
    attributes = _attributes(feed["weight"].ndim - 2, lists, group, auto_pad)
    key = _shared_layer, attributes, tuple(feed), thread_count(threads), current_isa()
    layer: _Layer = cached(key, CACHE_ROOM // LAYERS)
    return layer.run(feed, feed["weight"].shape, out, (("x", x), ("weight", weight), ("bias", bias)))


class ConvTranspose(Stamped):
    """`conv_transpose` with fixed weights, which it copies and packs once. Threads may call it at the same time."""

    def __init__(
        self,
        weight: "ArrayLike",
        bias: "ArrayLike | None" = None,
        *,
        strides: PerAxis = None,
        pads: PerAxis = None,
        dilations: PerAxis = None,
        group: int = 1,
        output_padding: PerAxis = None,
        output_shape: PerAxis = None,
        auto_pad: str = "NOTSET",
        kernel_shape: PerAxis = None,
        threads: int | None = None,
    ) -> None:
        constants = {name: np.array(array, order="C") for name, array in _parameters(weight, bias).items()}
        self._weight_shape: Shape = constants["weight"].shape
        lists = strides, pads, dilations, output_padding, output_shape, kernel_shape
        attributes = _attributes(len(self._weight_shape) - 2, lists, group, auto_pad)
        self._layer = _Layer(
            attributes, ("x", *constants), constants, None if threads is None else thread_count(threads)
        )
        self._layer.check(self._weight_shape, constants.get("bias"))

    def __call__(self, x: "ArrayLike", *, out: "Array | None" = None) -> Array:
        return self._layer.run({"x": floats("x", x)}, self._weight_shape, out, (("x", x),))


class _Layer:
    """A model and its idle clones. A call takes one out and puts it back, so that calls need no lock and never wait."""

    def __init__(
        self, attributes: Attributes, names: tuple[str, ...], constants: dict[str, Array], threads: int | None
    ) -> None:
        node = Node("ConvTranspose", [*names], ["y"], dict(attributes))
        try:
            self._op = conv.ConvTranspose(node)
        except WeebillError as error:
            raise InputError(str(error)) from None
        inputs = [ValueInfo(name, FLOAT, None) for name in names if name not in constants]
        graph = Graph([node], inputs, [ValueInfo("y", FLOAT, None)], constants)
        self._model = Model(graph, Settings(threads=threads, cache_bytes=CACHE_BYTES))
        self._idle: list[Model] = []

    def __getstate__(self) -> dict[str, Any]:
        return {"node": self._op.node, "_model": self._model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        node = state["_op"].node if "_op" in state else state["node"]  # version 1 holds the whole operator
        self._op, self._model, self._idle = conv.ConvTranspose(node), state["_model"], []

    def check(self, weight: Shape, bias: "Array | None") -> None:
        """Check the weight and the bias, as far as that is possible without an input."""
        groups = self._op.groups
        if weight[0] % groups:
            raise InputError(f"weight of shape {show_shape(weight)} does not split into {groups} groups")
        if bias is not None and bias.shape != (weight[1] * groups,):
            raise InputError(
                f"bias has shape {show_shape(bias.shape)}, but there are {weight[1] * groups} output channels"
            )

    def run(
        self, feed: dict[str, Array], weight: Shape, out: "Array | None", given: Sequence[tuple[str, Any]]
    ) -> Array:
        self.check(weight, feed.get("bias"))
        y = target(out, cached((_result_shape, self._op, feed["x"].shape, weight)), FLOAT, given)
        try:
            model = self._idle.pop()
        except IndexError:
            model = self._model.clone()
        model.run(feed, out={"y": y})
        if model.stats().arena_bytes > KEPT_ARENA:
            model.trim()
        self._idle.append(model)
        return deliver(y, out)


def _shared_layer(attributes: Attributes, names: tuple[str, ...], threads: int, isa: Isa) -> _Layer:
    return _Layer(attributes, names, {}, threads)


def _result_shape(op: conv.ConvTranspose, x: Shape, weight: Shape) -> Shape:
    if len(x) != len(weight):
        raise InputError(f"x has shape {show_shape(x)}, but weight has {len(weight)} dimensions ({show_shape(weight)})")
    if 0 in x[2:]:
        raise InputError(f"x of shape {show_shape(x)} has no pixels")
    if x[1] != weight[0]:
        raise InputError(f"x has {x[1]} channels, but weight expects {weight[0]} (x has shape {show_shape(x)})")
    return op.geometry(x, weight, None)[1]


def _parameters(weight: Any, bias: Any) -> dict[str, Array]:
    array = floats("weight", weight)
    if array.ndim < 3 or 0 in array.shape[2:]:
        raise InputError(f"weight must have two axes of channels and a kernel, but has shape {show_shape(array.shape)}")
    return {"weight": array} if bias is None else {"weight": array, "bias": floats("bias", bias)}


def _attributes(axes: int, lists: tuple[Any, ...], group: Any, auto_pad: Any) -> Attributes:
    if not isinstance(auto_pad, str):
        raise InputError(f"auto_pad must be a string, but is {printable(repr(auto_pad))}")
    attributes: list[tuple[str, Any]] = [("group", group if type(group) is int else whole("group", group))]
    names = "strides", "pads", "dilations", "output_padding", "output_shape", "kernel_shape"
    for name, value in zip(names, lists, strict=True):
        if value is not None:
            attributes.append((name, _per_axis(name, value, axes)))
    return (*attributes, ("auto_pad", auto_pad))


def _per_axis(name: str, value: Any, axes: int) -> Shape:
    """Read an attribute that has a value for each axis. One number stands for the same on every axis."""
    count = 2 * axes if name == "pads" else axes
    with suppress(TypeError):
        values = tuple(map(index, value)) if np.iterable(value) else (index(value),) * count
        if len(values) in (0, count) or (name == "output_shape" and len(values) == 2 + count):
            return values
    raise InputError(f"{name} must be a whole number, or {count} of them, but is {printable(repr(value))}")
