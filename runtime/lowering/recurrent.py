"""Plans a recurrent layer as one product for all its inputs, and a kernel that walks the steps."""

import numpy as np

from .._kernels.matmul import CELL_SCALED_TANH, CELL_SOFTSIGN, CELL_THRESHOLDED_RELU, Recurrence
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, Tensor, known
from .gemm import Matrix, float_matrix, int8_matrix, int8_panels, row_panel_width
from .matmul import DeferredMatMul, pack_activations
from .quantize import fit_range

SCALED_TANH, SOFTSIGN, THRESHOLDED_RELU = CELL_SCALED_TANH, CELL_SOFTSIGN, CELL_THRESHOLDED_RELU
"""Only cells have these activations. The others are those of functions.py."""


class Cell(NamedTuple):
    """What a step computes, in the terms of ONNX's attributes."""

    gates: int
    states: int
    reverse: bool
    linear_before_reset: bool
    input_forget: bool
    clip: float
    activations: tuple[tuple[int, float, float], ...]


class Projection(NamedTuple):
    """The input's products with its weights, and the weights by which each step multiplies the hidden state."""

    products: Tensor
    """The products are [steps, batch, directions * gates * size]."""
    recurrent_weights: Matrix


class Int8Weights(NamedTuple):
    """Weights of [directions, depth, columns], with a scale and a zero point that are [directions, columns]."""

    values: Tensor
    scales: Tensor
    zero_points: Tensor


class Operands(NamedTuple):
    """The kernel's operands before the recurrent weights, in its order. All are dense."""

    sequence: Tensor | None
    """This is every hidden state, as [steps, directions, batch, size]."""
    hidden: Tensor
    """The states are [directions, batch, size], and are updated in place."""
    cell: Tensor | None
    projected: Tensor
    biases: Tensor | None
    peepholes: Tensor | None
    lengths: Tensor | None


def _product(builder: Builder, x: Tensor, w: Matrix, *quantization: Tensor) -> Tensor:
    y = Tensor(FLOAT, (*x.shape[:-1], w.format.columns))
    y.deferred = DeferredMatMul(builder, x, w, *quantization)
    return builder.dense(y)


def project(builder: Builder, cell: Cell, x: Tensor, w: Tensor, r: Tensor) -> Projection:
    """Multiply the input by float weights of [directions, gates * size, depth]."""
    directions, columns, size = r.shape
    products = _product(builder, builder.dense(x), float_matrix(builder, w, (directions * columns, w.shape[2]), (1, 0)))
    # A GRU that resets its state first has to multiply for one gate at a time.
    matrices = cell.gates if cell.gates == 3 and not cell.linear_before_reset else 1
    view = directions * matrices, columns // matrices, size
    return Projection(products, float_matrix(builder, r, view, (0, 2, 1), for_one_row=True))


def project_int8(builder: Builder, x: Tensor, w: Int8Weights, r: Int8Weights) -> Projection:
    """Multiply the input, which is quantized dynamically as one tensor, by int8 weights."""
    config, (directions, depth, columns) = builder.isa.gemm("int8"), w.values.shape
    channels, size = directions * columns, r.values.shape[1]
    # The directions' input weights stand side by side, as one matrix.
    joined = int8_panels(config, w.values.dtype, (1, 1, depth, channels), (0, 1, 2, 3))
    joined = joined._replace(view=w.values.shape, order=(1, 0, 2))
    stacked = int8_panels(config, r.values.dtype, (directions, 1, size, columns), (0, 1, 2, 3))
    stacked = stacked._replace(width=row_panel_width(config, columns))
    first, second = (
        int8_matrix(builder, config, panels, values, builder.dense(scales), zero_points, channels, 0)
        for panels, (values, scales, zero_points) in ((joined, w), (stacked, r))
    )
    scale, zero_point = fit_range(builder, x)
    packed = pack_activations(builder, config, x, scale=scale, zero=zero_point)
    return Projection(_product(builder, packed, first, scale, zero_point), second)


def recur(
    builder: Builder,
    cell: Cell,
    projection: Projection,
    initial: list[Tensor | None],
    keeps_sequence: bool,
    *,
    biases: Tensor | None,
    peepholes: Tensor | None,
    lengths: Tensor | None,
) -> list[Tensor]:
    """Plan the steps, and return the sequence and the last states."""
    projected, r = projection
    (steps, batch, columns), size = projected.shape, r.format.depth
    directions = columns // (cell.gates * size)
    states = [builder.new(FLOAT, (directions, batch, size)) for _ in range(cell.states)]
    for state, given in zip(states, initial, strict=False):
        builder.write(given or known(np.zeros((), FLOAT)).broadcast(state.shape), state)
    sequence = builder.new(FLOAT, (steps, directions, batch, size))
    biases, peepholes, lengths = (x and builder.dense(x) for x in (biases, peepholes, lengths))
    cell_state = states[1] if cell.states > 1 else None
    operands = Operands(
        sequence if keeps_sequence else None, states[0], cell_state, projected, biases, peepholes, lengths
    )
    kernel = builder.descriptor(Recurrence, r.config, (steps, directions, batch), r.format, cell)
    builder.step(kernel, *operands, *r.operands)
    return [sequence, *states]
