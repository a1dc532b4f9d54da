"""The passes for quantized models."""

DEQUANTIZING = ("DequantizeLinear", "weebill.DequantizeBits")
INTEGER_CONVS = ("weebill.IntegerConv", "weebill.IntegerConvTranspose")
