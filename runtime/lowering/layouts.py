"""The layout in which the GEMM tile reads weights."""

from math import prod
from typing import NamedTuple

import numpy as np

from ..graph import Array, DType, Shape
from ..steps.tensor import FLOAT


class Panels(NamedTuple):
    """Matrices of `depth` rows by `columns`, each cut into panels `width` columns wide, the last filled with zeros.

    The source is reshaped to `view` and transposed by `order`; its axes then run over matrices, rows and columns.
    A plain [K, N] matrix is `Panels(width, K, N, (K, N), (0, 1))`. It packs to [matrices, panels, depth, width].
    Subnormal weights stay as they are: kernels run with the CPU's flag that reads them as zero.
    """

    width: int
    depth: int
    columns: int
    view: Shape
    order: Shape

    def packed_type(self, shape: Shape) -> tuple[DType, Shape]:
        matrices = prod(self.view) // max(1, self.depth * self.columns)
        return FLOAT, (matrices, -(-self.columns // self.width), self.depth, self.width)

    def pack(self, source: Array, packed: Array) -> None:
        self.fill(source.reshape(self.view).transpose(self.order), packed)

    def fill(self, matrices: Array, packed: Array) -> None:
        """Pack a source that is already transposed."""
        if matrices.shape[-1] != self.columns:
            matrices = matrices.reshape(len(packed), self.depth, self.columns)
        packed[:, -1:, :, (self.columns - 1) % self.width + 1 :] = 0
        # Writing through a view with the source's own axes spares a transposed copy of the whole.
        for panel, start in enumerate(range(0, self.columns, self.width)):
            part = matrices[..., start : start + self.width]
            target = packed[:, panel, :, : part.shape[-1]]
            shaped = target.reshape(part.shape)
            if np.may_share_memory(shaped, packed):
                shaped[...] = part
            else:
                target[...] = part.reshape(target.shape)

    def unpack(self, packed: Array, shape: Shape) -> Array:
        count, panels, depth, width = packed.shape
        matrices = packed.transpose(0, 2, 1, 3).reshape(count, depth, panels * width)[..., : self.columns]
        transposed = matrices.reshape([self.view[axis] for axis in self.order])
        return np.ascontiguousarray(transposed.transpose(np.argsort(self.order))).reshape(shape)


def panel_width(lanes: int, columns: int) -> int:
    """Three vectors make the fastest tile, unless two spare a narrow matrix a last panel of one."""
    vectors = max(1, -(-columns // lanes))
    return lanes * (2 if vectors in (4, 10, 16) else min(vectors, 3))
