"""The operators, one family a file."""

from importlib import import_module

from ..errors import ModelError, UnsupportedError, blame
from ..graph import Node
from .base import REGISTRY, Operator

# Families are imported in this order, and only until the operator that is wanted turns up: keep the rare ones last.
FAMILIES = (
    # What most image models use.
    "conv",
    "concat",
    "pool",
    "resize",
    "shape",
    "activation",
    "arithmetic",
    "cast",
    "slicing",
    "normalization",
    "reduce",
    "softmax",
    # What sequence models add.
    "matmul",
    "attention",
    "gather",
    "generate",
    "pad",
    "control",
    "logic",
    # What quantized models add.
    "quantized.linear",
    "quantized.requantize",
    "quantized.conv",
    "quantized.matmul",
    # The rest.
    "recurrent",
    "search",
    "scatter",
    "cumulative",
    "random",
    "blocks",
    "einsum",
    "grid_sample",
    "lrn",
    "stft",
    "contrib",
    "quantized.qlinear",
)

CUSTOM: dict[str, type[Operator]] = {}
"""The operators of `register_op`, by their names in a file."""


def find(op: str) -> type[Operator] | None:
    """The class that implements `op`, if there is one."""
    if op not in REGISTRY:
        for family in FAMILIES:
            import_module(f".{family}", __name__)
            if op in REGISTRY:
                break
    return REGISTRY.get(op)


def registry() -> dict[str, type[Operator]]:
    """Every operator, by name."""
    for family in FAMILIES:
        import_module(f".{family}", __name__)
    return REGISTRY


def create(node: Node) -> Operator:
    try:
        kind = REGISTRY.get(node.op) or find(node.op)
        if kind is None:
            raise UnsupportedError("the operator is not supported")
        return kind(node)
    except Exception as error:
        raise blame(node, error, ModelError) from error
