"""A stand-in for the `onnxruntime` module, so that an app written for it runs on Weebill unedited."""

import os
import sys
from typing import TYPE_CHECKING

from . import capi, process
from .binding import IOBinding, SessionIOBinding
from .descriptions import ModelMetadata, NodeArg
from .importing import Importer
from .left_out import refuse
from .options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from .process import (
    OrtEpDevice,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    __version__,
    cuda_version,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_ep_devices,
    get_version_string,
    has_collective_ops,
    package_name,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
    version,
)
from .session import InferenceSession
from .values import OrtDevice, OrtValue, copy_tensors

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtDevice",
    "OrtEpDevice",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "__version__",
    "capi",
    "copy_tensors",
    "cuda_version",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "install",
    "package_name",
    "preload_dlls",
    "print_debug_info",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
    "version",
]

_PATH = os.path.join(os.path.dirname(__file__), "path")


def install(*, version: str | None = None) -> None:
    """Make `import onnxruntime` give this module from now on, here and in `multiprocessing`'s children.

    Only the module that `weebill stand-in install` writes gives a `version`, which is that of its own metadata.
    """
    for name in [name for name in sys.modules if name.startswith("onnxruntime.")]:
        del sys.modules[name]
    sys.modules["onnxruntime"] = sys.modules[__name__]
    if Importer not in sys.meta_path:
        sys.meta_path.insert(0, Importer)
    if version is not None:
        for module in sys.modules[__name__], process:
            vars(module).update(__version__=version, version=version)
    elif _PATH not in sys.path:
        sys.path.insert(1, _PATH)


if not TYPE_CHECKING:  # where it would make every misspelt name valid

    def __getattr__(name):
        refuse("onnxruntime", name)
