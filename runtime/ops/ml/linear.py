"""Linear models and support vector machines."""

from typing import Any

import numpy as np

from ... import costs
from ...errors import ModelError
from ...graph import Array, Node
from ...steps.tensor import FLOAT, INT64, Tensor
from ..base import REQUIRED, Type
from ..checks import choice
from .base import Classifier, Tabular, both_classes, table_shape, transformed

_LINEAR = {"coefficients": REQUIRED, "intercepts": (), "post_transform": "NONE"}
_MACHINE = {"coefficients": REQUIRED, "rho": REQUIRED, "support_vectors": (), "post_transform": "NONE"}
_KERNEL = {"kernel_params": (0.0, 0.0, 0.0), "kernel_type": "LINEAR"}
_LABELS = {"classlabels_ints": (), "classlabels_strings": ()}


def _matrix(op: Tabular, name: str, rows: int) -> Array:
    values = op.listed(name)
    if rows < 1 or not values.size or values.size % rows:
        raise ModelError(f'the {values.size} values of attribute "{name}" do not make {rows} rows')
    return values.reshape(rows, -1)


class _Linear(Tabular):
    def read_weights(self, outputs: int) -> None:
        self.weights = _matrix(self, "coefficients", outputs)
        self.bias = self.listed("intercepts", count=outputs) if len(self.attrs["intercepts"]) else 0

    def cost(self, x: Tensor) -> float:
        return costs.BLAS_MULTIPLY_ADD * x.size * len(self.weights)

    def scores(self, x: Array) -> Any:
        return np.atleast_2d(x).astype(FLOAT, copy=False) @ self.weights.T + self.bias


class LinearRegressor(_Linear):
    names = ("ai.onnx.ml.LinearRegressor",)
    attributes = {**_LINEAR, "targets": 1}
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.read_weights(self.attrs["targets"])
        self.after = self.transform()

    def infer(self, x: Tensor) -> Type:
        return FLOAT, (table_shape(x, self.weights.shape[1])[0], len(self.weights))

    def evaluate(self, x: Array) -> Any:
        return transformed(self.scores(x), self.after)


class LinearClassifier(Classifier, _Linear):
    names = ("ai.onnx.ml.LinearClassifier",)
    attributes = {**_LINEAR, **_LABELS, "multi_class": 0}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.binary = len(self.attrs["intercepts"]) == 1 and len(self.labels) == 2
        self.read_weights(len(self.labels) - self.binary)
        self.after = self.transform()

    def infer(self, x: Tensor) -> list[Type]:
        rows = table_shape(x, self.weights.shape[1])[0]
        return [(INT64, (rows,)), (FLOAT, (rows, len(self.labels)))]

    def evaluate(self, x: Array) -> list[Array]:
        scores = self.scores(x)
        if self.binary:
            return [self.labels.take(scores[:, 0] > 0), _binary_outputs(scores, 1, self.after)]
        return [self.labels[scores.argmax(1)], transformed(scores, self.after)]


def _binary_outputs(scores: Array, total: float, transform: str) -> Any:
    return transformed(both_classes(scores, 0), transform) if transform == "LOGISTIC" else both_classes(scores, total)


class _Machine(Tabular):
    """Without support vectors, the coefficients are those of a linear model."""

    def read_vectors(self, count: int, outputs: int) -> None:
        self.kernel = choice(self.attrs, "kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID") if count else "LINEAR"
        self.vectors = _matrix(self, "support_vectors" if count else "coefficients", count or outputs)
        self.parameters = self.listed("kernel_params", count=3).tolist()

    def cost(self, x: Tensor) -> float:
        return len(self.vectors) * (2 * costs.BLAS_MULTIPLY_ADD * x.size + 20 * costs.NUMPY_ELEMENT * table_shape(x)[0])

    def similarities(self, x: Array) -> Any:
        """Of each row to each vector. They are doubles, because the distances are differences of large squares."""
        (gamma, shift, degree), vectors = self.parameters, self.vectors.astype(np.float64)
        x = np.atleast_2d(x).astype(FLOAT, copy=False).astype(np.float64)
        products = x @ vectors.T
        if self.kernel == "RBF":
            return np.exp(-gamma * ((x * x).sum(1, keepdims=True) + (vectors * vectors).sum(1) - 2 * products))
        if self.kernel == "POLY":
            return (gamma * products + shift) ** degree
        return np.tanh(gamma * products + shift) if self.kernel == "SIGMOID" else products


