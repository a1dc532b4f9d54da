"""Trims the coefficients of a linear model that declares fewer features than it has coefficients for.

ONNX Runtime ships such an example, and reads the first coefficients as a narrower matrix. That is followed only where
the file itself fixes the width: a feed that is too narrow for a model of free width is a mistake, and is refused.
"""

from .rewrite import Rewriter


def trim_coefficients(graph: Rewriter) -> None:
    widths = {info.name: info.shape[-1] for info in graph.graph.inputs if info.shape}
    for node in graph.nodes("ai.onnx.ml.LinearClassifier", "ai.onnx.ml.LinearRegressor"):
        width, outputs = widths.get(node.inputs[0]), len(node.attrs.get("intercepts", ()))
        if isinstance(width, int) and width * outputs > 0:
            node.attrs["coefficients"] = node.attrs["coefficients"][: width * outputs]
