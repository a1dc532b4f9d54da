"""An LSTM or a GRU as one product for all its inputs, and a kernel that walks the steps."""

from typing import Any, NamedTuple

import numpy as np

from .._kernels.matmul import Recurrence
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, known
from .elementwise import combine
from .functions import ADD
from .gemm import float_matrix


class Cell(NamedTuple):
    gates: int
    states: int
    reverse: bool
    linear_before_reset: bool
    clip: float
    activations: tuple[tuple[int, float, float], ...]


def recur(
    builder: Builder,
    cell: Cell,
    projected: Tensor,
    steps: tuple[int, int],
    weights: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial: list[Tensor | None],
    keeps_sequence: bool,
) -> list[Tensor]:
    """Return the sequence and the last states. `projected` is the input times W, and `steps` its length and batch."""
    (length, batch), (directions, sums, size) = steps, weights.shape
    if bias is not None:
        bias = builder.dense(bias)
        projected = combine(builder, ADD, projected, bias.view((directions, 1, sums), (2 * sums, 0, 1)))
        bias = bias.narrow(1, sums, sums)
    projected = builder.dense(projected)
    states: list[Any] = [builder.new(FLOAT, (directions, batch, size)) for _ in range(cell.states)]
    for state, given in zip(states, initial, strict=False):
        builder.write(given or known(np.zeros((), FLOAT)).broadcast(state.shape), state)

    matrix = float_matrix(builder, weights, (directions * cell.gates, size, size), (0, 2, 1))
    sequence = builder.new(FLOAT, (length, directions, batch, size))
    kernel = builder.descriptor(
        Recurrence, (cell.gates, length, directions, batch, size), matrix.format.width, *cell[2:]
    )
    results = sequence if keeps_sequence else None, *(*states, None)[:2]
    builder.step(kernel, *results, projected, matrix.values, bias, lengths and builder.dense(lengths))
    return [sequence, *states]
