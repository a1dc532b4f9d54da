"""The passes for quantized models. Their code is imported only when a model needs it."""

from ..rewrite import Rewriter

DEQUANTIZING = ("DequantizeLinear", "weebill.DequantizeBits")


def keep_codes(graph: Rewriter) -> None:
    if graph.has(*DEQUANTIZING, "com.microsoft.GatherBlockQuantized"):
        from . import packed

        packed.keep_codes(graph)


def dequantize_weights(graph: Rewriter) -> None:
    if graph.has(*DEQUANTIZING):
        from . import weights

        weights.dequantize_weights(graph, DEQUANTIZING)


def keep_activations_quantized(graph: Rewriter) -> None:
    if graph.has("weebill.IntegerConv", "weebill.IntegerConvTranspose"):
        from . import activations

        activations.keep_activations_quantized(graph)


def fuse_quantized(graph: Rewriter) -> None:
    if graph.has("DequantizeLinear", "DynamicQuantizeLinear"):
        from . import integer_layers, requantize

        requantize.dequantize_early(graph)
        requantize.drop_repeated_roundings(graph)
        integer_layers.fuse_dynamic_layers(graph)
        integer_layers.fuse_static_layers(graph)
        dequantize_weights(graph)
        requantize.fuse_requantizations(graph)
