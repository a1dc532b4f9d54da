"""The simple fused operators that ONNX Runtime's optimizer writes into models. Each is spelled out again at load."""

from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..graph import Node
from .base import Editor, Operator

NEEDED_OPSET = 20


class _Spelling:
    """Collects the nodes that stand for one."""

    def __init__(self, node: Node, editor: Editor) -> None:
        self.nodes: list[Node] = []
        self._name = node.name
        self._editor = editor

    def add(self, op: str, *inputs: str, **attrs: Any) -> str:
        self.nodes.append(Node(op, list(filter(None, inputs)), [self._editor.name()], attrs, self._name))
        return self.nodes[-1].outputs[0]

    def plus(self, x: str, bias: str) -> str:
        return self.add("Add", x, bias) if bias else x

    def times(self, x: str, factor: float) -> str:
        if factor == 1:
            return x
        return self.add("Mul", x, self.add("CastLike", self._editor.constant(np.array(factor, np.float32)), x))


class _Contrib(Operator):
    def spell(self, out: _Spelling, *inputs: str) -> list[str]:
        """Return the name of each output, "" for one that is not supported."""
        raise NotImplementedError

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if target < NEEDED_OPSET:
            raise UnsupportedError(f"it has no standard form before opset {NEEDED_OPSET}")
        out = _Spelling(node, editor)
        results = cls(node).spell(out, *node.inputs, *[""] * ((cls.arity[1] or 0) - len(node.inputs)))
        for index, name in enumerate(node.outputs):
            if name:
                if index >= len(results) or not results[index]:
                    raise UnsupportedError(f"output {index} is not supported")
                out.nodes.append(Node("Identity", [results[index]], [name], name=node.name))
        return out.nodes


class BiasGelu(_Contrib):
    names = ("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
    arity = (1, 2)

    def spell(self, out: _Spelling, *inputs: str) -> list[str]:
        return [out.add("Gelu", out.plus(*inputs), approximate="tanh" if "Fast" in self.node.op else "none")]


class QuickGelu(_Contrib):
    names = ("com.microsoft.QuickGelu",)
    attributes = {"alpha": 1.702}

    def spell(self, out: _Spelling, *inputs: str) -> list[str]:
        return [out.add("Mul", *inputs, out.add("Sigmoid", out.times(inputs[0], self.attrs["alpha"])))]


class SkipLayerNormalization(_Contrib):
    names = ("com.microsoft.SkipLayerNormalization",)
    attributes = {"epsilon": 1e-12}
    arity = (3, 5)

    def spell(self, out: _Spelling, *inputs: str) -> list[str]:
        x, skip, scale, shift, bias = inputs
        total = out.plus(out.plus(x, bias), skip)
        return [out.add("LayerNormalization", total, scale, shift, epsilon=self.attrs["epsilon"]), "", "", total]


class FusedMatMul(_Contrib):
    names = ("com.microsoft.FusedMatMul",)
    attributes = {"alpha": 1.0, "transA": 0, "transB": 0, "transBatchA": 0, "transBatchB": 0}
    arity = (2, 2)

    def spell(self, out: _Spelling, *inputs: str) -> list[str]:
        # Einsum can name these axes without knowing the rank.
        operands = []
        for x, side in zip(inputs, "AB", strict=True):
            source = "i...j" if self.attrs[f"transBatch{side}"] else "...ij"
            equation = f"{source}->...{'ji' if self.attrs[f'trans{side}'] else 'ij'}"
            operands.append(x if equation == "...ij->...ij" else out.add("Einsum", x, equation=equation))
        return [out.times(out.add("MatMul", *operands), self.attrs["alpha"])]
