"""The Fourier transform, and the windows and filters that go with it."""

from typing import Any, ClassVar

import numpy as np

from ..dtypes import element_type
from ..errors import InputError, show_shape
from ..graph import Array, Node, Shape
from ..lowering import fourier
from ..steps.builder import Builder
from ..steps.tensor import Tensor, known
from .base import Editor, Operator, Type, axis_index
from .checks import checked_shape, integer, number
from .stft import spectrum_parts


class DFT(Operator):
    """The axis is an input, or an attribute in a graph that is kept at an opset before 20."""

    names = ("DFT",)
    attributes = {"axis": -2, "inverse": 0, "onesided": 0}
    arity = (1, 3)
    shape_inputs = (1, 2)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 20:
            node.attrs.setdefault("axis", 1)
            if target >= 20:
                axis = editor.constant(np.array(node.attrs.pop("axis"), np.int64))
                inputs = [*node.inputs, ""]  # The length may be omitted.
                node.inputs = [*inputs[:2], axis]
        return [node]

    def _signal(self, shape: Shape, length: Any, axis: Any) -> tuple[int, int]:
        """Return the axis of the signal, and its length."""
        along = axis_index(self.attrs["axis"] if axis is None else integer(axis, "axis"), len(shape))
        if along == len(shape) - 1:
            raise InputError("the last axis holds the real and imaginary parts, and cannot be transformed")
        size = 2 * (shape[along] - 1) if self.attrs["inverse"] and self.attrs["onesided"] else shape[along]
        size = size if length is None else integer(length, "dft_length")
        if size < 0 or (size == 0 and shape[along]):
            raise InputError(f"a signal needs 1 sample or more, but has {size}")
        return along, size

    def infer(self, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None) -> Type:
        if x.dtype.kind != "f" or x.ndim < 2 or x.shape[-1] not in (1, 2):
            raise InputError(f"expected floats whose last axis is 1 or 2, got {x.dtype} of {show_shape(x.shape)}")
        along, size = self._signal(x.shape, length, axis)
        half, inverse = self.attrs["onesided"], self.attrs["inverse"]
        size = size // 2 + 1 if half and not inverse else size
        return x.dtype, checked_shape((*x.shape[:along], size, *x.shape[along + 1 : -1], 1 if half and inverse else 2))

    def evaluate(self, x: Array, length: "Array | None" = None, axis: "Array | None" = None) -> Array:
        along, size = self._signal(x.shape, length, axis)
        if not x.size:
            arguments = [None if each is None else known(each) for each in (length, axis)]
            return np.zeros(self.infer(known(x), *arguments)[1])
        signal = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
        if not self.attrs["onesided"]:
            transform = np.fft.ifft if self.attrs["inverse"] else np.fft.fft
            y = transform(signal, size, along)
        elif self.attrs["inverse"]:
            return np.fft.irfft(signal, size, along)[..., None]
        elif x.shape[-1] == 1:
            y = np.fft.rfft(signal, size, along)
        else:
            y = np.fft.fft(signal, size, along).take(np.arange(size // 2 + 1), along)
        return spectrum_parts(y)

    def plan(
        self, builder: Builder, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None
    ) -> Tensor | list[Tensor]:
        _, shape = self.infer(x, length, axis)
        along, size = self._signal(x.shape, length, axis)
        if not fourier.has_kernel(x, size, shape):
            return self.plan_numpy(builder, x, length, axis)
        inverse = bool(self.attrs["inverse"])
        return fourier.transform(builder, x, along, size, shape, inverse, inverse and bool(self.attrs["onesided"]))


class _Table(Operator):
    """An operator that makes a table from a few numbers, in the type that `output_datatype` names."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dtype = element_type(self.attrs["output_datatype"])
        self.output_types = (self.dtype,)


class CosineWindow(_Table):
    names: ClassVar[tuple[str, ...]] = ("BlackmanWindow", "HannWindow")
    attributes = {"output_datatype": 1, "periodic": 1}
    shape_inputs = (0,)

    def coefficients(self) -> tuple[float, ...]:
        return (0.5, -0.5) if self.node.op == "HannWindow" else (0.42, -0.5, 0.08)

    def infer(self, size: Tensor) -> Type:
        return self.dtype, checked_shape([integer(size, "size")])

    def evaluate(self, size: Array) -> Any:
        count = integer(size, "size")
        period = count if self.attrs["periodic"] else count - 1
        angles = 2 * np.pi * np.arange(count) / period
        return sum(factor * np.cos(k * angles) for k, factor in enumerate(self.coefficients()))


class HammingWindow(CosineWindow):
    """The defaults are the coefficients before opset 29, which had no attributes for them."""

    names = ("HammingWindow",)
    attributes = {**CosineWindow.attributes, "alpha": 25 / 46, "beta": 21 / 46}

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        """Spell the coefficients out, in a file's float32, so that the node means the same once it is written."""
        if target >= 29:
            alpha, beta = (0.54, 0.46) if opset >= 29 else (cls.attributes["alpha"], cls.attributes["beta"])
            node.attrs = {"alpha": float(np.float32(alpha)), "beta": float(np.float32(beta))} | node.attrs
        return [node]

    def coefficients(self) -> tuple[float, ...]:
        return self.attrs["alpha"], -self.attrs["beta"]


class MelWeightMatrix(_Table):
    names = ("MelWeightMatrix",)
    attributes = {"output_datatype": 1}
    arity = (5, 5)
    shape_inputs = (0, 1)

    def infer(self, bands: Tensor, length: Tensor, *others: Tensor) -> Type:
        return self.dtype, checked_shape([integer(length, "dft_length") // 2 + 1, integer(bands, "bins")])

    def evaluate(self, *inputs: Array) -> Array:
        bands, length = integer(inputs[0], "bins"), integer(inputs[1], "dft_length")
        rate, *hertz = (number(value, "each input") for value in inputs[2:])
        low, high = np.log1p(np.array(hertz) / 700)
        corners = (length + 1) * 700 * np.expm1(low + np.arange(bands + 2) * (high - low) / (bands + 2)) // rate
        if not 0 <= corners[0] <= corners[-1] <= length // 2 + 1:
            raise InputError(f"{hertz[0]} to {hertz[1]} Hz is no range of a signal with {rate} samples a second")
        bins, left, centre, right = np.arange(length // 2 + 1)[:, None], corners[:-2], corners[1:-1], corners[2:]
        slopes = np.where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
        return np.where(bins == centre, 1, np.maximum(slopes, 0))