class SVMRegressor(_Machine):
    names = ("ai.onnx.ml.SVMRegressor",)
    attributes = {**_MACHINE, **_KERNEL, "n_supports": 0, "one_class": 0}
    output_types = (FLOAT,)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        count = self.attrs["n_supports"]
        self.read_vectors(count, 1)
        self.weights = self.listed("coefficients", count=count) if count else np.ones(1, FLOAT)
        self.bias, self.after = self.listed("rho", count=1), self.transform()

    def infer(self, x: Tensor) -> Type:
        return FLOAT, (table_shape(x, self.vectors.shape[1])[0], 1)

    def evaluate(self, x: Array) -> Any:
        scores = self.similarities(x) @ self.weights[:, None] + self.bias
        return np.where(scores > 0, 1, -1) if self.attrs["one_class"] else transformed(scores, self.after)


class SVMClassifier(Classifier, _Machine):
    """There is a score for each pair of classes, and the class that wins most pairs is the label."""

    names = ("ai.onnx.ml.SVMClassifier",)
    attributes = {**_MACHINE, **_KERNEL, **_LABELS, "prob_a": (), "prob_b": (), "vectors_per_class": ()}

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        classes, counts = len(self.labels), self.listed("vectors_per_class", INT64).tolist()
        self.read_vectors(sum(counts), classes)
        self.after, self.width, self.paired = self.transform(), classes, any(counts)
        if not self.paired:
            self.bias = self.listed("rho")[0]
            return
        if len(counts) != classes or classes < 2 or min(counts) < 0:
            raise ModelError(f"vectors_per_class does not have a count for each of 2 or more classes, here {classes}")
        pairs = classes * (classes - 1) // 2
        self.bias, self.bounds = self.listed("rho", count=pairs), np.cumsum(counts)[:-1]
        self.weights = self.listed("coefficients", count=(classes - 1) * sum(counts)).reshape(classes - 1, -1)
        calibrated = len(self.attrs["prob_a"])
        self.sigmoids = [self.listed(name, count=pairs) for name in ("prob_a", "prob_b")] if calibrated else []
        self.width = classes if calibrated else max(pairs, 2)

    def infer(self, x: Tensor) -> list[Type]:
        rows = table_shape(x, self.vectors.shape[1])[0]
        return [(INT64, (rows,)), (FLOAT, (rows, self.width))]

    def cost(self, x: Tensor) -> float:
        return super().cost(x) + table_shape(x)[0] * len(self.labels) * (100 * len(self.labels) + len(self.vectors))

    def evaluate(self, x: Array) -> list[Array]:
        similar = self.similarities(x)
        if not self.paired:
            return [self.labels[similar.argmax(1)], transformed(similar + self.bias, self.after)]
        parts = zip(np.split(similar, self.bounds, 1), np.split(self.weights, self.bounds, 1), strict=True)
        # What the vectors of each class say about its contest with each other class.
        shares = np.stack([part @ weights.T for part, weights in parts], 1)
        first, second = np.triu_indices(len(self.labels), 1)
        scores = shares[:, first, second - 1] + shares[:, second, first] + self.bias
        wins = self._against(scores > 0).sum(2)
        if self.sigmoids:
            chances = 1 / (1 + np.exp(scores * self.sigmoids[0] + self.sigmoids[1]))
            scores = transformed(_coupled(self._against(np.clip(chances, 1e-7, 1 - 1e-7))), self.after)
        elif len(self.labels) == 2:
            scores = _binary_outputs(scores, self.after != "NONE", self.after)
        else:
            scores = transformed(scores, self.after)
        return [self.labels[wins.argmax(1)], scores]

    def _against(self, chances: Array) -> Array:
        """For each row, how likely each class is to beat each other one."""
        classes = len(self.labels)
        table, (first, second) = np.zeros((len(chances), classes, classes)), np.triu_indices(classes, 1)
        table[:, first, second], table[:, second, first] = chances, 1.0 - chances
        return table


def _coupled(against: Array) -> Array:
    """Probabilities from pairwise ones, by the second method of Wu, Lin and Weng. It stops where LIBSVM does."""
    rows, classes, _ = against.shape
    form = -against * against.swapaxes(1, 2)
    form[:, range(classes), range(classes)] = (against * against).sum(1)
    p = np.full((rows, classes), 1 / classes)
    for _ in range(100):
        slopes = (form @ p[..., None])[..., 0]
        moving = np.abs(slopes - (p * slopes).sum(1, keepdims=True)).max(1) >= 0.005 / classes
        if not moving.any():
            break
        for k in range(classes):
            step = ((p * slopes).sum(1) - slopes[:, k]) / form[:, k, k] * moving
            p[:, k] += step
            p /= 1 + step[:, None]
            slopes = (slopes + step[:, None] * form[:, k]) / (1 + step[:, None])
    return p
