"""Inputs that have an initializer. Few callers feed them, so a model is optimised as if they were constants.

It keeps its original nodes, and the constants that the passes used up, to be optimised again for a feed that holds one.
"""

from collections.abc import Mapping, Set

from ..graph import KEPT, Array, Graph
from ..onnx.pairs import unpair
from . import optimize


def optimize_with_defaults(graph: Graph) -> Graph:
    unpair(graph.constants, graph.constants)
    original = graph.copy()
    graph = optimize(graph)
    constants, original.constants = original.constants, {}
    used_up = {name: value for name, value in constants.items() if graph.constants.get(name) is not value}
    graph.constants.update({name + KEPT: value for name, value in used_up.items()})
    graph.original = original
    return graph


def optimize_for_feeds(
    original: Graph, constants: Mapping[str, Array], fed: Set[str]
) -> tuple[Graph, dict[str, Array]]:
    """The graph in which the constants `fed` are inputs, and their defaults. `constants` are the optimised graph's."""
    graph = original.copy()
    graph.constants = {name: constants[name + KEPT if name + KEPT in constants else name] for name in graph.captured()}
    graph.inputs += [info for info in graph.overridable if info.name in fed]
    defaults = {name: graph.constants.pop(name) for name in fed}
    return optimize(graph), defaults
