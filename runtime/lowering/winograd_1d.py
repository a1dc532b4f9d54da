"""Long 1-D convolutions by Winograd's F(4, 5): about half the products.

A kernel is cut into pieces of four taps, of which the last may have a fifth. A piece without its first tap is zero at
the point 0, and one without a fifth at infinity. So four outputs take 6 products for 3 taps, 8 for 5 and 13 for 7.
"""

import numpy as np

from ..graph import Array, DType, Shape
from ..records import NamedTuple
from ..steps.tensor import FLOAT
from .layouts import Panels

# The finite points but 0, each with the factor that the transforms in simd/winograd_1d.c leave to the weights.
_POINTS = (1, -2 / 9), (-1, -2 / 9), (2, 1 / 90), (-2, 1 / 90), (0.5, 32 / 45), (-0.5, 32 / 45)


def cut(taps: int) -> tuple[int, tuple[tuple[int, int], ...]]:
    """Return how many zeros go before the kernel, and for each point the first and the count of its nonzero pieces."""
    shift = int(taps % 4 != 1)
    count = (taps + shift + 2) // 4
    return shift, ((shift, count - shift), *[(0, count)] * len(_POINTS), (count - 1, int((taps + shift) % 4 == 1)))


class Transformed1d(NamedTuple):
    """One matrix, whose rows run over the points, the pieces at each, and the input channels."""

    width: int

    def _panels(self, shape: Shape) -> Panels:
        depth = shape[1] * sum([count for _, count in cut(shape[2])[1]])
        return Panels(self.width, depth, shape[0], (depth, shape[0]), (0, 1))

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        return self._panels(shape).packed_type(shape)

    def pack(self, source: Array, packed: Array) -> None:
        out_channels, in_channels, taps = source.shape
        shift, pieces = cut(taps)
        kernel = np.zeros((4 * pieces[1][1] + 1, in_channels, out_channels), FLOAT)
        kernel[shift : shift + taps] = source.T
        matrices = [kernel[4 * shift : -1 : 4]]
        for point, factor in _POINTS:
            powers = factor * np.float32(point) ** np.arange(5, dtype=FLOAT)
            matrices.append(np.einsum("k,pktg->ptg", powers[:4], kernel[:-1].reshape(-1, 4, in_channels, out_channels)))
            matrices[-1][-1] += powers[4] * kernel[-1]
        matrices.append(kernel[len(kernel) - pieces[-1][1] :])
        self._panels(source.shape).pack(np.concatenate(matrices), packed)
