"""Operators that find elements: the largest, and the best boxes."""

from typing import Any

import numpy as np

from ..errors import InputError, show_shape
from ..graph import Array, DType, Node
from ..lowering.along_axis import LONGEST_AXIS, arg_extreme
from ..lowering.search import list_kept, suppress, top_k
from ..lowering.typed import TYPE_NAMES, cast
from ..steps.builder import Builder
from ..steps.tensor import FLOAT, INT32, INT64, Tensor
from .base import Editor, Operator, Type, axis_index
from .checks import attributes_to_inputs, integer


class ArgExtreme(Operator):
    names = ("ArgMax", "ArgMin")
    stable_since = 13
    attributes = {"axis": 0, "keepdims": 1, "select_last_index": 0}
    output_types = (INT64,)

    def infer(self, x: Tensor) -> Type:
        axis = axis_index(self.attrs["axis"], x.ndim)
        if not x.shape[axis] and x.shape.count(0) == 1:
            raise InputError(f"axis {axis} of {show_shape(x.shape)} is empty")
        kept = (1,) if self.attrs["keepdims"] else ()
        return INT64, x.shape[:axis] + kept + x.shape[axis + 1 :]

    def evaluate(self, x: Array) -> Array:
        find: Any = np.argmax if self.node.op == "ArgMax" else np.argmin
        axis, keep = self.attrs["axis"], bool(self.attrs["keepdims"])
        if not x.size:
            return np.zeros(self.infer(Tensor(x.dtype, x.shape))[1], INT64)
        if self.attrs["select_last_index"]:
            return np.asarray(x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=keep), INT64)
        return np.asarray(find(x, axis, keepdims=keep), INT64)

    def plan(self, builder: Builder, x: Tensor) -> "Tensor | list[Tensor]":
        self.infer(x)
        axis = axis_index(self.attrs["axis"], x.ndim)
        if x.dtype not in TYPE_NAMES or 0 in x.shape or x.shape[axis] > LONGEST_AXIS:
            return self.plan_numpy(builder, x)
        operation = "max" if self.node.op == "ArgMax" else "min"
        y = arg_extreme(builder, operation, x, axis, bool(self.attrs["select_last_index"]))
        return y if self.attrs["keepdims"] else y.transpose([other for other in range(x.ndim) if other != axis])


class TopK(Operator):
    """The result is always sorted. Of equal elements the first wins, and NaN counts as the largest."""

    names = ("TopK",)
    stable_since = 13
    attributes = {"axis": -1, "largest": 1, "sorted": 1}
    arity = (2, 2)
    most_outputs = 2
    shape_inputs = (1,)
    output_types = (0, INT64)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        if opset < 10 <= target and "k" in node.attrs:
            node.attrs["k"] = (node.attrs["k"],)
            attributes_to_inputs(node, editor, "k")
        return [node]

    def infer(self, x: Tensor, k: Tensor) -> list[Type]:
        axis, count = axis_index(self.attrs["axis"], x.ndim), int(integer(k, "k"))
        if not 0 <= count <= x.shape[axis]:
            raise InputError(f"k is {count}, but axis {axis} has {x.shape[axis]} elements")
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return [(x.dtype, shape), (INT64, shape)]

    def evaluate(self, x: Array, k: Array) -> list[Array]:
        axis, count, largest = self.attrs["axis"], int(k.item()), self.attrs["largest"]
        rows = np.moveaxis(x, axis, -1)
        if 0 < 8 * count < rows.shape[-1] and rows.size and not np.isnan(rows.max()):
            chosen = _choose(rows, count, largest)
            best = np.take_along_axis(chosen, _ranking(np.take_along_axis(rows, chosen, -1), largest), -1)
        else:
            best = _ranking(rows, largest)[..., :count]
        best = np.moveaxis(best, -1, axis)
        return [np.take_along_axis(x, best, axis), best.astype(INT64, copy=False)]

    def plan(self, builder: Builder, x: Tensor, k: Tensor) -> list[Tensor]:
        (_, shape), _ = self.infer(x, k)
        axis = axis_index(self.attrs["axis"], x.ndim)
        if x.dtype != FLOAT or 0 in shape or x.shape[axis] > LONGEST_AXIS:
            return self.plan_numpy(builder, x, k)
        return top_k(builder, x, axis, shape, bool(self.attrs["largest"]))


def _ranking(rows: Array, largest: bool) -> Array:
    if largest:
        return np.asarray(rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1])
    return np.argsort(rows, kind="stable")


def _choose(rows: Array, count: int, largest: bool) -> Array:
    """Return the positions of the best `count` of each row, in rising order, without sorting the row."""
    place = -count if largest else count - 1
    bound = np.partition(rows, place)[..., place, None]
    better, tied = rows > bound if largest else rows < bound, rows == bound
    room = count - np.count_nonzero(better, -1, keepdims=True)
    if np.count_nonzero(tied) > room.sum():
        tied &= tied.cumsum(-1) <= room
    return np.asarray(np.flatnonzero(better | tied).reshape(*rows.shape[:-1], count) % rows.shape[-1])


class NonMaxSuppression(Operator):
    names = ("NonMaxSuppression",)
    stable_since = 13
    attributes = {"center_point_box": 0}
    arity = (2, 5)
    dynamic = True
    output_types = (INT64,)

    def own_form(self, dtype: "DType | None", editor: Editor) -> list[Node]:
        """The search is a kernel, whose result has room for all that it may keep. Only the listing is dynamic."""
        node, kept = self.node, editor.name()
        return [
            Node("weebill.NonMaxSuppression", node.inputs, [kept], node.attrs, node.name),
            Node("weebill.ListKept", [kept], node.outputs, name=node.name),
        ]


class Suppression(Operator):
    names = ("weebill.NonMaxSuppression",)
    attributes = NonMaxSuppression.attributes
    arity = (2, 5)
    shape_inputs = (2,)
    output_types = (INT32,)

    def plan(
        self,
        builder: Builder,
        boxes: Tensor,
        scores: Tensor,
        most: Tensor | None = None,
        iou_threshold: Tensor | None = None,
        score_threshold: Tensor | None = None,
    ) -> Tensor:
        if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
            raise InputError(f"boxes of shape {show_shape(boxes.shape)} do not fit scores {show_shape(scores.shape)}")
        if scores.shape[2] > LONGEST_AXIS:
            raise InputError(f"it has more than {LONGEST_AXIS:,} boxes, the limit")
        thresholds = [x if x is not None and x.size else None for x in (iou_threshold, score_threshold)]
        if any(x is not None and x.size != 1 for x in thresholds):
            raise InputError("iou_threshold and score_threshold must each be one number")
        operands: list[Any] = [x and cast(builder, x, FLOAT) for x in (boxes, scores, *thresholds)]
        count = integer(most, "max_output_boxes_per_class") if most is not None and most.size else 0
        return suppress(builder, count, bool(self.attrs["center_point_box"]), *operands)


class ListKept(Operator):
    names = ("weebill.ListKept",)
    dynamic = True
    output_types = (INT64,)
    evaluate = present = staticmethod(list_kept)
