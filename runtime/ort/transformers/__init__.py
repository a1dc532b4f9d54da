"""Of ONNX Runtime's tools for transformers, only the helper that apps use while they run a model."""
