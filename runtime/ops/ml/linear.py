"""Linear models and support vector machines. They are planned as matrix products and elementwise work."""

import numpy as np

from ...errors import ModelError
from ...graph import Array, Node
from ...lowering import typed
from ...lowering.along_axis import arg_extreme
from ...lowering.elementwise import select
from ...lowering.functions import EXP, TANH, Activation
from ...lowering.indexing import along_axis, gather
from ...lowering.matmul import multiply
from ...lowering.one_versus_one import PairwiseMachines, decide
from ...lowering.reduce import REDUCE_SQUARES, reduced
from ...lowering.typed import DOUBLE
from ...lowering.typed_matmul import multiply_typed
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor, known
from ..base import REQUIRED
from ..checks import choice
from .base import Classifier, Tabular, as_table, constant, transformed

_LINEAR = {"coefficients": REQUIRED, "intercepts": (), "post_transform": "NONE"}
_MACHINE = {"coefficients": REQUIRED, "rho": REQUIRED, "support_vectors": (), "post_transform": "NONE"}
_KERNEL = {"kernel_params": (0.0, 0.0, 0.0), "kernel_type": "LINEAR"}
_LABELS = {"classlabels_ints": (), "classlabels_strings": ()}


def _matrix(op: Tabular, name: str, rows: int) -> Array:
    values = op.listed(name)
    if rows < 1 or not values.size or values.size % rows:
        raise ModelError(f'the {values.size} values of attribute "{name}" do not make {rows} rows')
    return values.reshape(rows, -1)


def _best_label(builder: Builder, scores: Tensor, labels: Array) -> Tensor:
    best = arg_extreme(builder, "max", scores, 1).transpose((0,))
    return gather(builder, constant(labels), best, along_axis(labels.shape, best.shape, 0))


def _both_classes(builder: Builder, scores: Tensor, total: float) -> Tensor:
    """From the score of the second of two classes, return those of both, which add up to `total`."""
    signed = typed.binary(builder, "mul", scores, known(np.array([-1, 1], scores.dtype)))
    return typed.binary(builder, "add", signed, known(np.array([total, 0], scores.dtype)))


class _Model(Tabular):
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


class _Linear(_Model):
    def read_weights(self, outputs: int) -> None:
        self.weights = _matrix(self, "coefficients", outputs).T.copy()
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
    attributes = {**_LINEAR, **_LABELS, "multi_class": 0}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.width = len(self.labels)
        self.has_one_score = len(self.attrs["intercepts"]) == 1 and self.width == 2
        self.read_weights(1 if self.has_one_score else self.width)

    def predict(self, builder: Builder, x: Tensor) -> list[Tensor]:
        scores = builder.stored(self.scores(builder, x))
        if not self.has_one_score:
            return [_best_label(builder, scores, self.labels), transformed(builder, scores, self.after)]
        is_second = typed.binary(builder, "less", typed.scalar(0, FLOAT), scores.transpose((0,)))
        first, second = (typed.scalar(label, INT64) for label in self.labels)
        scores = _both_classes(builder, scores, float(self.after in ("NONE", "PROBIT")))
        return [builder.stored(select(builder, is_second, second, first)), transformed(builder, scores, self.after)]


