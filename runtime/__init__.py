"""A small, fast ONNX inference runtime for ARM and x86 CPUs. The names in `__all__` are public."""

from .about import __version__, info
from .errors import InputError, MemoryLimitError, ModelError, UnsupportedError, WeebillError
from .model import Model, load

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
]
