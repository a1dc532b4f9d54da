"""Resize, and its older form Upsample."""

from math import ceil, floor, isfinite
from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, Node, Shape
from ..lowering import typed
from ..lowering.chain import LINK_TYPES, DeferredChain, is_image
from ..lowering.chain_policy import loading_chain
from ..lowering.functions import CLAMP, ROUND, Activation
from ..lowering.resample import FEW_CHANNELS, Taps, inner_size, resample_columns, resample_rows
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import BOOL, FLOAT, INT64, Tensor, channels_last, derive, known
from ..system.memory import require_table
from .base import Editor, Operator, Type
from .checks import checked_shape, choice, distinct_axes, elements, integers

_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Axis(NamedTuple):
    """One axis that changes. `scale` is None where it is exactly size / length."""

    axis: int
    length: int
    size: int
    scale: float | None
    crop: tuple[float, float]


class Resize(Operator):
    names = ("Resize", "Upsample")
    stable_since = 13
    added_in = {
        **dict.fromkeys(("antialias", "axes", "keep_aspect_ratio_policy"), 18),
        ("coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    }
    since = 7
    attributes = {
        "antialias": 0,
        "axes": None,
        "coordinate_transformation_mode": "half_pixel",
        "cubic_coeff_a": -0.75,
        "exclude_outside": 0,
        "extrapolation_value": 0.0,
        "keep_aspect_ratio_policy": "stretch",
        "mode": "nearest",
        "nearest_mode": "round_prefer_floor",
    }
    arity = (1, 4)
    shape_inputs: tuple[int, ...] = (1, 2, 3)
    takes_deferred = True

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if node.op == "Resize" and opset >= 11:
            return [node]
        attrs = {**node.attrs, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        x, scales, *_ = *node.inputs, "", ""
        if "scales" in attrs:
            scales = editor.constant(np.array(attrs.pop("scales"), FLOAT))
        if attrs.get("mode") == "bilinear":
            attrs["mode"] = "linear"
        if node.op == "Upsample" or attrs.get("mode", "nearest") != "nearest":
            return [Node("Resize", [x, "", scales], node.outputs, attrs, node.name)]
        # Opset 10 rounds down along an axis that grows, and up along one that shrinks.
        one, growth, shrinkage, shrunk = editor.constant(np.ones(1, FLOAT)), editor.name(), editor.name(), editor.name()
        return [
            Node("Min", [scales, one], [shrinkage]),
            Node("Max", [scales, one], [growth]),
            Node("Resize", [x, "", shrinkage], [shrunk], {**attrs, "nearest_mode": "ceil"}, node.name),
            Node("Resize", [shrunk, "", growth], node.outputs, attrs, node.name),
        ]

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.mode = choice(self.attrs, "mode", "nearest", "linear", "cubic")
        self.transform = choice(self.attrs, "coordinate_transformation_mode", *_TRANSFORMS)
        self.rounding = choice(self.attrs, "nearest_mode", *_ROUNDINGS)
        self.policy = choice(self.attrs, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        centred = self.transform in _TRANSFORMS[:3] and self.rounding.startswith("round")
        cornered = self.transform in ("asymmetric", "tf_half_pixel_for_nn") and self.rounding == "floor"
        self.repeats = self.mode == "nearest" and (centred or cornered)
        """Whether a whole factor just repeats each element."""
        if self.transform != "tf_crop_and_resize":
            self.shape_inputs = (2, 3)

    def _axes(self, shape: Shape, roi: Any = None, scales: Any = None, sizes: Any = None) -> list[Axis]:
        axes = distinct_axes(self.attrs["axes"] or range(len(shape)), len(shape))
        given = [x for x in (scales, sizes) if x is not None and x.size]
        if len(given) != 1 or given[0].size != len(axes):
            raise InputError(f"it needs either scales or sizes, with {len(axes)} values for shape {show_shape(shape)}")
        lengths = [shape[axis] for axis in axes]
        factors: list[Any] = [None] * len(axes)
        if given[0] is scales:
            factors = elements(scales)
            if not all(0 < factor < 2**40 for factor in factors):
                raise InputError(f"scales must be positive and finite, but are {factors}")
            counts = [_scaled(length, factor) for factor, length in zip(factors, lengths, strict=True)]
        else:
            counts = integers(sizes, "sizes")
            if self.policy != "stretch" and 0 not in lengths:
                ratios = [count / length for count, length in zip(counts, lengths, strict=True)]
                factors = [min(ratios) if self.policy == "not_larger" else max(ratios)] * len(axes)
                counts = [floor(factors[0] * length + 0.5) for length in lengths]
        if any(count and not length for count, length in zip(counts, lengths, strict=True)):
            raise InputError(f"an empty input of shape {show_shape(shape)} cannot grow to {show_shape(counts)}")
        crops = [(0.0, 1.0)] * len(axes)
        if self.transform == "tf_crop_and_resize" and roi is not None and roi.size:
            if roi.shape != (2 * len(axes),) or not all(map(isfinite, elements(roi))):
                raise InputError(f"roi must have {2 * len(axes)} finite values")
            crops = list(zip(elements(roi)[: len(axes)], elements(roi)[len(axes) :], strict=True))
        return [
            Axis(axis, length, count, factor, crop)
            for axis, length, count, factor, crop in zip(axes, lengths, counts, factors, crops, strict=True)
            if count != length or factor not in (None, 1) or crop != (0, 1)
        ]

    def _sources(self, axis: Axis) -> Any:
        """Return where each output lies in the input. The division comes last, so that whole results are exact."""
        _, length, size, scale, (start, end) = axis
        outputs = np.arange(size, dtype=np.float64)
        if self.transform == "tf_crop_and_resize":
            share = outputs / (size - 1) if size > 1 else np.full(size, 0.5)
            return (start + share * (end - start)) * (length - 1)
        if self.transform == "align_corners":
            return outputs * (length - 1) / max(size - 1, 1)
        if self.transform == "pytorch_half_pixel" and size == 1:
            return outputs
        if self.transform != "asymmetric":
            outputs += 0.5
        if self.transform == "half_pixel_symmetric" and scale is not None:
            return ((outputs - size / 2) / scale).astype(FLOAT).astype(np.float64) + (length - 1) / 2
        # A scale is a float32: 3 / 0.6 is meant to be 5.
        sources = outputs * length / size if scale is None else (outputs / scale).astype(FLOAT).astype(np.float64)
        return sources - 0.5 if self.transform in _TRANSFORMS[:3] else sources

    def _taps(self, axis: Axis) -> tuple[Array, Array, Array]:
        """Return for each output the indices of its inputs, their weights, and a number to add."""
        require_table(max(axis.size, axis.length if self.attrs["antialias"] else 0))
        sources = self._sources(axis)[:, None]
        outside = (sources < 0) | (sources > axis.length - 1)
        sources = sources.clip(-2.0 * axis.length - 4, 3.0 * axis.length + 4)
        if self.mode == "nearest":
            indices, weights = _ROUNDINGS[self.rounding](sources), np.ones(sources.shape)
        else:
            narrowing = min(1, axis.scale or axis.size / axis.length) if self.attrs["antialias"] else 1
            radius = ceil((1 if self.mode == "linear" else 2) / narrowing)
            indices = np.floor(sources) + np.arange(1 - radius, radius + 1)
            weights = self._filter(np.abs(indices - sources) * narrowing)
            if self.attrs["exclude_outside"]:
                weights[(indices < 0) | (indices >= axis.length)] = 0
            total = weights.sum(1, keepdims=True)
            weights /= np.where(total == 0, 1, total)
        outside &= self.transform == "tf_crop_and_resize"
        offsets = np.where(outside, self.attrs["extrapolation_value"], -0.0)
        return indices.clip(0, axis.length - 1).astype(INT64), np.where(outside, 0, weights), offsets[:, 0]

    def _tables(self, axis: Axis) -> list[Array]:
        indices, weights, offsets = self._taps(axis)
        return [indices, weights.astype(FLOAT), offsets.astype(FLOAT)]

    def _filter(self, distance: Array) -> Any:
        if self.mode == "linear":
            return np.maximum(1 - distance, 0)
        a = self.attrs["cubic_coeff_a"]
        near, far = ((a + 2) * distance - a - 3) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
        return np.where(distance <= 1, near, np.where(distance < 2, far, 0))

    def infer(self, x: Tensor, *arguments: Tensor | None) -> Type:
        return x.dtype, _resized(x.shape, self._axes(x.shape, *arguments))

    def evaluate(self, x: Array, *arguments: "Array | None") -> Array:
        axes = self._axes(x.shape, *arguments)
        if 0 in _resized(x.shape, axes):
            return np.empty(_resized(x.shape, axes), x.dtype)
        y = x
        for axis in axes:
            indices, weights, offsets = self._taps(axis)
            taken = np.moveaxis(y, axis.axis, -1)[..., indices]
            if self.mode == "nearest":
                y = np.where(weights[:, 0] != 0, taken[..., 0], offsets.astype(x.dtype))
            else:
                y = np.where(weights != 0, taken * weights, 0).sum(-1) + offsets
            y = np.moveaxis(y, -1, axis.axis)
        if x.dtype.kind in "iu" and y.dtype != x.dtype:
            y = np.rint(y).clip(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        return y.astype(x.dtype)

    def plan(self, builder: Builder, x: Tensor, *arguments: Tensor | None) -> Tensor | list[Tensor]:
        axes = self._axes(x.shape, *arguments)
        shape = _resized(x.shape, axes)
        if not axes:
            return x
        if 0 in shape:
            return builder.new(x.dtype, shape)
        whole = [a.axis > 1 and a.size % a.length == 0 and a.scale in (None, a.size // a.length) for a in axes]
        if self.repeats and is_image(x, *LINK_TYPES) and all(whole):
            chain = loading_chain(builder, x)
            if not chain.only_loads():
                chain = DeferredChain.load(builder, builder.dense(chain.tensor(x.shape), channels_last(x.ndim)))
            chain.repeat(shape, tuple([size // length for size, length in zip(shape[2:], x.shape[2:], strict=True)]))
            chain.links[0] = chain.links[0]._replace(node=self.node)
            return chain.tensor(shape)
        # float32 holds every value of the narrower types.
        if x.dtype != FLOAT and (x.dtype.itemsize > 2 or (x.dtype == BOOL and self.mode != "nearest")):
            return self.plan_numpy(builder, x, *arguments)
        y = self._resampled(builder, x if x.dtype == np.uint8 else typed.cast(builder, x, FLOAT), axes)
        if x.dtype.kind in "iu" and self.mode != "nearest":
            limits = np.iinfo(x.dtype)
            y = typed.apply(builder, y, Activation(CLAMP, float(limits.min), float(limits.max)))
            y = typed.apply(builder, y, Activation(ROUND))
        return typed.cast(builder, y, x.dtype)

    def _resampled(self, builder: Builder, x: Tensor, axes: list[Axis]) -> Tensor:
        order = builder.stored(x).order()
        x = builder.dense(x, order)
        axes = sorted(axes, key=lambda axis: order.index(axis.axis))
        taps = {axis.axis: Taps(*map(known, derive(self._tables, axis))) for axis in axes}
        # An innermost axis with few channels inside it has a kernel of its own, which also takes the axis before it.
        columns, rows = None, None
        if inner_size(x.shape, order, axes[-1].axis) <= FEW_CHANNELS:
            columns = axes.pop().axis
            row_elements = x.shape[columns] * inner_size(x.shape, order, columns)
            if axes and inner_size(x.shape, order, axes[-1].axis) == row_elements:
                rows = axes[-1].axis, taps[axes.pop().axis]
        # What shrinks comes first, and inner axes, which are the slower, grow while the tensor is small.
        for axis in [axis.axis for axis in reversed(axes) if axis.size <= axis.length]:
            x = resample_rows(builder, x, order, axis, taps[axis])
        if columns is not None:
            x = resample_columns(builder, x, order, columns, taps[columns], rows)
        for axis in [axis.axis for axis in reversed(axes) if axis.size > axis.length]:
            x = resample_rows(builder, x, order, axis, taps[axis])
        return x


def _scaled(length: int, factor: float) -> int:
    """ONNX multiplies in float32, which is exact for a whole factor and a result below 2**24."""
    if factor % 1 == 0 and factor * length < 2**24:
        return length * int(factor)
    return derive(_truncated, factor * length)


def _truncated(size: float) -> int:
    return int(np.float32(size))


def _resized(shape: Shape, axes: list[Axis]) -> Shape:
    sizes = list(shape)
    for axis in axes:
        sizes[axis.axis] = axis.size
    return checked_shape(sizes)
