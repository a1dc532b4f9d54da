"""Give decision trees and non-maximum suppression the forms that their kernels take. They run in no other."""

from ..errors import blaming
from ..ops import create
from . import SEARCHES
from .rewrite import Rewriter
from .types import tensor_types


def lower_searches(graph: Rewriter) -> None:
    types = tensor_types(graph.graph, graph.members)
    for node in graph.nodes(*SEARCHES):
        with blaming(node):
            graph.replace(node, *create(node).own_form(types.get(node.inputs[0]), graph))
