"""All that ONNX Runtime's compiled module has: its classes, its functions and its errors."""

# ruff: noqa: F403

from typing import Any

from ..binding import *
from ..descriptions import *
from ..errors import *
from ..left_out import refuse
from ..options import *
from ..process import *
from ..session import *
from ..values import *


def __getattr__(name: str) -> Any:
    refuse("onnxruntime.capi", name)
