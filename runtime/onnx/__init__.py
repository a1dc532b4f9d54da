"""ONNX files to graphs and back, without the onnx package."""
