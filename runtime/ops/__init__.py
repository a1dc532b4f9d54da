"""The operators, with related ones in one file. A file is imported when a model first needs one of its operators."""

from importlib import import_module

from ..errors import UnsupportedError, blaming
from ..graph import Node
from ._index import MODULES
from .base import REGISTRY, Operator

CUSTOM: dict[str, type[Operator]] = {}
"""The operators that `register_op` has supplied, by the name that a model uses for each."""
_imported: set[str] = set()


def find(op: str) -> type[Operator] | None:
    """Return the class that implements `op`, or None if there is none."""
    # An operator is registered before its file has been read to the end, maybe by another thread.
    if op not in _imported and op in MODULES:
        import_module(MODULES[op], __name__)
        _imported.add(op)
    return REGISTRY.get(op)


def registry() -> dict[str, type[Operator]]:
    """Import every operator, and return them by name."""
    for module in MODULES.values():
        import_module(module, __name__)
    return REGISTRY


def create(node: Node) -> Operator:
    try:
        kind = find(node.op)
        if kind is None:
            raise UnsupportedError("the operator is not supported")
        return kind(node)
    except Exception:
        with blaming(node):
            raise
