"""Models of one node, a file for each kind. They need only onnx and NumPy."""
