"""The right operand of a GEMM: which configuration multiplies by it, and how it is prepacked for that one.

pyx/simd/meson.build has the table of configurations. Each format of weights has a function that gives a `Matrix`: here
for floats and int8, and in packed.py for "weight_only" and "int8_blocks".
"""

from collections.abc import Callable
from math import prod

import numpy as np

from .._kernels.stream import WEIGHTS_REDUCED_RANGE, GemmConfig, Isa
from ..graph import Array, DType, Node, Shape
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.deferred import Deferred
from ..steps.tensor import HALF, INT32, Tensor, derive, known, pinned
from .layouts import ColumnSums, Panels


class MatrixFormat(NamedTuple):
    """What a kernel must know of B. `struct gemm_call` in pyx/simd/gemm.h explains the fields."""

    name: str
    """The name of a product by it, in a profile."""
    depth: int
    columns: int
    width: int
    bits: int
    column_bytes: int = 0
    block: int = 0
    """The rows that share a scale, or 0 for all."""
    zero_bytes: int = 0
    traits: int = 0
    strides: Shape | None = None
    """These are the strides of the rows and the columns, if B is not prepacked."""
    half_scales: bool = False


class Matrix(NamedTuple):
    """A matrix, or a `stack` of them. The strides between prepacked ones count columns."""

    config: GemmConfig
    format: MatrixFormat
    values: Tensor
    scales: Tensor | None = None
    zeros: Tensor | None = None
    sums: Tensor | None = None
    stack: Shape = ()
    stack_strides: Shape = ()

    @property
    def operands(self) -> tuple[Tensor | None, ...]:
        """Return the tensors in the order in which `point_at_panel` in pyx/simd/gemm.pxd reads them."""
        return self.values, self.scales, self.zeros, self.sums


class DeferredWeights(Deferred):
    """Float32 weights that the model holds in fewer bits.

    A GEMM calls `unpack`, which adds a step that writes their panels into the arena. Any other method takes `floats`,
    which are ordinary constant weights.
    """

    __slots__ = ("floats", "unpack")

    def __init__(self, node: Node | None, floats: Tensor, unpack: Callable[[], Tensor]) -> None:
        super().__init__(node)
        self.floats, self.unpack = floats, unpack

    def emit(self, builder: Builder, tensor: Tensor, destination: Tensor | None) -> Tensor:
        return builder.stored(self.floats)


def constant_weights(weights: Tensor) -> Tensor:
    """Return weights in a form that `Builder.packed` prepacks just once, if they are constant."""
    return weights.deferred.floats if isinstance(weights.deferred, DeferredWeights) else weights


def float_config(isa: Isa, dtype: DType) -> GemmConfig:
    return isa.gemm("float16" if dtype == HALF else "float32")


def int8_config(isa: Isa, traits: int) -> GemmConfig:
    """Return the fastest configuration that is exact for weights with these traits."""
    config = isa.gemm("int8")
    return config.reduced_range if config.reduced_range and traits & WEIGHTS_REDUCED_RANGE else config


def _stack_strides(stack: Shape, columns: int) -> Shape:
    return tuple([prod(stack[axis + 1 :]) * columns for axis in range(len(stack))])


def row_panel_width(config: GemmConfig, columns: int) -> int:
    """Return the width of panels that mostly meet one row, whose microkernel takes only the widest."""
    return config.panel_width(min(pinned(columns), config.nr))


def float_matrix(builder: Builder, b: Tensor, view: Shape, order: Shape, for_one_row: bool = False) -> Matrix:
    """Prepack weights that, reshaped to `view` and transposed by `order`, are a stack of matrices."""
    *stack, depth, columns = [view[axis] for axis in order]
    dtype, config = b.dtype, float_config(builder.isa, b.dtype)
    width = row_panel_width(config, columns) if for_one_row else config.panel_width(columns)
    values = builder.packed(b, Panels(width, depth, columns, view, order, dtype))
    form = MatrixFormat("matmul", depth, columns, width, 8 * dtype.itemsize, depth * dtype.itemsize)
    strides = _stack_strides(tuple(stack), values.shape[1] * width)
    return Matrix(config, form, values, stack=tuple(stack), stack_strides=strides)


def strided_matrix(builder: Builder, b: Tensor) -> Matrix:
    """Describe float32 that is computed in the run, whose rows or columns are dense. The kernel packs it as it goes."""
    config, (depth, columns) = builder.isa.gemm("float32"), b.shape[-2:]
    form = MatrixFormat("matmul", depth, columns, derive(config.panel_width, columns), 32, strides=b.strides[-2:])
    return Matrix(config, form, b, stack=b.shape[:-2], stack_strides=b.strides[:-2])


def int8_panels(config: GemmConfig, dtype: DType, view: Shape, order: Shape) -> Panels:
    """Return the layout of weights whose axes, after `view` and `order`, run over matrices, taps, rows and columns."""
    _, taps, rows, columns = [view[axis] for axis in order]
    width, halved = config.panel_width(columns), config.lanes if config.halved else 0
    return Panels(width, taps * rows, columns, view, order, dtype, config.kr, taps, (), dtype.kind == "u", halved)


def int8_matrix(
    builder: Builder,
    config: GemmConfig,
    panels: Panels,
    weights: Tensor,
    scales: Tensor | None,
    zero_point: Tensor | None,
    channels: int,
    traits: int,
) -> Matrix:
    """Prepack int8 or uint8 weights. There is a scale for each of `channels`, and a zero point for each or for all."""
    channels, shift = pinned(channels), 128 if panels.flips else 0

    def signed(given: "Array | None") -> Array:
        return (np.zeros(1, INT32) if given is None else given.astype(INT32).reshape(-1)) - shift

    zeros: Tensor | None
    if zero_point is None or zero_point.is_known:
        points = signed(None if zero_point is None else zero_point.data)
        zeros = known(np.broadcast_to(points, channels)) if points.any() else None
    else:
        zeros = builder.new(INT32, (channels,))
        builder.numpy(lambda given: np.broadcast_to(signed(given), channels), [zero_point], [zeros])
    # The sums come first, while the weights still have their source.
    sums = builder.packed(weights, ColumnSums(panels))
    values = builder.packed(weights, panels)
    form = MatrixFormat("int8 matmul", panels.depth, panels.columns, panels.width, 8, values.shape[2], 0, 4, traits)
    return Matrix(config, form, values, scales, zeros, sums)


def int8_stack(
    builder: Builder, b: Tensor, transposed: bool, scales: Tensor | None, zero_point: Tensor | None, traits: int
) -> Matrix:
    """Prepack the right operand of an int8 MatMul, whose last two axes may be `transposed`."""
    config, stack = int8_config(builder.isa, traits), b.shape[:-2]
    view, order = (prod(stack), 1, *b.shape[-2:]), (0, 1, 3, 2) if transposed else (0, 1, 2, 3)
    panels = int8_panels(config, b.dtype, view, order)
    matrix = int8_matrix(builder, config, panels, b, scales, zero_point, panels.columns, traits)
    return matrix._replace(stack=stack, stack_strides=_stack_strides(stack, matrix.values.shape[1] * panels.width))
