"""The operators that prepare columns for a tabular model."""

from math import prod

import numpy as np

from ...errors import InputError, ModelError, printable, show_shape
from ...graph import Array, Node
from ...lowering import typed
from ...lowering.elementwise import select
from ...lowering.reduce import REDUCE_MAX, REDUCE_SIZES, REDUCE_SQUARES, reduced
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT32, INT64, Tensor, known
from ..base import REQUIRED, Type
from ..checks import check_index_type, check_range, checked_shape, choice
from .base import LIST_TYPES, Tabular, constant, table_shape


def _check_columns(x: Tensor, *lists: Array) -> None:
    """Check that each list has one value for all the columns of `x`, or one for each."""
    if x.dtype.kind not in "fiu" or x.dtype not in typed.TYPE_NAMES or not x.ndim:
        raise InputError(f"expected rows of numbers, got {x.dtype} of shape {show_shape(x.shape)}")
    for values in lists:
        if values.size not in (1, x.shape[-1]):
            raise InputError(f"input has {x.shape[-1]} features, but the model expects {values.size}")


class Scaler(Tabular):
    names = ("ai.onnx.ml.Scaler",)
    attributes = {"offset": REQUIRED, "scale": REQUIRED}
    takes_deferred = True
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.offset, self.scale = self.listed("offset"), self.listed("scale")

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        _check_columns(x, self.offset, self.scale)
        dtype = x.dtype if x.dtype == typed.DOUBLE else FLOAT
        y = typed.cast(builder, x, dtype)
        for operation, values in ("sub", self.offset), ("mul", self.scale):
            y = typed.binary(builder, operation, y, typed.cast(builder, constant(values), dtype))
        return typed.cast(builder, y, FLOAT)


class Imputer(Tabular):
    names = ("ai.onnx.ml.Imputer",)
    attributes = {
        **{"imputed_value_floats": (), "replaced_value_float": 0.0},
        **{"imputed_value_int64s": (), "replaced_value_int64": 0},
    }

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        kind = self.one_of("imputed_value_floats", "imputed_value_int64s").rpartition("_")[2]
        self.values = self.listed(f"imputed_value_{kind}", LIST_TYPES[kind])
        self.missing = self.attrs[f"replaced_value_{kind[:-1]}"]

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        _check_columns(x, self.values)
        if self.missing == self.missing:
            is_missing = typed.with_number(builder, "equal", x, self.missing)
        else:
            is_missing = typed.binary(builder, "not_equal", x, x)
        return select(builder, is_missing, typed.cast(builder, constant(self.values), x.dtype), x)


class Binarizer(Tabular):
    names = ("ai.onnx.ml.Binarizer",)
    attributes = {"threshold": 0.0}

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        _check_columns(x)
        values = x if x.dtype.kind == "f" else typed.cast(builder, x, typed.DOUBLE)
        is_above = typed.binary(builder, "less", typed.scalar(self.attrs["threshold"], values.dtype), values)
        return typed.cast(builder, is_above, x.dtype)


class Normalizer(Tabular):
    names = ("ai.onnx.ml.Normalizer",)
    attributes = {"norm": "MAX"}
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.norm = choice(self.attrs, "norm", "MAX", "L1", "L2")

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        table_shape(x)
        x = builder.stored(typed.cast(builder, x, FLOAT))
        if 0 in x.shape:
            return x
        kind = {"MAX": REDUCE_MAX, "L1": REDUCE_SIZES, "L2": REDUCE_SQUARES}[self.norm]
        norms = reduced(builder, kind, x, (x.ndim - 1,), root=self.norm == "L2")
        is_zero = typed.with_number(builder, "equal", norms, 0)
        return typed.binary(builder, "div", x, select(builder, is_zero, typed.scalar(1, FLOAT), norms))


