"""The operators that the passes make of a MatMul, Gemm, Gather or Conv whose weights stay narrow."""

from ..errors import InputError, show_shape
from ..graph import Node
from ..lowering.matmul import DeferredMatMul, pack_activations
from ..lowering.packed import Format, config_of, gather_columns, narrow_conv_weights, prepacked
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, HALF, INT64, Tensor
from .base import REQUIRED, Operator
from .checks import check_index_type, checked_shape


def _format(op: Operator) -> Format:
    return Format(*[op.attrs[name] for name in Format._fields])


def _check_left_operand(a: Tensor, depth: int) -> None:
    if a.dtype not in (FLOAT, HALF):
        raise InputError(f"the inputs must be numbers of one type, but are {a.dtype} and {FLOAT}")
    if a.shape[-1:] != (depth,):
        raise InputError(f"cannot multiply {show_shape(a.shape)} by weights of {depth} rows")


class QuantizeBlocks(Operator):
    """Quantizes the input of one or more `PackedMatMul` dynamically, to 8 bits with a scale for each block."""

    names = ("weebill.QuantizeBlocks",)
    attributes = dict.fromkeys(["depth", "bits", "block"], REQUIRED)

    def plan(self, builder: Builder, a: Tensor) -> Tensor:
        _check_left_operand(a, self.attrs["depth"])
        return pack_activations(
            builder, builder.isa.gemm("int8_blocks"), a, block=self.attrs["block"], b_bits=self.attrs["bits"]
        )


class PackedMatMul(Operator):
    """Multiplies by weights that stay float16 or quantized, in a `Format`.

    Its inputs are A, or its `QuantizeBlocks`; the quantized values, the scales and the zero points.
    """

    names = ("weebill.PackedMatMul",)
    attributes = dict.fromkeys(Format._fields, REQUIRED) | Format._field_defaults
    arity = (2, 4)
    weight_inputs = (1, 2, 3)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.form = _format(self)

    def plan(self, builder: Builder, a: Tensor, values: Tensor, *others: Tensor | None) -> Tensor:
        if not self.form.quantizes_input:
            _check_left_operand(a, self.form.depth)
        y = Tensor(FLOAT if self.form.quantizes_input else a.dtype, (*a.shape[:-1], self.form.columns))
        if 0 in y.shape:
            return builder.new(y.dtype, y.shape)
        config = builder.isa.gemm("float16") if a.dtype == HALF else config_of(builder.isa, self.form)
        y.deferred = DeferredMatMul(builder, a, prepacked(builder, config, self.form, values, *others))
        return y


class PackedGather(Operator):
    """Inputs: the indices, and the constants of a transposed matrix. With `tied`, a product reads those too."""

    names = ("weebill.PackedGather",)
    attributes = {**PackedMatMul.attributes, "tied": False}
    arity = (2, 4)
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.form = _format(self)
        self.weight_inputs = PackedMatMul.weight_inputs if self.attrs["tied"] else ()

    def plan(self, builder: Builder, indices: Tensor, values: Tensor, *others: Tensor | None) -> Tensor:
        check_index_type(indices)
        checked_shape((*indices.shape, self.form.depth))
        if indices.dtype.itemsize < 4:
            narrow, indices = indices, builder.new(INT64, indices.shape)
            builder.numpy(lambda x: x.astype(INT64), [narrow], [indices])
        return gather_columns(builder, indices, self.form, self.attrs["tied"], values, *others)


class PackedWeights(Operator):
    """Gives a convolution its weights, of this `shape`. It takes the values, the scales and the zero points."""

    names = ("weebill.PackedWeights",)
    attributes = {**PackedMatMul.attributes, "shape": REQUIRED}
    arity = (1, 3)
    weight_inputs = (0, 1, 2)
    output_types = (FLOAT,)

    def plan(self, builder: Builder, *parts: Tensor | None) -> Tensor:
        return narrow_conv_weights(builder, self.node.outputs[0], _format(self), [*parts], self.attrs["shape"])
