"""What the tabular operators share: lists as attributes, class labels, and the last step from scores to outputs."""

from typing import Any, ClassVar

import numpy as np

from ...dtypes import STRING
from ...errors import InputError, ModelError, show_shape
from ...graph import Array, DType, Node, Shape
from ...lowering import typed
from ...lowering.functions import SIGMOID, Activation
from ...lowering.reduce import softmax
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor, known
from ..base import Editor, Operator
from ..checks import choice

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""The values of `post_transform`, in the order of their numbers in TreeEnsemble."""
LIST_TYPES = {"strings": STRING, "int64s": INT64, "floats": FLOAT, "tensor": None}
"""The type of a list attribute, by the word that ends its name."""


class Tabular(Operator):
    def listed(self, name: str, dtype: Any = FLOAT, count: int | None = None) -> Array:
        """Return a list attribute, or the tensor that stands in for it. With `count`, it has that many values."""
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.attrs.get(f"{name}_as_tensor", self.attrs[name]), dtype)
                values = values if values.size else np.asarray(self.attrs[name], dtype)
        except (OverflowError, TypeError, ValueError):
            raise ModelError(f'attribute "{name}" holds values of the wrong type') from None
        if values.ndim != 1 or count not in (None, values.size):
            wanted = "values" if count is None else f"{count} values"
            raise ModelError(f'attribute "{name}" must be a list of {wanted}, but has shape {show_shape(values.shape)}')
        return values

    def one_of(self, *names: str) -> str:
        """Return the name of the only one of these lists that is given."""
        given = [name for name in names if len(self.attrs[name])]
        if len(given) != 1:
            raise ModelError(f"it needs exactly one of the attributes {', '.join(names)}")
        return given[0]

    def transform(self) -> str:
        return choice(self.attrs, "post_transform", *TRANSFORMS)


class Classifier(Tabular):
    """A classifier's labels are integers. Where a file has strings, a second node turns each number into its name."""

    output_types = (INT64, FLOAT)
    most_outputs = 2
    labels_name: ClassVar[str] = "classlabels_ints"

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.labels = self.listed(self.one_of(self.labels_name, "classlabels_strings"), INT64)

    @classmethod
    def upgrade(cls, node: Node, opset: int, target: int, editor: Editor) -> list[Node]:
        names = node.attrs.pop("classlabels_strings", ())
        if not len(names):
            return [node]
        node.attrs[cls.labels_name] = numbers = tuple(range(len(names)))
        if not node.outputs[0]:
            return [node]
        label, node.outputs[0] = node.outputs[0], editor.name()
        names = {"keys_int64s": numbers, "values_strings": names}
        return [node, Node("ai.onnx.ml.LabelEncoder", node.outputs[:1], [label], names, node.name)]


def table_shape(x: "Tensor | Array", columns: int | None = None) -> Shape:
    """Return the rows and columns of an input of numbers. One dimension is one row."""
    if x.dtype.kind not in "fiu" or x.ndim not in (1, 2):
        raise InputError(f"expected rows of numbers, got {x.dtype} of shape {show_shape(x.shape)}")
    if columns is not None and x.shape[-1] != columns:
        raise InputError(f"input has {x.shape[-1]} features, but the model expects {columns}")
    return x.shape if x.ndim == 2 else (1, *x.shape)


def as_table(builder: Builder, x: Tensor, dtype: DType, columns: int | None = None) -> Tensor:
    """Check an input as `table_shape` does, and return it as a stored matrix of this type."""
    shape = table_shape(x, columns)
    return builder.stored(typed.cast(builder, x, dtype)).broadcast(shape)


def constant(array: Array) -> Tensor:
    """Return a tensor for an array that the operator holds, and that its plans therefore share."""
    return known(array, shared=True)


def transformed(builder: Builder, scores: Tensor, transform: str) -> Tensor:
    """Apply a `post_transform` to rows of scores."""
    if transform == "NONE" or 0 in scores.shape:
        return scores
    if transform == "LOGISTIC":
        return typed.apply(builder, scores, Activation(SIGMOID))
    if transform == "SOFTMAX":
        return softmax(builder, scores, (1,), False)
    result = builder.new(scores.dtype, scores.shape)
    builder.numpy(_probit if transform == "PROBIT" else _softmax_of_nonzero, [scores], [result])
    return result


def _probit(scores: Array) -> Any:
    """This is Winitzki's form of the inverse error function, which ONNX Runtime and ONNX's reference use."""
    x = 2 * scores - 1
    logarithm = np.log((1 - x) * (1 + x))
    middle = 2 / (np.pi * 0.147) + logarithm / 2
    return np.copysign(np.sqrt(2 * (np.sqrt(middle * middle - logarithm / 0.147) - middle)), x)


def _softmax_of_nonzero(scores: Array) -> Any:
    powers = np.exp(scores - scores.max(1, keepdims=True))
    powers[np.abs(scores) <= 1e-7] = 0
    return powers / powers.sum(1, keepdims=True)