class _Machine(_Model):
    """A support vector machine. Without support vectors, its coefficients are those of a linear model."""

    def read_vectors(self, count: int, outputs: int) -> None:
        self.kernel = choice(self.attrs, "kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID") if count else "LINEAR"
        vectors = _matrix(self, "support_vectors" if count else "coefficients", count or outputs).astype(DOUBLE)
        self.gamma, shift, self.degree = self.listed("kernel_params", count=3).tolist()
        self.features, self.after = vectors.shape[1], self.transform()
        # The kernel function is applied to x @ factors + offsets.
        with np.errstate(all="ignore"):
            scale = {"LINEAR": 1, "RBF": 2 * self.gamma}.get(self.kernel, self.gamma)
            self.factors = np.ascontiguousarray(scale * vectors.T)
            self.offsets = -self.gamma * np.square(vectors).sum(1) if self.kernel == "RBF" else np.array([shift])

    def similarities(self, builder: Builder, x: Tensor) -> Tensor:
        """Return the kernel function of each row and each vector. Distances cancel large squares, so it is float64."""
        x = builder.stored(typed.cast(builder, x, DOUBLE))
        products = multiply_typed(builder, x, constant(self.factors))
        if self.kernel == "LINEAR":
            return products
        y = typed.binary(builder, "add", products, constant(self.offsets))
        if self.kernel == "POLY":
            return typed.power(builder, y, self.degree)
        if self.kernel == "SIGMOID":
            return typed.apply(builder, y, Activation(TANH))
        squares = typed.with_number(builder, "mul", reduced(builder, REDUCE_SQUARES, x, (1,)), self.gamma)
        return typed.apply(builder, typed.binary(builder, "sub", y, squares), Activation(EXP))


class SVMRegressor(_Machine):
    names = ("ai.onnx.ml.SVMRegressor",)
    attributes = {**_MACHINE, **_KERNEL, "n_supports": 0, "one_class": 0}
    output_types = (FLOAT,)
    width = 1

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        count = self.attrs["n_supports"]
        self.read_vectors(count, 1)
        weights = self.listed("coefficients", count=count) if count else np.ones(1)
        self.weights, self.bias = weights.astype(DOUBLE)[:, None], self.listed("rho", count=1).astype(DOUBLE)

    def predict(self, builder: Builder, x: Tensor) -> list[Tensor]:
        scores = multiply_typed(builder, self.similarities(builder, x), constant(self.weights))
        scores = typed.binary(builder, "add", scores, constant(self.bias))
        if not self.attrs["one_class"]:
            return [transformed(builder, scores, self.after)]
        is_inside = typed.binary(builder, "less", typed.scalar(0, DOUBLE), scores)
        return [select(builder, is_inside, typed.scalar(1, FLOAT), typed.scalar(-1, FLOAT))]


class SVMClassifier(Classifier, _Machine):
    """There is a score for each pair of classes, and the class that wins most pairs is the label."""

    names = ("ai.onnx.ml.SVMClassifier",)
    attributes = {**_MACHINE, **_KERNEL, **_LABELS, "prob_a": (), "prob_b": (), "vectors_per_class": ()}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        classes, counts = len(self.labels), self.listed("vectors_per_class", INT64).tolist()
        self.read_vectors(sum(counts), classes)
        self.width, self.is_pairwise = classes, any(counts)
        if not self.is_pairwise:
            self.bias = self.listed("rho")[:1].astype(DOUBLE)
            if not self.bias.size:
                raise ModelError('attribute "rho" is empty')
            return
        if len(counts) != classes or classes < 2 or min(counts) < 0:
            raise ModelError(f"vectors_per_class does not have a count for each of 2 or more classes, here {classes}")
        pairs = classes * (classes - 1) // 2
        sigmoids = None
        if len(self.attrs["prob_a"]):
            sigmoids = np.stack([self.listed(name, count=pairs) for name in ("prob_a", "prob_b")], 1)
        else:
            self.width = max(pairs, 2)
        self.machines = PairwiseMachines(
            coefficients=self.listed("coefficients", count=(classes - 1) * sum(counts)).astype(DOUBLE),
            class_starts=np.cumsum([0, *counts], dtype=INT64),
            biases=self.listed("rho", count=pairs).astype(DOUBLE),
            labels=self.labels,
            sigmoids=sigmoids,
        )

    def predict(self, builder: Builder, x: Tensor) -> list[Tensor]:
        similarities = builder.stored(self.similarities(builder, x))
        if not self.is_pairwise:
            scores = typed.binary(builder, "add", similarities, constant(self.bias))
            return [_best_label(builder, similarities, self.labels), transformed(builder, scores, self.after)]
        labels, scores = decide(builder, self.machines, similarities)
        if scores.shape[1] == 1:
            scores = _both_classes(builder, scores, float(self.after == "PROBIT"))
        return [labels, transformed(builder, scores, self.after)]
