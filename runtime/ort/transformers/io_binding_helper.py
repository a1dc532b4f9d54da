"""Between the names that a session gives its types, and the types of NumPy, PyTorch and ONNX."""

from importlib import import_module
from typing import Any

import numpy as np

from ...dtypes import type_code
from ..left_out import refuse
from ..session import InferenceSession
from ..values import type_string

_DTYPES = {type_string(dtype): dtype for dtype in map(np.dtype, "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split())}  # noqa: SIM905


def _find(table: dict[str, Any], name: str) -> Any:
    if name not in table:
        raise ValueError(f"{name} is not among {', '.join(table)}")
    return table[name]


def _types(session: InferenceSession) -> dict[str, str]:
    return {arg.name: arg.type for arg in (*session.get_inputs(), *session.get_outputs())}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> Any:
        return _find({arg.name: arg.type for arg in ort_session.get_inputs()}, name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> Any:
        return _find({arg.name: arg.type for arg in ort_session.get_outputs()}, name)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return bool if ort_type == "tensor(bool)" else _find(_DTYPES, ort_type).type

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return type_code(_find(_DTYPES, ort_type))

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(_find(_DTYPES, ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(import_module("torch"), _find(_DTYPES, type_string(np.dtype(numpy_type))).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        names = {f"torch.{dtype.name}": name for name, dtype in _DTYPES.items()}
        return TypeHelper.ort_type_to_numpy_type(_find(names, str(torch_type)))

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_numpy_type(kind) for name, kind in _types(ort_session).items()}

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return {name: TypeHelper.ort_type_to_onnx_type(kind) for name, kind in _types(ort_session).items()}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return {name: TypeHelper.ort_type_to_torch_type(kind) for name, kind in _types(ort_session).items()}


def __getattr__(name: str) -> Any:
    refuse("onnxruntime.transformers.io_binding_helper", name)
