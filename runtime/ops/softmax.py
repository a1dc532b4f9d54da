"""Softmax, LogSoftmax and Hardmax."""

from typing import Any

import numpy as np

from ..graph import Array, Node, Shape
from ..lowering import typed
from ..lowering.along_axis import LONGEST_AXIS, arg_extreme
from ..lowering.indexing import positions
from ..lowering.reduce import softmax
from ..steps.builder import Builder
from ..steps.tensor import INT32, Tensor
from .base import Editor, Operator, Type, axis_index
from .checks import check_floats


class Softmax(Operator):
    """The flat forms are those before opset 13, in which a row is all the axes from `axis` on."""

    names = ("Softmax", "LogSoftmax", "weebill.FlatSoftmax", "weebill.FlatLogSoftmax")
    stable_since = 13
    attributes = {"axis": -1}

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        """Rewrite the node in standard operators only. A pass makes them one node again."""
        if opset >= 13 or target < 13 or node.attrs.get("axis") == -1:
            return [node]
        cls(node)
        shape, matrix, result = editor.name(), editor.name(), editor.name()
        return [
            Node("Shape", node.inputs, [shape], name=node.name),
            Node("Flatten", node.inputs, [matrix], {"axis": node.attrs.get("axis", 1)}, node.name),
            Node(node.op, [matrix], [result], {"axis": -1}, node.name),
            Node("Reshape", [result, shape], node.outputs, {"allowzero": 1} if target >= 14 else {}, node.name),
        ]

    def _axes(self, ndim: int) -> Shape:
        axis = axis_index(self.attrs["axis"], ndim)
        return tuple(range(axis, ndim)) if "Flat" in self.node.op else (axis,)

    def infer(self, x: Tensor) -> Type:
        check_floats(x)
        self._axes(x.ndim)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Any:
        axis = self._axes(x.ndim)
        x = x - x.max(axis, keepdims=True, initial=-np.inf)
        powers = np.exp(x)
        if "Log" not in self.node.op:
            return powers / powers.sum(axis, keepdims=True)
        # The maximum's own power is summed apart, so that the logarithm of a probability near 1 keeps its digits.
        ones, rest = (powers.sum(axis, keepdims=True, where=where) for where in (x == 0, x != 0))
        return x - np.log1p(ones - 1 + rest)

    def plan(self, builder: Builder, x: Tensor) -> "Tensor | list[Tensor]":
        self.infer(x)
        logarithm = "Log" in self.node.op
        # The typed kernels have no log1p, which the logarithm of a probability near 1 needs in float64.
        if 0 in x.shape or (logarithm and x.dtype == typed.DOUBLE):
            return self.plan_numpy(builder, x)
        return softmax(builder, x, self._axes(x.ndim), logarithm)


class Hardmax(Softmax):
    names = ("Hardmax",)  # type: ignore[assignment]

    def evaluate(self, x: Array) -> Array:
        y, axis = np.zeros_like(x), self.attrs["axis"]
        if x.size:
            np.put_along_axis(y, x.argmax(axis, keepdims=True), 1, axis)
        return y

    def plan(self, builder: Builder, x: Tensor) -> "Tensor | list[Tensor]":
        self.infer(x)
        (axis,) = self._axes(x.ndim)
        size, later_axes = x.shape[axis], x.ndim - 1 - axis
        if 0 in x.shape or size > LONGEST_AXIS:
            return self.plan_numpy(builder, x)
        best = typed.cast(builder, arg_extreme(builder, "max", x, axis), INT32)
        return typed.cast(builder, typed.binary(builder, "equal", best, positions(size, INT32, later_axes)), x.dtype)
