"""Linear models. They are planned as matrix products and elementwise work."""

import numpy as np

from ...errors import ModelError
from ...graph import Array, Node
from ...lowering import typed
from ...lowering.along_axis import arg_extreme
from ...lowering.elementwise import select
from ...lowering.indexing import along_axis, gather
from ...lowering.matmul import multiply
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor, known
from ..base import REQUIRED
from .base import Classifier, Tabular, as_table, constant, transformed

_LINEAR = {"coefficients": REQUIRED, "intercepts": (), "post_transform": "NONE"}
LABELS = {"classlabels_ints": (), "classlabels_strings": ()}


def weight_matrix(op: Tabular, name: str, rows: int) -> Array:
    values = op.listed(name)
    if rows < 1 or not values.size or values.size % rows:
        raise ModelError(f'the {values.size} values of attribute "{name}" do not make {rows} rows')
    return values.reshape(rows, -1)


def best_label(builder: Builder, scores: Tensor, labels: Array) -> Tensor:
    best = arg_extreme(builder, "max", scores, 1).transpose((0,))
    return gather(builder, constant(labels), best, along_axis(labels.shape, best.shape, 0))


def both_classes(builder: Builder, scores: Tensor, total: float) -> Tensor:
    """From the score of the second of two classes, return those of both, which add up to `total`."""
    signed = typed.binary(builder, "mul", scores, known(np.array([-1, 1], scores.dtype)))
    return typed.binary(builder, "add", signed, known(np.array([total, 0], scores.dtype)))


class Predictor(Tabular):
    """A subclass sets `features` and `width`, the columns of its input and of its scores, and gives `predict`."""

    features: int
    width: int

    def predict(self, builder: Builder, x: Tensor) -> list[Tensor]:
        """Return a classifier's labels, and the scores, for a matrix of float32 that has rows."""
        raise NotImplementedError

    def plan(self, builder: Builder, x: Tensor) -> list[Tensor]:
        x = as_table(builder, x, FLOAT, self.features)
        if not x.shape[0]:
            labels = [builder.new(INT64, (0,))] if isinstance(self, Classifier) else []
            return [*labels, builder.new(FLOAT, (0, self.width))]
        *labels, scores = self.predict(builder, x)
        return [*labels, typed.cast(builder, scores, FLOAT)]


class _Linear(Predictor):
    def read_weights(self, outputs: int) -> None:
        self.weights = weight_matrix(self, "coefficients", outputs).T.copy()
        self.bias = self.listed("intercepts", count=outputs) if len(self.attrs["intercepts"]) else None
        self.features, self.after = len(self.weights), self.transform()

    def scores(self, builder: Builder, x: Tensor) -> Tensor:
        y = multiply(builder, x, constant(self.weights))
        return y if self.bias is None else typed.binary(builder, "add", y, constant(self.bias))


class LinearRegressor(_Linear):
    names = ("ai.onnx.ml.LinearRegressor",)
    attributes = {**_LINEAR, "targets": 1}
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.width = self.attrs["targets"]
        self.read_weights(self.width)

    def predict(self, builder: Builder, x: Tensor) -> list[Tensor]:
        return [transformed(builder, self.scores(builder, x), self.after)]


class LinearClassifier(Classifier, _Linear):
    names = ("ai.onnx.ml.LinearClassifier",)
    attributes = {**_LINEAR, **LABELS, "multi_class": 0}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.width = len(self.labels)
        self.has_one_score = len(self.attrs["intercepts"]) == 1 and self.width == 2
        self.read_weights(1 if self.has_one_score else self.width)

    def predict(self, builder: Builder, x: Tensor) -> list[Tensor]:
        scores = builder.stored(self.scores(builder, x))
        if not self.has_one_score:
            return [best_label(builder, scores, self.labels), transformed(builder, scores, self.after)]
        is_second = typed.binary(builder, "less", typed.scalar(0, FLOAT), scores.transpose((0,)))
        first, second = (typed.scalar(label, INT64) for label in self.labels)
        scores = both_classes(builder, scores, float(self.after in ("NONE", "PROBIT")))
        return [builder.stored(select(builder, is_second, second, first)), transformed(builder, scores, self.after)]
