"""A small, fast ONNX inference runtime for ARM and x86 CPUs. The names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING

from .about import __version__, info
from .errors import CancelledError, InputError, MemoryLimitError, ModelError, UnsupportedError, WeebillError
from .loading import load
from .model import Model

if TYPE_CHECKING:
    from .arrays.bags import embedding_bag
    from .arrays.channels import dequantize_per_channel, quantize_per_channel
    from .arrays.concat import concat
    from .arrays.conv_transpose import ConvTranspose, conv_transpose
    from .arrays.images import prepare_image
    from .arrays.rowwise import dequantize_rowwise, matmul_rowwise, quantize_rowwise
    from .arrays.stochastic import dequantize_stochastic, quantize_stochastic
    from .engine.state import State
    from .generation import Generator
    from .ops.custom import register_op
    from .quantizer import quantize_model

__all__ = [
    "CancelledError",
    "ConvTranspose",
    "Generator",
    "InputError",
    "MemoryLimitError",
    "Model",
    "ModelError",
    "State",
    "UnsupportedError",
    "WeebillError",
    "__version__",
    "concat",
    "conv_transpose",
    "dequantize_per_channel",
    "dequantize_rowwise",
    "dequantize_stochastic",
    "embedding_bag",
    "info",
    "load",
    "matmul_rowwise",
    "prepare_image",
    "quantize_model",
    "quantize_per_channel",
    "quantize_rowwise",
    "quantize_stochastic",
    "register_op",
]

# Running a model needs none of these, so they are imported on first use.
_SUBMODULES = ("backend", "ort")
_HOMES = {
    "ConvTranspose": "arrays.conv_transpose",
    "Generator": "generation",
    "State": "engine.state",
    "concat": "arrays.concat",
    "conv_transpose": "arrays.conv_transpose",
    "dequantize_per_channel": "arrays.channels",
    "dequantize_rowwise": "arrays.rowwise",
    "dequantize_stochastic": "arrays.stochastic",
    "embedding_bag": "arrays.bags",
    "matmul_rowwise": "arrays.rowwise",
    "prepare_image": "arrays.images",
    "quantize_model": "quantizer",
    "quantize_per_channel": "arrays.channels",
    "quantize_rowwise": "arrays.rowwise",
    "quantize_stochastic": "arrays.stochastic",
    "register_op": "ops.custom",
}

if not TYPE_CHECKING:  # where it would make every misspelt name valid

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
