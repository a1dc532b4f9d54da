"""Answers `import onnxruntime...` with the modules of the stand-in."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from .left_out import REASONS, explain

_STATE = "weebill.ort.capi.onnxruntime_pybind11_state"
MODULES = {
    "backend": "weebill.backend",
    "capi": "weebill.ort.capi",
    "capi._pybind_state": _STATE,
    "capi.build_and_package_info": "weebill.ort.process",
    "capi.onnxruntime_inference_collection": _STATE,
    "capi.onnxruntime_pybind11_state": _STATE,
    "transformers": "weebill.ort.transformers",
    "transformers.io_binding_helper": "weebill.ort.transformers.io_binding_helper",
}


class Importer:
    """A finder and loader that gives the stand-in's modules under ONNX Runtime's names, without loading them again."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        inner = _inner(name)
        if sys.modules.get("onnxruntime") is not sys.modules["weebill.ort"] or MODULES.get(inner) == name:
            return None
        return ModuleSpec(name, cls) if inner in MODULES or _reason(inner) else None  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        inner = _inner(module.__name__)
        if inner not in MODULES:
            raise ImportError(explain("onnxruntime", inner, _reason(inner) or ""), name=module.__name__)
        sys.modules[module.__name__] = import_module(MODULES[inner])


def _inner(name: str) -> str:
    """`from onnxruntime import x` looks for a module under the stand-in's own name."""
    return next((name.removeprefix(top) for top in ("onnxruntime.", "weebill.ort.") if name.startswith(top)), "")


def _reason(inner: str) -> str | None:
    return REASONS.get(inner) or REASONS.get(inner.partition(".")[0])
