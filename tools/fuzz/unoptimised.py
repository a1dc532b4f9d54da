"""A model run in the plainest way that Weebill has, as a reference for its passes and kernels."""

from collections.abc import Callable
from typing import Any

from weebill.engine.schedule import Schedule
from weebill.graph import Array
from weebill.model import Model, Settings
from weebill.onnx.reader import read_model
from weebill.ops.base import Operator
from weebill.ops.control import Repeating
from weebill.passes import REQUIRED, SEARCHES, optimize
from weebill.passes.canonical import normalize

Wrapper = Callable[[Operator], Callable[..., Any]]
_PASSES = (("casts.simplify_casts", "CastLike"), *REQUIRED, ("searches.lower_searches", *SEARCHES))
"""A CastLike to float16 rounds only as a Cast, and trees and suppression have no NumPy form."""


def run_unoptimised(
    source: bytes, feed: dict[str, Any], memory_limit: int | None = None, wrap: Wrapper | None = None
) -> dict[str, Array]:
    """Return the result of every node, without rewrites, and each from the operator's NumPy form if it has one.

    `wrap` gives the function to call in place of an operator's `evaluate`.
    """
    file = read_model(source)
    for info in file.graph.inputs:
        if info.name in feed:  # It overrides any initializer.
            file.graph.constants.pop(info.name, None)
    names = [name for node in normalize(file).nodes for name in node.outputs if name]
    given = {name for node in file.graph.nodes for name in node.outputs}
    outputs = [info.name for info in file.graph.outputs] + [name for name in names if name in given]
    model = Model(optimize(normalize(file, outputs), _PASSES), Settings(1, memory_limit))
    _use_numpy(model._engine.schedule, wrap)
    return model.run({info.name: feed[info.name] for info in model.inputs if info.name in feed})


def _use_numpy(schedule: Schedule, wrap: Wrapper | None) -> None:
    for instruction in schedule.instructions:
        op = instruction.op
        if isinstance(op, Repeating) and instruction.body is not None:
            op.in_line = False
            _use_numpy(instruction.body, wrap)
        elif hasattr(op, "evaluate"):
            op.plan = op.plan_numpy
            if wrap is not None:
                op.evaluate = wrap(op)
