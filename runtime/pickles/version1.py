"""Brings the graph of a pickle of format 1 to format 2, which only named some things differently."""

from ..graph import Graph

_OPERATORS = {"weebill.DynamicGrid": "weebill.DynamicParameters", "weebill.Cells": "weebill.PackActivations"}


def migrate(graph: Graph) -> Graph:
    for inner in graph.walk():
        for node in inner.nodes:
            node.op = _OPERATORS.get(node.op, node.op)
            if node.op == "weebill.Requantize":
                node.attrs["parameters"] = node.attrs.pop("grid")
    return graph