class ArrayFeatureExtractor(Tabular):
    names = ("ai.onnx.ml.ArrayFeatureExtractor",)
    takes_strings = True
    arity = (2, 2)

    def infer(self, x: Tensor, indices: Tensor) -> Type:
        check_index_type(indices)
        if not x.ndim:
            raise InputError("a scalar has no features")
        return x.dtype, (*(x.shape[:-1] or (1,)), indices.size)

    def evaluate(self, x: Array, indices: Array) -> Array:
        check_range("feature", indices, x.shape[-1])
        return np.atleast_2d(x).take(indices.ravel().astype(np.intp), -1)

    def plan(self, builder: Builder, x: Tensor, indices: Tensor) -> "Tensor | list[Tensor]":
        from ..gather import Gather
        from ..shape import reshaped

        self.infer(x, indices)
        if indices.is_known:
            check_range("feature", indices.data, x.shape[-1])
        gather = Gather(Node("Gather", self.node.inputs, self.node.outputs, {"axis": -1}))
        rows = x if x.ndim > 1 else x.broadcast((1, *x.shape))
        listed = known(indices.data.ravel()) if indices.is_known else reshaped(builder, indices, (indices.size,))
        return gather.plan(builder, rows, listed)


class FeatureVectorizer(Tabular):
    names = ("ai.onnx.ml.FeatureVectorizer",)
    attributes = {"inputdimensions": REQUIRED}
    arity = (1, None)
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.widths = self.listed("inputdimensions", INT64, len(node.inputs)).tolist()
        if min(self.widths) < 0:
            raise ModelError("inputdimensions cannot be negative")

    def plan(self, builder: Builder, *inputs: Tensor) -> Tensor:
        from ..shape import reshaped

        rows = [x.shape[0] if x.ndim > 1 else 1 for x in inputs]
        if any(count != rows[0] for count in rows) or any(x.dtype.kind not in "fiu" for x in inputs):
            raise InputError("its inputs must be numbers, with as many rows each")
        y, start = builder.new(FLOAT, checked_shape((rows[0], sum(self.widths)))), 0
        for x, width in zip(inputs, self.widths, strict=True):
            table = reshaped(builder, x, (rows[0], prod(x.shape[1:] if x.ndim > 1 else x.shape)))
            filled = min(width, table.shape[1])
            builder.write(typed.cast(builder, table.narrow(1, 0, filled), FLOAT), y.narrow(1, start, filled))
            padding = y.narrow(1, start + filled, width - filled)
            builder.write(typed.scalar(0, FLOAT).broadcast(padding.shape), padding)
            start += width
        return y


class OneHotEncoder(Tabular):
    names = ("ai.onnx.ml.OneHotEncoder",)
    attributes = {"cats_int64s": (), "cats_strings": (), "zeros": 1}
    takes_strings = True
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        name = self.one_of("cats_int64s", "cats_strings")
        self.categories = self.listed(name, LIST_TYPES[name[5:]])
        self.places = {category: place for place, category in enumerate(self.categories.tolist())}
        if not self.categories.dtype.hasobject:
            from ...lowering.lookup import SortedTable

            places = np.arange(self.categories.size, dtype=INT32)
            self._table = SortedTable(self.categories, places, -1 if self.attrs["zeros"] else None)

    def infer(self, x: Tensor) -> Type:
        if x.dtype.hasobject != self.categories.dtype.hasobject:
            raise InputError(
                f"its categories are {'numbers' if x.dtype.hasobject else 'strings'}, but its input is not"
            )
        return FLOAT, checked_shape((*x.shape, self.categories.size))

    def evaluate(self, x: Array) -> Array:
        items = x.astype(self.categories.dtype, copy=False).ravel().tolist()
        places = np.array([self.places.get(item, -1) for item in items], np.intp)
        if not self.attrs["zeros"] and (places < 0).any():
            raise InputError(f"{printable(repr(items[places.argmin()]))} is not one of its categories")
        return np.equal(places.reshape(*x.shape, 1), np.arange(self.categories.size))

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        from ...lowering.indexing import positions

        self.infer(x)
        column = self._table.look_up(builder, typed.cast(builder, x, INT64))
        column = column.view((*column.shape, 1), (*column.strides, 0))
        return typed.cast(
            builder, typed.binary(builder, "equal", column, positions(self.categories.size, INT32)), FLOAT
        )
