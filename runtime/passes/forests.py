"""Turn the lists that describe decision trees into the tables that their kernel walks."""

from typing import Any

from ..errors import ModelError, blame
from ..ops import create
from .rewrite import Rewriter
from .types import follow, given_types

_ENSEMBLES = tuple(f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Classifier", "Regressor"))


def tabulate_forests(graph: Rewriter) -> None:
    if not graph.has(*_ENSEMBLES):
        return
    types = given_types(graph.graph)
    for node in graph.nodes():
        follow(node, types)
        if node.op in _ENSEMBLES:
            ensemble: Any = create(node)
            try:
                graph.replace(node, ensemble.as_forest(types.get(node.inputs[0]), graph.constant))
            except Exception as error:
                raise blame(node, error, ModelError) from error
