"""A model run in the plainest way that Weebill has, as a reference for its passes and kernels."""

from typing import Any

from weebill.graph import Array
from weebill.model import Model, Settings
from weebill.onnx.reader import read_model
from weebill.passes import REQUIRED, optimize
from weebill.passes.canonical import normalize


def run_unoptimised(source: bytes, feed: dict[str, Any], memory_limit: int | None = None) -> dict[str, Array]:
    """The result of every node, without rewrites, and each from the operator's NumPy form if it has one."""
    file = read_model(source)
    for info in file.graph.inputs:
        if info.name in feed:  # It overrides any initializer.
            file.graph.constants.pop(info.name, None)
    names = [name for node in normalize(file).nodes for name in node.outputs if name]
    given = {name for node in file.graph.nodes for name in node.outputs}
    outputs = [info.name for info in file.graph.outputs] + [name for name in names if name in given]
    model = Model(optimize(normalize(file, outputs), REQUIRED), Settings(1, memory_limit))
    for instruction in model._schedule.instructions:
        if hasattr(instruction.op, "evaluate"):
            instruction.op.plan = instruction.op.plan_numpy
    return model.run({info.name: feed[info.name] for info in model.inputs if info.name in feed})
