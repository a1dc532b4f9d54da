"""The forms that passes/masked_rows.py gives to work on the rows that a mask selects."""

import numpy as np

from ..errors import InputError
from ..graph import Array, Node
from ..lowering import typed
from ..lowering.elementwise import select
from ..steps.builder import Builder
from ..steps.tensor import BOOL, Tensor
from .base import REQUIRED, Operator, Type
from .checks import check_index_type, check_tensor
from .gather import tuple_index
from .shape import reshaped

MOST_WASTED = 1 << 21
"""The most elements, summed over all the nodes that follow, that are computed whether or not a mask selects them."""


class MaskedRows(Operator):
    """Takes a mask and tensors. Gives a bool for each row, and rows of each tensor, of which `x[mask]` are the true.

    It gives all the rows, as views, if they are few floats and their ranks allow it. No shape then depends on the mask.
    The rows of tensor i need at least `least_ranks[i]` axes, and each triple (i, j, n) in `rank_gaps` says that they
    need n more than tensor j's. `readers` counts the nodes that work on them. Otherwise it gives the selected rows.
    """

    names = ("weebill.MaskedRows",)
    attributes = {"least_ranks": REQUIRED, "rank_gaps": REQUIRED, "readers": REQUIRED}
    arity = (2, None)
    dynamic = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.output_types = (BOOL, *range(1, len(node.inputs)))

    def evaluate(self, mask: Array, *tensors: Array) -> list[Array]:
        for x in mask, *tensors:
            check_tensor(x)
        if not 0 < mask.ndim <= min([x.ndim for x in tensors]):
            raise InputError(f"a mask of {mask.ndim} dimensions does not fit its data")
        places = np.argwhere(mask)
        return [np.ones(len(places), BOOL), *[x[tuple_index(x.shape, places)] for x in tensors]]

    def plan_fixed(self, builder: Builder, mask: Tensor, *tensors: Tensor) -> list[Tensor] | None:
        if mask.dtype != BOOL or not mask.ndim or not self._allows([x.ndim - mask.ndim + 1 for x in tensors]):
            return None
        if any(x.dtype.kind != "f" or 0 in x.shape or x.shape[: mask.ndim] != mask.shape for x in tensors):
            return None
        if sum([x.size for x in tensors]) * self.attrs["readers"] > MOST_WASTED:
            return None
        return [reshaped(builder, builder.stored(x), (mask.size, *x.shape[mask.ndim :])) for x in (mask, *tensors)]

    def _allows(self, ranks: list[int]) -> bool:
        gaps = self.attrs["rank_gaps"]
        if any(rank < least for rank, least in zip(ranks, self.attrs["least_ranks"], strict=True)):
            return False
        return all(ranks[i] - ranks[j] == gap for i, j, gap in zip(gaps[::3], gaps[1::3], gaps[2::3], strict=True))


class KeptIndices(Operator):
    """Takes indices and a bool for each of their rows. The other rows become 0, so that they cannot be out of range."""

    names = ("weebill.KeptIndices",)
    arity = (2, 2)

    def infer(self, indices: Tensor, kept: Tensor) -> Type:
        check_index_type(indices)
        return indices.dtype, indices.shape

    def evaluate(self, indices: Array, kept: Array) -> Array:
        return np.asarray((indices.T * kept).T)

    def plan(self, builder: Builder, indices: Tensor, kept: Tensor) -> Tensor:
        self.infer(indices, kept)
        if 0 in indices.shape:
            return indices
        column = reshaped(builder, kept, (*kept.shape, *[1] * (indices.ndim - 1)))
        return select(builder, column, indices, typed.scalar(0, indices.dtype))
