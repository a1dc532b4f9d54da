"""How Winograd's method blocks a 3x3 layer for a small cache, by the cost model of pyx/conv/traffic.pxi.

No choice here changes a bit of the result.
"""

from functools import lru_cache

from .. import costs
from .._kernels.chain import MOST_SHARERS, byte_cost, miss_rate
from ..records import NamedTuple

MOST_TRANSFORMED_BYTES = 1 << 20
"""Larger weights are never whole at Winograd's points."""
MOST_TILES = 60
SLICE = 16
"""Input channels of float32 that fill a cache line."""


class Blocks(NamedTuple):
    """The fields of that name in pyx/conv/winograd_2d.pxi. A `block` of 0 leaves the choice to the stage."""

    transformed: bool
    slice: int = 0
    block: int = 0


class Layer(NamedTuple):
    """A layer and its GEMM microkernel, whose tile is `mr` by `width`."""

    side: int
    tiles: int
    in_channels: int
    panels: int
    width: int
    mr: int
    itemsize: int
    can_resume: bool

    @property
    def points(self) -> int:
        return (self.side + 2) ** 2

    @property
    def kernel_bytes(self) -> int:
        """The size of the weights at one point, or of one tap."""
        return self.in_channels * self.panels * self.width * self.itemsize

    @property
    def transform_cost(self) -> float:
        """The cost of transforming all the weights, in the 16-byte vectors of the CPUs that have small caches."""
        return costs.WINOGRAD_WEIGHT_VECTOR * self.points * self.kernel_bytes / 16

    def block_cost(self, transformed: bool) -> float:
        """Return what a block adds to the cost of its tiles, beyond what a chain charges any stage for its weights."""
        calls = 3 * costs.ROW * self.points * self.panels
        if transformed:
            return calls
        return calls + self.transform_cost + costs.BAND_WEIGHT_BYTE * (self.points - 9) * self.kernel_bytes


@lru_cache(64)
def cheapest_blocks(layer: Layer, cache: int, threads: int) -> Blocks:
    sizes = range(layer.mr, MOST_TILES + 1, layer.mr)
    # A lone thread has the rest of the shared cache to fall back on, so to transform more often never pays for it.
    choices = [Blocks(False, 0, block) for block in (sizes if threads > 1 else sizes[-1:])]
    if layer.points * layer.kernel_bytes <= MOST_TRANSFORMED_BYTES:
        choices = choices if threads > 1 or layer.tiles <= sizes[-1] else []
        choices += [Blocks(True, 0, block) for block in sizes]
        choices += [Blocks(True, SLICE, block) for block in sizes if layer.can_resume]
    return min(choices, key=lambda blocks: _cost(layer, blocks, cache, threads))


def _cost(layer: Layer, blocks: Blocks, cache: int, threads: int) -> float:
    """Return what traffic and extra work add to a layer's products."""
    points, panels, itemsize = layer.points, layer.panels, layer.itemsize
    count = layer.tiles / min(blocks.block, layer.tiles)
    tiles, sharers = layer.tiles / count, min(threads, MOST_SHARERS, count)
    weights = (points if blocks.transformed else 9) * layer.kernel_bytes / sharers
    slices = max(1.0, layer.in_channels / blocks.slice) if blocks.slice else 1.0
    inputs = points * tiles * layer.in_channels * itemsize / slices
    accumulators = points * tiles * layer.width * itemsize * (panels if blocks.slice else 1)
    pixels = tiles * layer.side**2 * itemsize * (1.5 * layer.in_channels + panels * layer.width)
    held = inputs + accumulators + (0 if blocks.transformed else (layer.side + 2) * layer.kernel_bytes / panels)
    work = layer.block_cost(blocks.transformed) * slices
    if blocks.slice:
        traffic = miss_rate(held + (weights + pixels) / slices, cache) * 2 * held * slices
        work += 2 * costs.KEPT_BYTE * accumulators * slices
    else:
        traffic = miss_rate(held + (weights + pixels / 2) / panels, cache) * inputs * (panels + 2)
    traffic += miss_rate(held + weights + pixels, cache) * weights
    if blocks.transformed:
        written = 2 * points * layer.kernel_bytes
        return count * work + layer.transform_cost + byte_cost(threads) * (count * traffic + written)
    return count * (work + byte_cost(threads) * traffic)
