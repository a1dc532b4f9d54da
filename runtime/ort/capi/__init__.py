"""Where ONNX Runtime defines its classes and errors. Apps import them from any of these modules."""

from .. import process as build_and_package_info
from . import onnxruntime_pybind11_state

_pybind_state = onnxruntime_inference_collection = onnxruntime_pybind11_state

__all__ = ["_pybind_state", "build_and_package_info", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
