"""The operators that prepare columns for a tabular model, and that present its results."""

from math import prod
from typing import Any

import numpy as np

from ...dtypes import STRING, boxed, container, unboxed
from ...errors import InputError, ModelError, printable, show_shape
from ...graph import Array, Node
from ...steps.tensor import FLOAT, INT64, Tensor
from ...system.memory import require
from ..base import REQUIRED, Editor, Type
from ..checks import checked_shape, choice
from ..gather import check_index_type
from .base import Tabular, table_shape

_TYPES = {"strings": STRING, "int64s": INT64, "floats": FLOAT, "tensor": None}
_DEFAULTS = {"default_string": "_Unused", "default_int64": -1}
_ENTRY_BYTES = 100
"""Of a number in a dict."""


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
        self.values = self.listed(f"imputed_value_{kind}", _TYPES[kind])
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
        for index in indices[(indices < 0) | (indices >= x.shape[-1])][:1]:
            raise InputError(f"index {index} is out of range for {x.shape[-1]} features")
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
        self.categories = self.listed(name, _TYPES[name[5:]])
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


class _Lookup:
    """Maps each element through a dict. Every NaN is one key."""

    def __init__(self, keys: Array, values: Array, default: Any) -> None:
        if keys.size != values.size:
            raise ModelError(f"it has {keys.size} keys, but {values.size} values")
        self.table = dict(zip(self.items(keys), values.tolist(), strict=True))
        self.strings, self.dtype, self.default = keys.dtype.hasobject, values.dtype, default

    @staticmethod
    def items(x: Array) -> list[Any]:
        items: list[Any] = x.ravel().tolist()
        return [item if item == item else None for item in items] if x.dtype.kind == "f" else items

    def __call__(self, x: Array) -> Array:
        if x.dtype.hasobject != self.strings:
            raise InputError(f"its keys are {'strings' if self.strings else 'numbers'}, but its input is not")
        find, default = self.table.get, self.default
        y = np.array([find(item, default) for item in self.items(x)], self.dtype)
        return y if x.ndim == 1 else y.reshape(x.shape)


class CategoryMapper(Tabular):
    names = ("ai.onnx.ml.CategoryMapper",)
    attributes = {"cats_int64s": (), "cats_strings": (), **_DEFAULTS}
    dynamic = True
    output_types = (None,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        numbers, names = self.listed("cats_int64s", INT64), self.listed("cats_strings", STRING)
        self.named = _Lookup(numbers, names, self.attrs["default_string"])
        self.numbered = _Lookup(names, numbers, self.attrs["default_int64"])

    def evaluate(self, x: Array) -> Array:
        return self.numbered(x) if x.dtype.hasobject else self.named(x)


class LabelEncoder(Tabular):
    names = ("ai.onnx.ml.LabelEncoder",)
    attributes = {
        **{f"{side}_{kind}": () for side in ("keys", "values") for kind in _TYPES},
        **{**_DEFAULTS, "default_float": -0.0, "default_tensor": ()},
    }
    dynamic = True

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if "classes_strings" in node.attrs:
            names = node.attrs.pop("classes_strings")
            node.op = CategoryMapper.names[0]
            node.attrs |= {"cats_strings": names, "cats_int64s": tuple(range(len(names)))}
        return [node]

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        keys, values = (self._side(side) for side in ("keys", "values"))
        default = self.attrs[{"O": "default_string", "f": "default_float"}.get(values.dtype.kind, "default_int64")]
        if len(self.attrs["default_tensor"]):
            default = self.listed("default_tensor", values.dtype, 1).item()
        self.evaluate = self.present = _Lookup(keys, values, default)
        self.output_types = (values.dtype,)

    def _side(self, side: str) -> Array:
        name = self.one_of(*[f"{side}_{kind}" for kind in _TYPES])
        return self.listed(name, _TYPES[name.partition("_")[2]])


class ZipMap(Tabular):
    names = ("ai.onnx.ml.ZipMap",)
    attributes = {"classlabels_int64s": (), "classlabels_strings": ()}
    dynamic = True
    output_types = (None,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        name = self.one_of(*self.attributes)
        self.labels = self.listed(name, _TYPES[name.partition("_")[2]]).tolist()

    def present(self, x: Array) -> list[dict[Any, float]]:
        labels = self.labels
        if x.shape[1:] != (len(labels),) or x.dtype.kind != "f":
            x = x.reshape(table_shape(x, len(labels))).astype(FLOAT)
        if x.size > 1 << 16:
            require(_ENTRY_BYTES * x.size, "the maps", _ENTRY_BYTES * x.size)
        return [dict(zip(labels, row)) for row in x.tolist()]  # noqa: B905 (the lengths are checked)

    def evaluate(self, x: Array) -> Array:
        return boxed(self.present(x))


class DictVectorizer(Tabular):
    names = ("ai.onnx.ml.DictVectorizer",)
    attributes = {"int64_vocabulary": (), "string_vocabulary": ()}
    dynamic = True
    output_types = (None,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        name = self.one_of(*self.attributes)
        self.keys = self.listed(name, STRING if "string" in name else INT64).tolist()

    def evaluate(self, x: Array) -> Array:
        items, dtype = _entries(x)
        absent = "" if dtype.hasobject else 0
        return np.array([[items.get(key, absent) for key in self.keys]], dtype)


class CastMap(Tabular):
    names = ("ai.onnx.ml.CastMap",)
    attributes = {"cast_to": "TO_FLOAT", "map_form": "DENSE", "max_map": 1}
    dynamic = True

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.dense = choice(self.attrs, "map_form", "DENSE", "SPARSE") == "DENSE"
        self.dtype = _TYPES[choice(self.attrs, "cast_to", "TO_FLOAT", "TO_INT64", "TO_STRING")[3:].lower() + "s"]
        self.output_types = (self.dtype,)

    def evaluate(self, x: Array) -> Array:
        items, dtype = _entries(x)
        count = len(items) if self.dense else checked_shape([self.attrs["max_map"]])[0]
        require(_ENTRY_BYTES * count, "the result", 0)
        values = [items.get(key) for key in (sorted(items) if self.dense else range(count))]
        if self.dtype == STRING:
            return np.array([["0.f" if v is None else v if dtype.hasobject else f"{v:f}" for v in values]], STRING)
        return np.array([[0 if value is None else value for value in values]], STRING).astype(self.dtype)


def _entries(x: Array) -> tuple[dict[Any, Any], Any]:
    """A map that a model is given, and the type of its values."""
    items = unboxed(x)
    if type(items) is not dict:
        raise InputError("it takes a map")
    return items, (container(x.dtype) or (FLOAT,))[-1]
