"""The operators that prepare columns for a tabular model."""

from math import prod
from typing import Any

import numpy as np

from ...errors import InputError, ModelError, printable, show_shape
from ...graph import Array, Node
from ...steps.tensor import FLOAT, INT64, Tensor
from ..base import REQUIRED, Type
from ..checks import check_index_type, check_range, checked_shape, choice
from .base import LIST_TYPES, Tabular, table_shape


def _check_columns(x: Tensor, *lists: Array) -> None:
    """Each list has one value for all columns, or one for each."""
    if x.dtype.kind not in "fiu" or not x.ndim:
        raise InputError(f"expected rows of numbers, got {x.dtype} of shape {show_shape(x.shape)}")
    for values in lists:
        if values.size not in (1, x.shape[-1]):
            raise InputError(f"input has {x.shape[-1]} features, but the model expects {values.size}")


class Scaler(Tabular):
    names = ("ai.onnx.ml.Scaler",)
    attributes = {"offset": REQUIRED, "scale": REQUIRED}
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.offset, self.scale = self.listed("offset"), self.listed("scale")

    def infer(self, x: Tensor) -> Type:
        _check_columns(x, self.offset, self.scale)
        return FLOAT, x.shape

    def evaluate(self, x: Array) -> Any:
        return ((x if x.dtype.kind == "f" else x.astype(FLOAT)) - self.offset) * self.scale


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

    def infer(self, x: Tensor) -> Type:
        _check_columns(x, self.values)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Array:
        return np.where(x == self.missing if self.missing == self.missing else x != x, self.values, x)


class Binarizer(Tabular):
    names = ("ai.onnx.ml.Binarizer",)
    attributes = {"threshold": 0.0}

    def infer(self, x: Tensor) -> Type:
        _check_columns(x)
        return x.dtype, x.shape

    def evaluate(self, x: Array) -> Any:
        return x > self.attrs["threshold"]


class Normalizer(Tabular):
    names = ("ai.onnx.ml.Normalizer",)
    attributes = {"norm": "MAX"}
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.norm = choice(self.attrs, "norm", "MAX", "L1", "L2")

    def infer(self, x: Tensor) -> Type:
        table_shape(x)
        return FLOAT, x.shape

    def evaluate(self, x: Array) -> Any:
        x = x.astype(FLOAT, copy=False)
        norms = x.max(-1, keepdims=True) if self.norm == "MAX" else np.linalg.norm(x, int(self.norm[1]), -1, True)
        return x / np.where(norms == 0, 1, norms)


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

    def infer(self, *inputs: Tensor) -> Type:
        rows = [x.shape[0] if x.ndim > 1 else 1 for x in inputs]
        if any(count != rows[0] for count in rows) or any(x.dtype.kind not in "fiu" for x in inputs):
            raise InputError("its inputs must be numbers, with as many rows each")
        return FLOAT, checked_shape((rows[0], sum(self.widths)))

    def evaluate(self, *inputs: Array) -> Array:
        tables = [x.reshape(len(x), prod(x.shape[1:])) for x in map(np.atleast_2d, inputs)]
        pairs = zip(tables, self.widths, strict=True)
        return np.concatenate([np.pad(x[:, :n], ((0, 0), (0, max(0, n - x.shape[1])))) for x, n in pairs], 1)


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
