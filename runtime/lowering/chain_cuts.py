"""Cuts a chain that would overflow a small cache, where the cost model of pyx/conv/traffic.pxi finds it cheapest.

A chain grows one layer at a time, and cannot know what follows. But the place to cut it is at a narrow link, which may
lie well before the layer that makes it overflow. So the cuts are chosen when it is complete.
"""

from math import prod
from typing import Any

from .. import costs
from .._kernels.chain import Chain, byte_cost, miss_rate, usable_cache
from .._kernels.stream import Isa

Geometry = tuple[Any, ...]
"""The `links` of a `Chain`, or one of them."""

MOST_LINKS = 10
"""The most links that a piece has, if the chain is cut at all. It bounds the search."""


def cheapest_cuts(
    isa: Isa, threads: int, links: Geometry, destination: Any, loads: Geometry, itemsizes: Geometry, work: Geometry
) -> int:
    """Return a mask with a bit for each link that is to be stored.

    For each link, `loads` has what would take its place at the start of a piece, and `work` has the cost of
    that link and all before it.
    """
    last = len(links) - 1

    def overhead(start: int, stop: int) -> float:
        piece = (loads[start] if start else links[0], *links[start + 1 : stop + 1])
        strides = destination if stop == last else loads[stop][2][0][1].strides[:4]
        return Chain(isa, threads, 1, piece, strides, work[stop] - work[start], 0).overhead

    def spill_cost(index: int) -> float:
        """A stored link is fetched to be written, written back, and fetched again."""
        size = prod(links[index][0]) * links[index][1]
        nbytes = size * itemsizes[index]
        traffic = 3 * nbytes * miss_rate(2 * nbytes / threads, usable_cache(isa.l2_bytes, threads))
        return float(costs.TASK + costs.STAGE * size + byte_cost(threads) * traffic)

    whole = overhead(0, last)
    cheapest = {0: (0.0, 0)}
    for stop in range(1, last + 1):
        spill, bit = (spill_cost(stop), 1 << stop) if stop < last else (0.0, 0)
        starts = [(start, *cheapest[start]) for start in cheapest if stop - start < MOST_LINKS]
        pieces = [
            (cost + spill + overhead(start, stop), mask | bit) for start, cost, mask in starts if cost + spill < whole
        ]
        if pieces:
            cheapest[stop] = min(pieces)
    return min((whole, 0), cheapest.get(last, (whole, 0)))[1]
