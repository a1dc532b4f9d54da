"""How an image operator gets a chain for its input, whatever work is deferred there."""

from ..ops.concat import DeferredConcat
from ..steps.builder import Builder
from ..steps.tensor import Tensor
from . import elementwise
from .chain import ADD, MOST_STAGES, MULTIPLY, DeferredChain, has_adjacent_channels

_COMBINATIONS = {elementwise.ADD: ADD, elementwise.MUL: MULTIPLY}


def chain_to_extend(
    builder: Builder, x: Tensor, overlap: int = 0, weight_bytes: int = 0, rows: int = 0, cost: float = 0.0
) -> DeferredChain:
    """A chain that ends in `x`, for a link like the one that `DeferredChain.is_worth_extending` is asked about."""
    if isinstance(x.deferred, DeferredChain) and x.deferred.is_worth_extending(
        builder, overlap, weight_bytes, rows, cost
    ):
        return x.deferred
    return loading_chain(builder, x)


def loading_chain(builder: Builder, x: Tensor) -> DeferredChain:
    """A chain of one link that holds `x`. Cheap deferred work moves into it; any other is stored."""
    work, chain = x.deferred, None
    if isinstance(work, DeferredChain):
        chain = work if len(work.links) == 1 and work.stage_count < MOST_STAGES else None
    elif isinstance(work, DeferredConcat) and work.axis == 1 and len(work.parts) <= 8:
        chain, first = DeferredChain(x.shape), 0
        for part in work.parts:
            chain.include(loading_chain(builder, part), first)
            first += part.shape[1]
    elif isinstance(work, elementwise.DeferredElementwise):
        chain = _from_expression(builder, x, work)
    return chain or DeferredChain.load(builder, x)


def _from_expression(builder: Builder, x: Tensor, work: elementwise.DeferredElementwise) -> DeferredChain | None:
    """Possible if it takes one tensor through functions, and through sums and products with stored tensors."""
    leaves = [leaf.broadcast(x.shape) for leaf in work.leaves]
    if not all(map(has_adjacent_channels, leaves[1:])) or len(work.program) > MOST_STAGES // 4:
        return None
    program = iter(work.program[1:])
    steps = []
    for code, kind, alpha, beta in program:
        if code == elementwise.LOAD:
            code, kind, alpha, beta = next(program)
            if code != elementwise.BINARY or kind not in _COMBINATIONS:
                return None
        elif code != elementwise.UNARY:
            return None
        steps.append((code, kind, alpha, beta))
    chain = DeferredChain.load(builder, leaves.pop(0))
    for code, kind, alpha, beta in steps:
        if code == elementwise.UNARY:
            chain.then((kind, alpha, beta))
        else:
            chain.combine(leaves.pop(0), _COMBINATIONS[kind])
    return chain
