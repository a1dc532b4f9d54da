"""ONNX Runtime's functions that concern the whole process."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from .. import about

__version__ = version = "1.32.0"
"""The release of ONNX Runtime whose interface this follows, for apps that ask for a recent one."""
package_name = "onnxruntime"
cuda_version = ""
CPU = "CPUExecutionProvider"


class OrtHardwareDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtHardwareDevice(NamedTuple):
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = {}


class OrtEpDevice(NamedTuple):
    ep_name: str = CPU
    ep_vendor: str = "Weebill"
    ep_metadata: dict[str, str] = {}
    ep_options: dict[str, str] = {}
    device: OrtHardwareDevice = OrtHardwareDevice()


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def get_hardware_devices() -> list[OrtHardwareDevice]:
    return [OrtHardwareDevice()]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Weebill {about.__version__}, standing in for ONNX Runtime {__version__}"


def print_debug_info() -> None:
    print(get_build_info(), about.info())


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """Seed the random operators that have no seed of their own, in the sessions that are made from now on."""
    from ..ops import random

    random.default_seed = int(seed) % 2**64


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Weebill uses no GPU libraries, so there is nothing to load."""


def set_default_logger_severity(severity: int) -> None:
    """Weebill writes no log, so there is nothing to set."""


set_default_logger_verbosity = set_default_logger_severity


def set_default_logger_callback(callback: Callable[..., Any] | None, *arguments: Any, **options: Any) -> None:
    """Weebill writes no log, so the callback is never called."""


def disable_telemetry_events() -> None:
    """Weebill sends nothing anywhere, so there is nothing to turn on or off."""


enable_telemetry_events = disable_telemetry_events
