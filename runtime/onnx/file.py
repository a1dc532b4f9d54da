"""What an ONNX file holds besides its graph."""

from os import stat_result
from typing import Any

from ..graph import Graph
from ..records import NamedTuple

CURRENT = 29
"""The newest opset whose changes the operators follow."""


class Reference(NamedTuple):
    """An attribute in a function's body that takes its value from the call."""

    name: str


class Unreadable(NamedTuple):
    """An attribute of a type that is not supported. It stops a load only if an output needs its node."""


class Function(NamedTuple):
    """A model-local function. `attributes` holds the default of each, or None."""

    body: Graph
    attributes: dict[str, Any]
    opsets: dict[str, int]


class ModelFile(NamedTuple):
    """A model as it is stored. ONNX's own domain is "" in `opsets`, and `functions` are keyed like `Node.op`.

    The model's metadata is `graph.metadata`. With `ir_version` 0, the writer picks the lowest that suits the opset.
    """

    graph: Graph
    opsets: dict[str, int]
    functions: dict[str, Function] = {}
    ir_version: int = 0
    producer: str = ""
    producer_version: str = ""
    domain: str = ""
    version: int = 0
    doc: str = ""
    graph_name: str = ""
    graph_doc: str = ""
    paths: tuple[str, ...] = ()
    """The files that it was read from, external data included."""
    external: dict[str, stat_result] = {}
    """By location, how each file of external data was when it was read."""
