"""A small, fast ONNX inference runtime for ARM and x86 CPUs. The names in `__all__` are public."""

from importlib import import_module
from types import ModuleType

from .about import __version__, info
from .errors import InputError, MemoryLimitError, ModelError, UnsupportedError, WeebillError
from .model import Model, load
from .ops.custom import register_op

__all__ = [
    "InputError",
    "MemoryLimitError",
    "Model",
    "ModelError",
    "UnsupportedError",
    "WeebillError",
    "__version__",
    "info",
    "load",
    "register_op",
]


def __getattr__(name: str) -> ModuleType:
    """Import the public submodules on first use."""
    if name not in ("backend", "ort"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f".{name}", __name__)
