"""Sequences and optionals. Each is a boxed list, or a boxed None; an optional that has a value is just that value."""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .. import limits
from ..dtypes import boxed, container, container_type, is_boxed, unboxed
from ..errors import InputError, printable
from ..graph import Array, DType, Node
from ..steps.tensor import BOOL, INT64, Tensor
from ..system.memory import require
from .base import REQUIRED, Operator, axis_index
from .checks import check_tensor, checked_shape, integer, integers
from .concat import Concat
from .control import Body, Loop, Repeating, subgraph


def _items(sequence: Array) -> list[Any]:
    items = unboxed(sequence)
    if type(items) is not list:
        raise InputError("expected a sequence")
    return items


def _sequence(tensors: list[Any]) -> Array:
    for x in tensors[-1:]:
        if is_boxed(x) or x.dtype != tensors[0].dtype:
            raise InputError("a sequence holds tensors of one type")
    return boxed(tensors)


def _position(position: "Array | None", count: int, last: int) -> int:
    place = last if position is None else integer(position, "the position")
    if not -count <= place <= last:
        raise InputError(f"position {place} is out of range for a sequence of {count}")
    return place + count if place < 0 else place


def _holding(kind: str, item: "DType | None" = None, *_: object) -> "DType | None":
    return None if item is None else container_type(kind, item)


def _item_type(holder: "DType | None", *_: object) -> "DType | None":
    parts = None if holder is None else container(holder)
    return parts[-1] if parts else None


def _value_type(optional: "DType | None") -> "DType | None":
    parts = None if optional is None else container(optional)
    return parts[1] if parts and parts[0] == "optional" else optional


class _OnContainers(Operator):
    dynamic = True


class SequenceConstruct(_OnContainers):
    names = ("SequenceConstruct", "SequenceEmpty")
    attributes = {"dtype": 1}
    arity = (0, None)
    output_types = (partial(_holding, "seq"),)

    def evaluate(self, *tensors: Array) -> Array:
        return _sequence([*tensors])


class SequenceInsert(_OnContainers):
    names = ("SequenceInsert",)
    arity = (2, 3)
    output_types = (lambda sequence, x, *_: _holding("seq", x),)

    def evaluate(self, sequence: Array, x: Array, position: "Array | None" = None) -> Array:
        items = _items(sequence).copy()
        _sequence([*items[:1], x])
        items.insert(_position(position, len(items), len(items)), x)
        return boxed(items)


class SequenceErase(_OnContainers):
    names = ("SequenceErase",)
    arity = (1, 2)

    def evaluate(self, sequence: Array, position: "Array | None" = None) -> Array:
        items = _items(sequence).copy()
        del items[_position(position, len(items), len(items) - 1)]
        return boxed(items)


class SequenceAt(_OnContainers):
    names = ("SequenceAt",)
    arity = (2, 2)
    output_types = (_item_type,)

    def evaluate(self, sequence: Array, position: Array) -> Any:
        items = _items(sequence)
        item = items[_position(position, len(items), len(items) - 1)]
        return boxed(item) if type(item) is dict else item


class SequenceLength(_OnContainers):
    names = ("SequenceLength",)
    output_types = (INT64,)

    def evaluate(self, sequence: Array) -> Array:
        return np.array(len(_items(sequence)), INT64)


class SplitToSequence(_OnContainers):
    names = ("SplitToSequence",)
    attributes = {"axis": 0, "keepdims": 1}
    arity = (1, 2)
    output_types = (partial(_holding, "seq"),)

    def evaluate(self, x: Array, split: "Array | None" = None) -> Array:
        check_tensor(x)
        axis = axis_index(self.attrs["axis"], x.ndim)
        if split is None or not split.size:
            split = np.ones((), INT64)
        size, sizes, even = x.shape[axis], integers(split, "split"), not split.ndim
        fits = sizes[0] >= 1 if even else min(sizes) >= 0 and sum(sizes) == size
        if not fits:
            raise InputError(f"cannot split {size} elements into parts of {printable(str(sizes))}")
        if even and size > limits.SEQUENCE_LENGTH * sizes[0]:
            raise InputError(f"the sequence would have more than {limits.SEQUENCE_LENGTH:,} tensors, the limit")
        bounds = [*range(0, size, sizes[0]), size] if even else [0, *accumulate(sizes)]
        parts = [x[(slice(None),) * axis + (slice(*pair),)] for pair in pairwise(bounds)]
        # ONNX ignores keepdims beside any `split`. But PyTorch exports `unbind` with a scalar 1, and counts on it.
        if even and sizes[0] == 1 and not self.attrs["keepdims"]:
            parts = [part.squeeze(axis) for part in parts]
        return boxed(parts)


