"""The passes for quantized models."""

DEQUANTIZING = ("DequantizeLinear", "weebill.DequantizeBits")
