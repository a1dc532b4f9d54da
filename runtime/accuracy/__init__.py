"""How far results are from a reference, for `weebill check` and the quantizer.

difference  compares two runtimes value by value      ties      tells a fault from a tie that fell the other way
measures    says what quantization costs a user       guard     picks a measure for each output, and applies it
peer        runs ONNX Runtime                         overflow  finds the layer that is too large for float16
"""
