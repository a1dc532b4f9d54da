"""Support vector machines. They are planned as matrix products and elementwise work."""

import numpy as np

from ...errors import ModelError
from ...graph import Node
from ...lowering import typed
from ...lowering.elementwise import select
from ...lowering.functions import EXP, TANH, Activation
from ...lowering.one_versus_one import PairwiseMachines, decide
from ...lowering.reduce import REDUCE_SQUARES, reduced
from ...lowering.typed import DOUBLE
from ...lowering.typed_matmul import multiply_typed
from ...steps.builder import Builder
from ...steps.tensor import FLOAT, INT64, Tensor
from ..base import REQUIRED
from ..checks import choice
from .base import Classifier, constant, transformed
from .linear import LABELS, Predictor, best_label, both_classes, weight_matrix

_MACHINE = {"coefficients": REQUIRED, "rho": REQUIRED, "support_vectors": (), "post_transform": "NONE"}
_KERNEL = {"kernel_params": (0.0, 0.0, 0.0), "kernel_type": "LINEAR"}


class _Machine(Predictor):
    """A support vector machine. Without support vectors, its coefficients are those of a linear model."""

    def read_vectors(self, count: int, outputs: int) -> None:
        self.kernel = choice(self.attrs, "kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID") if count else "LINEAR"
        vectors = weight_matrix(self, "support_vectors" if count else "coefficients", count or outputs).astype(DOUBLE)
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
    attributes = {**_MACHINE, **_KERNEL, **LABELS, "prob_a": (), "prob_b": (), "vectors_per_class": ()}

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
            return [best_label(builder, similarities, self.labels), transformed(builder, scores, self.after)]
        labels, scores = decide(builder, self.machines, similarities)
        if scores.shape[1] == 1:
            scores = both_classes(builder, scores, float(self.after == "PROBIT"))
        return [labels, transformed(builder, scores, self.after)]