class ConcatFromSequence(_OnContainers):
    names = ("ConcatFromSequence",)
    attributes = {"axis": REQUIRED, "new_axis": 0}
    output_types = (_item_type,)

    def evaluate(self, sequence: Array) -> Any:
        return _concatenated(_items(sequence), self.attrs["axis"], self.attrs["new_axis"])


def _concatenated(items: list[Any], axis: int, is_new: bool) -> Any:
    if not items or type(items[0]) is dict:
        raise InputError("the sequence holds no tensor")
    # One tensor may be in a sequence many times.
    require(sum([x.nbytes for x in items]), "the result", 0)
    if is_new:
        checked_shape((1, *items[0].shape))
        items = [np.expand_dims(x, axis_index(axis, x.ndim + 1)) for x in items]
    concat = Concat(Node("Concat", ["items"], ["result"], {"axis": axis}))
    concat.infer(*[Tensor(x.dtype, x.shape) for x in items])
    return concat.evaluate(*items)


class JoiningLoop(Loop):
    """A Loop whose last scan outputs are joined as ConcatFromSequence would: see passes/loop_outputs.py.

    `joins` has the `axis` and the `new_axis` of each of those.
    """

    names = ("weebill.Loop",)
    attributes = {"body": REQUIRED, "joins": REQUIRED}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        joins = self.attrs["joins"]
        self._stacked = len(self.joins) - len(joins) // 2
        self.joins[self._stacked :] = zip(joins[::2], map(bool, joins[1::2]), strict=True)

    def _joined(self, index: int, scan: list[Array]) -> Any:
        if index < self._stacked:
            return super()._joined(index, scan)
        return _concatenated(_items(_sequence(scan)), *self.joins[index])


class SequenceMap(Repeating):
    names = ("SequenceMap",)
    attributes = {"body": REQUIRED}
    arity = (1, None)
    typed_results = slice(0)
    in_line = False

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.body = subgraph(self, "body", len(node.inputs), len(node.outputs))

    def iterate(self, body: Body, *arguments: Any) -> list[Array]:
        count, inputs = len(_items(arguments[0])), len(self.node.inputs)
        columns = [_items(x) if is_boxed(x) else [x] * count for x in arguments[:inputs]]
        if any(len(column) != count for column in columns):
            raise InputError("its sequences differ in length")
        results = [
            body([*[np.asarray(x, order="C") for x in row], *arguments[inputs:]], 0)
            for row in zip(*columns, strict=True)
        ]
        return [_sequence([row[index] for row in results]) for index in range(len(self.body.outputs))]


class Optional(_OnContainers):
    names = ("Optional",)
    attributes = {"type": None}
    arity = (0, 1)
    output_types = (partial(_holding, "optional"),)

    def evaluate(self, x: "Array | None" = None) -> Array:
        return boxed(None) if x is None else x


class OptionalHasElement(_OnContainers):
    names = ("OptionalHasElement",)
    arity = (0, 1)
    output_types = (BOOL,)

    def evaluate(self, x: "Array | None" = None) -> Array:
        return np.array(x is not None and unboxed(x) is not None)


class OptionalGetElement(_OnContainers):
    names = ("OptionalGetElement",)
    output_types = (_value_type,)

    def evaluate(self, x: Array) -> Array:
        if unboxed(x) is None:
            raise InputError("the optional has no value")
        return x
