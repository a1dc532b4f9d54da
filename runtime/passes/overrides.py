"""Inputs that have an initializer. Few callers feed them, so a model is optimised as if they were constants.

It keeps its original nodes, to be optimised again for a feed that holds such an input. That needs the constants which
the passes have used up. Where one lives on in the optimised graph, reshaped, transposed, widened or scaled, only a
recipe is kept that restores it from there. The others are kept as they were, under a name that ends in `KEPT`.
"""

from collections.abc import Iterator, Mapping, Set
from typing import Any

import numpy as np

from ..dtypes import element_type, type_code
from ..graph import KEPT, Array, Graph, Node
from ..onnx.pairs import unpack_constants
from . import optimize, run_passes
from .rewrite import Rewriter

_RECIPE = "weebill.Restore"
"""Recipes stand before the original nodes. Each reads a constant of the optimised graph, and gives one of the file."""
_LEAST_RESTORED_BYTES = 1024
"""A smaller constant takes less room than a recipe."""


def optimize_with_defaults(graph: Graph) -> Graph:
    """Optimise a graph that has overridable constants, and keep in it what `restore_original` needs."""
    unpack_constants(graph.constants, graph.constants)
    original, rewriter = graph.copy(), Rewriter(graph)
    graph = run_passes(rewriter)
    constants, original.constants = original.constants, {}
    descendants, recipes = _Descendants(original, rewriter), []
    for name, value in constants.items():
        if graph.constants.get(name) is not value:
            recipe, rest = _find_recipe(name, value, descendants, graph.constants)
            if recipe is not None:
                recipes.append(recipe)
            if rest is not None:
                graph.constants[name + KEPT] = rest
    original.nodes[:0] = recipes
    graph.original = original
    return graph


def restore_original(original: Graph, constants: Mapping[str, Array]) -> Graph:
    """Return the graph as it was before the passes. `constants` are those of the optimised graph."""
    graph = original.copy()
    recipes = {node.outputs[0]: node for node in graph.nodes if node.op == _RECIPE}
    del graph.nodes[: len(recipes)]
    for name in graph.captured():
        if name in recipes:
            graph.constants[name] = _restore(recipes[name], constants, constants.get(name + KEPT))
        else:
            graph.constants[name] = constants[name + KEPT if name + KEPT in constants else name]
    return graph


def optimize_for_feeds(
    original: Graph, constants: Mapping[str, Array], fed: Set[str]
) -> tuple[Graph, dict[str, Array]]:
    """Return the optimised graph in which the constants `fed` are inputs, and their default values."""
    graph = restore_original(original, constants)
    graph.inputs += [info for info in graph.overridable if info.name in fed]
    defaults = {name: graph.constants.pop(name) for name in fed}
    return optimize(graph), defaults


class _Descendants:
    """Finds the constants of an optimised graph that may have been made from one of the file."""

    def __init__(self, original: Graph, rewriter: Rewriter) -> None:
        self._constants, self._rescaled = rewriter.constants, rewriter.rescaled
        self._by_memory = {_memory(value): name for name, value in rewriter.constants.items()}
        nodes = [node for inner in original.walk() for node in inner.nodes]
        self._converters = {node.inputs[0]: node for node in nodes if node.op in ("Cast", "Transpose")}

    def of(self, name: str, value: Array) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the name of each, with the attributes of a recipe that would undo the change."""
        candidates: list[tuple[str, dict[str, Any]]] = [(self._by_memory.get(_memory(value), ""), {"view": 1})]
        converter = self._converters.get(name)
        for each in [name, *converter.outputs] if converter else [name]:
            attrs: dict[str, Any] = {}
            if each != name and converter is not None and converter.op == "Transpose":
                order = converter.attrs.get("perm", range(value.ndim)[::-1])
                attrs["perm"] = tuple(np.argsort(order).tolist())
            candidates.append((each, attrs))
            if each in self._rescaled and not attrs:
                product, grouped, factors = self._rescaled[each]
                candidates.append((product, {"grouped": grouped, "factors": factors}))
        return ((source, attrs) for source, attrs in candidates if source in self._constants)


def _memory(array: Array) -> tuple[int, int]:
    return array.__array_interface__["data"][0], array.nbytes


def _find_recipe(
    name: str, value: Array, descendants: _Descendants, constants: Mapping[str, Array]
) -> "tuple[Node | None, Array | None]":
    """Return a recipe for a constant, if there is one, and what must be kept beside it."""
    if value.nbytes < _LEAST_RESTORED_BYTES or value.dtype.kind not in "fiu" or value.dtype.metadata:
        return None, value
    for source, attrs in descendants.of(name, value):
        recipe = Node(_RECIPE, [source], [name], {**attrs, "shape": value.shape, "to": type_code(value.dtype)})
        restored = _restore(recipe, constants)
        if "factors" in attrs:
            # Multiplying and dividing round once each. A factor near zero, of an inactive channel, loses more.
            close = np.isclose(restored, value, 2 * np.finfo(value.dtype).eps, 0).reshape(attrs["grouped"])
            shared_axes = tuple([axis for axis, size in enumerate(attrs["factors"].shape) if size == 1])
            recipe.attrs["lost"] = lost = ~close.all(shared_axes, keepdims=True)
            return recipe, value.reshape(close.shape)[np.broadcast_to(lost, close.shape)] if lost.any() else None
        if np.array_equal(restored, value):
            return recipe, None
    return None, value


def _restore(recipe: Node, constants: Mapping[str, Array], lost_values: "Array | None" = None) -> Array:
    attrs, array = recipe.attrs, constants[recipe.inputs[0]]
    dtype = element_type(attrs["to"])
    with np.errstate(all="ignore"):
        if "view" in attrs:
            array = array.reshape(-1).view(dtype)
        elif "perm" in attrs:
            array = array.transpose(attrs["perm"])
        elif "factors" in attrs:
            array = array.reshape(attrs["grouped"]) / attrs["factors"]
            if lost_values is not None:
                array[np.broadcast_to(attrs["lost"], array.shape)] = lost_values
        return np.ascontiguousarray(array, dtype).reshape(attrs["shape"])
