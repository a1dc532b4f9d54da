"""The operators of ai.onnx.ml, for tabular models."""
