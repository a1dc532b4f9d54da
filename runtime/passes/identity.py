"""Remove the nodes that return their input."""

from .rewrite import Rewriter


def remove_identities(graph: Rewriter) -> None:
    for node in graph.nodes("Identity", "Dropout"):
        training = len(node.inputs) > 2 and graph.scalar(node.inputs[2]) != 0
        if not training and not any(map(graph.is_used, node.outputs[1:])):
            graph.bypass(node, node.inputs[0])
