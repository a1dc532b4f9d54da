"""What a case is, and the table of all those whose files have been imported."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import onnx

from ..models.catalog import Feed
from .usage import Use


class Case(NamedTuple):
    model: onnx.ModelProto
    feed: Feed
    use: Use


CASES: dict[str, Callable[[], Case]] = {}
"""Operators are called "op_NAME", and models "m_NAME"."""


def case(function: Callable[..., Case], name: str = "", *arguments: Any, **options: Any) -> Callable[..., Case]:
    """Add the model that `function` makes from these arguments. It also serves as a decorator."""
    CASES[f"m_{name or function.__name__}"] = partial(function, *arguments, **options)
    return function
