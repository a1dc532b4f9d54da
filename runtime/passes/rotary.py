"""Fuses a rotary position embedding (RoPE) that an exporter has decomposed into the two halves of each head."""

from ..graph import Node
from .attention import fuse_nodes
from .rewrite import Rewriter

_PATTERN = ("Add", ("Mul", "x", "cosines"), ("Mul", ("Concat", ("Neg", "second"), "first"), "sines"))


def fuse_rotary(graph: Rewriter) -> None:
    for last in graph.nodes("Add"):
        found = graph.match(last, _PATTERN)
        half = graph.producer(found["first"], "Slice", "Split") if found else None
        if found and half and half.inputs[0] in (found["x"], found["cosines"]):
            x, cosines = found["x"], found["cosines"]
            if half.inputs[0] != x:  # Their product commutes.
                x, cosines = cosines, x
            inputs = [x, cosines, found["sines"], found["first"], found["second"]]
            nodes = [key for key in reversed(found) if isinstance(key, Node)]
            fuse_nodes(graph, "weebill.Rotary", nodes, inputs, last.name)
