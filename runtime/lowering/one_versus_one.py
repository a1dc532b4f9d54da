"""The decision of a support vector classifier from the similarities of rows to its vectors."""

from .._kernels.search import OneVersusOne
from ..graph import Array
from ..records import NamedTuple
from ..steps.builder import Builder
from ..steps.tensor import INT64, Tensor, known
from .typed import DOUBLE


class PairwiseMachines(NamedTuple):
    """One machine for each pair of classes, in the order in which pyx/search/one_versus_one.pxi takes the tables."""

    coefficients: Array
    class_starts: Array
    biases: Array
    labels: Array
    sigmoids: "Array | None"
    """Platt's slope and offset for each pair, if the scores are to be probabilities."""


def decide(builder: Builder, machines: PairwiseMachines, similarities: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's label, and in float64 its score for each pair or its probability for each class."""
    (rows, vectors), classes = similarities.shape, len(machines.labels)
    has_probabilities = machines.sigmoids is not None
    labels = builder.new(INT64, (rows,))
    scores = builder.new(DOUBLE, (rows, classes if has_probabilities else len(machines.biases)))
    tables = [None if table is None else known(table, shared=True) for table in machines]
    kernel = builder.descriptor(OneVersusOne, rows, vectors, classes, has_probabilities)
    builder.step(kernel, labels, scores, builder.dense(similarities), *tables)
    return labels, scores
