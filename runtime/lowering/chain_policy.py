"""Decides where chains begin and end, and gives an image operator a chain for its input."""

from .. import costs
from .._kernels.chain import SMALL_CACHE
from .._kernels.pixelwise import COMBINE_ADD, COMBINE_MULTIPLY
from ..steps.builder import Builder
from ..steps.tensor import Tensor, bucketed, derive
from .chain import MOST_STAGES, DeferredChain, has_adjacent_channels
from .concat import DeferredConcat
from .elementwise import DeferredElementwise
from .functions import ADD, BINARY, LOAD, MUL, UNARY, Activation

_COMBINATIONS = {ADD: COMBINE_ADD, MUL: COMBINE_MULTIPLY}


def chain_to_extend(
    builder: Builder, x: Tensor, overlap: int = 0, weight_bytes: int = 0, rows: int = 0, cost: float = 0.0
) -> DeferredChain:
    """Return a chain that ends in `x`, for one more link. The other arguments are `is_worth_extending`'s."""
    if isinstance(x.deferred, DeferredChain) and is_worth_extending(
        builder, x.deferred, overlap, weight_bytes, rows, cost
    ):
        return x.deferred
    return loading_chain(builder, x)


def chain_to_change(builder: Builder, x: Tensor) -> DeferredChain:
    """Return a chain that ends in `x`, and has room for a stage that changes it in place."""
    chain = x.deferred
    return chain if isinstance(chain, DeferredChain) and chain.stage_count < MOST_STAGES else loading_chain(builder, x)


def loading_chain(builder: Builder, x: Tensor) -> DeferredChain:
    """Return a chain of one link that holds `x`. Cheap deferred work moves into it; any other is stored."""
    work, chain = x.deferred, None
    if isinstance(work, DeferredChain):
        chain = work if len(work.links) == 1 and work.stage_count < MOST_STAGES else None
    elif isinstance(work, DeferredConcat) and work.axis == 1 and len(work.parts) <= 8:
        chain, first = DeferredChain(work.node, x.shape, x.dtype), 0
        for part in work.parts:
            chain.include(loading_chain(builder, part), first)
            first += part.shape[1]
    elif isinstance(work, DeferredElementwise):
        chain = from_elementwise(builder, x, work)
    return chain or DeferredChain.load(builder, x)


def from_elementwise(builder: Builder, x: Tensor, work: DeferredElementwise) -> DeferredChain | None:
    """Return elementwise work as a chain, if it takes one tensor through functions, sums and products."""
    leaves = [leaf.broadcast(x.shape) for leaf in work.leaves]
    if not all(map(has_adjacent_channels, leaves[1:])) or len(work.program) > MOST_STAGES // 4:
        return None
    program = iter(work.program[1:])
    steps = []
    for code, kind, alpha, beta in program:
        if code == LOAD:
            code, kind, alpha, beta = next(program)
            if code != BINARY or kind not in _COMBINATIONS:
                return None
        elif code != UNARY:
            return None
        steps.append((code, kind, alpha, beta))
    chain = DeferredChain.load(builder, leaves.pop(0))
    for code, kind, alpha, beta in steps:
        if code == UNARY:
            chain.then(Activation(kind, alpha, beta))
        else:
            chain.combine(leaves.pop(0), _COMBINATIONS[kind])
    return chain


def is_worth_extending(
    builder: Builder, chain: DeferredChain, overlap: int, weight_bytes: int, rows: int, cost: float
) -> bool:
    """Return whether to add a layer to a chain, rather than to store the chain's result first.

    The layer makes `rows` rows at `cost`, and each of its bands reads `overlap` rows that its neighbours read too.
    """
    if len(chain.links) == 1 or chain.stage_count >= MOST_STAGES:
        return chain.stage_count < MOST_STAGES
    cache, threads = builder.isa.l2_bytes, builder.threads
    if cache <= SMALL_CACHE:
        return True  # chain_cuts.py decides once the chain is complete.
    if chain.weight_bytes + weight_bytes > cache // 2 and min(chain.weight_bytes, weight_bytes) > cache // 32:
        return False
    # Work is repeated where the bands of two threads meet, and where strips do, if a row of every link is too much.
    height, _, width = chain.links[-1].size
    seams = 2 * (threads - 1) / (chain.batch * bucketed(height))
    if overlap:
        held = sum([link.row_bytes for link in chain.links]) / width
        seams += derive(_strips_per_column, held, bucketed(width), cache // 4)
    lost = chain.cost * overlap * seams
    # Threads idle where rows are few. A lone layer can split its channels.
    if 0 < chain.batch * rows < 4 * threads:
        lost += (chain.cost + cost) * (-chain.batch * rows % threads) / (chain.batch * rows)
    return lost < costs.SPILL_BYTE * chain.nbytes


def _strips_per_column(column_bytes: float, width: int, room: int) -> float:
    return column_bytes / room if column_bytes * width > room else 0.0
