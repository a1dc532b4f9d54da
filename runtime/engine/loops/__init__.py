"""Plans a Loop or a Scan of steady shapes as part of its segment, so that all its trips run in compiled code.

The body is planned once, and ends in a jump back to its first step. The counter is a tensor in the arena. Any other
loop is unsteady: it ends the segment, and the executor runs each trip with a plan of its own.
"""

from collections.abc import Callable

from ...errors import CancelledError, WeebillError
from ...ops.control import Loop, Repeating
from ...steps.builder import Builder
from ...steps.tensor import Tensor
from ..schedule import Instruction
from .body import Body, Unsteady
from .kinds import plan_loop, plan_scan


def plan_in_line(
    builder: Builder, instruction: Instruction, inputs: list[Tensor | None], check: Callable[[], object]
) -> list[Tensor] | None:
    """Return the results of a loop, whose steps have been added; or None, if it is unsteady."""
    op = instruction.op
    assert isinstance(op, Repeating) and instruction.body is not None
    if not op.in_line or instruction.undecided(inputs) or any(x and x.dtype.hasobject for x in inputs):
        return None
    inputs = [x and builder.stored(x) for x in inputs]
    steps, derived = len(builder.steps), dict(builder.derived)
    try:
        body = Body(builder, instruction.body, check, plan_in_line)
        return plan_loop(op, body, inputs) if isinstance(op, Loop) else plan_scan(op, body, inputs)
    except CancelledError:
        raise
    except (Unsteady, WeebillError, OverflowError):
        # An error may lie in a trip or a branch that never runs. If it does run, the executor meets the error again.
        builder.truncate(steps)
        return None
    finally:
        builder.node, builder.derived = op.node, derived
