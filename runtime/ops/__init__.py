"""The operators, one family a file. A file is imported when a model first needs one of its operators."""

from importlib import import_module

from ..errors import UnsupportedError, blaming
from ..graph import Node
from ._index import FAMILIES
from .base import REGISTRY, Operator

CUSTOM: dict[str, type[Operator]] = {}
"""The operators of `register_op`, by their names in a file."""


def find(op: str) -> type[Operator] | None:
    """The class that implements `op`, if there is one."""
    if op not in REGISTRY and op in FAMILIES:
        import_module(FAMILIES[op], __name__)
    return REGISTRY.get(op)


def registry() -> dict[str, type[Operator]]:
    """Every operator, by name."""
    for family in FAMILIES.values():
        import_module(family, __name__)
    return REGISTRY


def create(node: Node) -> Operator:
    try:
        kind = REGISTRY.get(node.op) or find(node.op)
        if kind is None:
            raise UnsupportedError("the operator is not supported")
        return kind(node)
    except Exception:
        with blaming(node):
            raise
