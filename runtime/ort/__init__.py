"""A stand-in for the `onnxruntime` module, so that an app written for it runs on Weebill unedited."""

import os
import sys

from . import capi, session
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .session import CPU, InferenceSession, ModelMetadata, NodeArg

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

__version__ = "1.32.0"
"""The release of ONNX Runtime whose interface this follows, for apps that ask for a recent one."""

_PATH = os.path.join(os.path.dirname(__file__), "path")

# Where ONNX Runtime defines InferenceSession. Apps import it from there for their annotations.
vars(capi)["onnxruntime_inference_collection"] = session


def install() -> None:
    """Make `import onnxruntime` give this module from now on, here and in `multiprocessing`'s children."""
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    for inner in ("", ".capi", ".capi.onnxruntime_pybind11_state"):
        sys.modules[f"onnxruntime{inner}"] = sys.modules[f"{__name__}{inner}"]
    sys.modules["onnxruntime.capi.onnxruntime_inference_collection"] = session
    if _PATH not in sys.path:
        sys.path.insert(1, _PATH)


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Weebill uses no GPU libraries, so there is nothing to load."""


def set_default_logger_severity(severity: int) -> None:
    """Weebill writes no log, so there is nothing to set."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """Weebill sends nothing anywhere, so there is nothing to turn on or off."""


enable_telemetry_events = disable_telemetry_events
