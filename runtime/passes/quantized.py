"""The passes for quantized models. Their code is imported only when a model needs it."""

from .rewrite import Rewriter

DEQUANTIZING = ("DequantizeLinear", "weebill.DequantizeBits")


def dequantize_weights(graph: Rewriter) -> None:
    if graph.has(*DEQUANTIZING):
        from . import quantized_weights

        quantized_weights.dequantize_weights(graph)
