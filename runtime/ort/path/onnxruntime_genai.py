"""Refuses `import onnxruntime_genai` wherever the stand-in is on the path. The real one would fail obscurely."""

raise ImportError(
    "onnxruntime_genai calls ONNX Runtime's compiled library, for which Weebill cannot stand in. Run this program "
    "without Weebill, or load the model.onnx that the genai builder has written with weebill.load",
    name=__name__,
)
