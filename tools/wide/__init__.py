"""The wide suite: single operators and small models that Weebill was not tuned on, timed beside ONNX Runtime.

The models are look-alikes of deployed ones, with seeded random weights. The operators were chosen to find losses.
"""
