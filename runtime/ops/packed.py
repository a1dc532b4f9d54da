"""What the passes make of a MatMul, Gemm, Gather or Conv whose weights stay packed."""

from ..errors import InputError, show_shape
from ..graph import Node
from ..lowering.packed import DeferredPackedMatMul, Format, PackedKernels, gather_columns, multiply_halves, round_rows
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


class RoundRows(Operator):
    """Rounds the input of one or more `PackedMatMul` to 8 bits, with a scale for each block."""

    names = ("weebill.RoundRows",)
    attributes = dict.fromkeys(["depth", "bits", "block"], REQUIRED)

    def plan(self, builder: Builder, a: Tensor) -> Tensor:
        _check_left_operand(a, self.attrs["depth"])
        return round_rows(builder, a, self.attrs["bits"], self.attrs["block"])


class PackedMatMul(Operator):
    """Inputs: A, or its `RoundRows`; the codes, the scales and the zero points."""

    names = ("weebill.PackedMatMul",)
    attributes = dict.fromkeys(Format._fields, REQUIRED) | Format._field_defaults
    arity = (2, 4)
    weight_inputs = (1, 2, 3)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.form = _format(self)

    def plan(self, builder: Builder, a: Tensor, *parts: Tensor | None) -> Tensor:
        if not self.form.rounded:
            _check_left_operand(a, self.form.depth)
        y = Tensor(FLOAT, (*a.shape[:-1], self.form.columns))
        if 0 in y.shape:
            return builder.new(a.dtype, y.shape)
        if a.dtype == HALF and parts[0]:
            return multiply_halves(builder, a, self.form, parts[0])
        y.deferred = DeferredPackedMatMul(builder, a, self.form, [*parts])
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

    def plan(self, builder: Builder, indices: Tensor, *parts: Tensor | None) -> Tensor:
        check_index_type(indices)
        checked_shape((*indices.shape, self.form.depth))
        if indices.dtype.itemsize < 4:
            narrow, indices = indices, builder.new(INT64, indices.shape)
            builder.numpy(lambda x: x.astype(INT64), [narrow], [indices])
        return gather_columns(builder, indices, self.form, [*parts], self.attrs["tied"])


class PackedWeights(Operator):
    """Gives a convolution its weights, of this `shape`. Inputs: the codes, the scales and the zero points."""

    names = ("weebill.PackedWeights",)
    attributes = {**PackedMatMul.attributes, "shape": REQUIRED}
    arity = (1, 3)
    weight_inputs = (0, 1, 2)
    output_types = (FLOAT,)

    def plan(self, builder: Builder, *parts: Tensor | None) -> Tensor:
        return PackedKernels(self.node.outputs[0], _format(self), [*parts], self.attrs["shape"]).tensor(FLOAT)
