"""Operators that stand for several nodes, where only shapes can tell whether their kernel applies."""

from typing import Any, ClassVar

from ..graph import Node
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from . import create
from .base import REQUIRED, Operator


class Fused(Operator):
    """A fused operator keeps its unfused form in the attribute `nodes`, to plan that where the kernel does not apply.

    Those nodes name their tensors by number: the operator's own inputs from 0, and then each node's result.
    """

    attributes: ClassVar[dict[str, Any]] = {"nodes": REQUIRED}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.parts = [(create(part), [int(name) for name in part.inputs]) for part in self.attrs["nodes"]]

    def plan_parts(self, builder: Builder, *inputs: Tensor) -> Tensor:
        """Plan the nodes one by one."""
        tensors = [builder.stored(x) for x in inputs]
        for op, sources in self.parts:
            planned = op.plan(builder, *[tensors[source] for source in sources])
            tensors.append(builder.stored(planned[0] if isinstance(planned, list) else planned))
        return tensors[-1]
