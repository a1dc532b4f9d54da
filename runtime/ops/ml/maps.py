"""The tabular operators that look values up by key, and those that take or give a map."""

from typing import Any

import numpy as np

from ...dtypes import STRING, boxed, container, unboxed
from ...errors import InputError, ModelError
from ...graph import Array, Node
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor
from ...system.memory import require
from ..base import Editor, Type
from ..checks import checked_shape, choice
from .base import LIST_TYPES, Tabular, table_shape

_DEFAULTS = {"default_string": "_Unused", "default_int64": -1}
_ENTRY_BYTES = 100
"""A number in a dict takes about so many bytes."""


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
        **{f"{side}_{kind}": () for side in ("keys", "values") for kind in LIST_TYPES},
        **{**_DEFAULTS, "default_float": -0.0, "default_tensor": ()},
    }
    takes_deferred = takes_strings = True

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
        self.evaluate = _Lookup(keys, values, default)
        self.output_types = (values.dtype,)
        self.dynamic = keys.dtype.hasobject or values.dtype.hasobject
        if self.dynamic:
            self.present = self.evaluate
        else:
            from ...lowering.lookup import SortedTable

            self._table = SortedTable(keys, values, default)
        self.dtype = values.dtype

    def infer(self, x: Tensor) -> Type:
        return self.dtype, x.shape

    def plan(self, builder: Builder, x: Tensor) -> Tensor:
        return self._table.look_up(builder, x)

    def _side(self, side: str) -> Array:
        name = self.one_of(*[f"{side}_{kind}" for kind in LIST_TYPES])
        return self.listed(name, LIST_TYPES[name.partition("_")[2]])


class ZipMap(Tabular):
    names = ("ai.onnx.ml.ZipMap",)
    attributes = {"classlabels_int64s": (), "classlabels_strings": ()}
    dynamic = True
    output_types = (None,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        name = self.one_of(*self.attributes)
        self.labels = self.listed(name, LIST_TYPES[name.partition("_")[2]]).tolist()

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
        self.dtype = LIST_TYPES[choice(self.attrs, "cast_to", "TO_FLOAT", "TO_INT64", "TO_STRING")[3:].lower() + "s"]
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
    """Return a map that a model is given, and the type of its values."""
    items = unboxed(x)
    if type(items) is not dict:
        raise InputError("it takes a map")
    return items, (container(x.dtype) or (FLOAT,))[-1]
