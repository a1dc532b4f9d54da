"""Constant folding: computes at load what depends on constants alone."""

from math import prod

import numpy as np

from .. import limits, ops
from ..errors import WeebillError, blaming
from ..graph import Array, Node
from ..onnx.pairs import is_bit_packed, unpack_constants
from ..steps.numpy_step import as_list
from ..steps.tensor import known
from .rewrite import Rewriter


def fold_constants(graph: Rewriter) -> None:
    constants = graph.constants
    budget = limits.FOLD_TOTAL_BYTES + 4 * sum(value.nbytes for value in constants.values())
    time = 1e9 * limits.FOLD_SECONDS
    is_constant = constants.__contains__
    for node in graph.nodes():
        # Quantized weights stay small, and recognisable to the integer kernels.
        if all(map(is_constant, filter(None, node.inputs))) and "Dequantize" not in node.op:
            inputs = [constants.get(name) for name in node.inputs]
            if any(is_bit_packed(value) for value in inputs if value is not None):
                continue
            size = sum(value.nbytes for value in {id(x): x for x in inputs}.values() if value is not None)
            # Widening float16 weights doubles them.
            room = min(budget - size, limits.FOLD_BYTES + size * (4 if node.op == "Cast" else 1))
            evaluated = _evaluate(node, inputs, room, time)
            if evaluated is not None:
                results, cost = evaluated
                time -= cost
                budget -= size + sum(value.nbytes for value in results)
                constants.update({name: value for name, value in zip(node.outputs, results, strict=False) if name})
                graph.replace(node)


def unpack_the_rest(graph: Rewriter) -> None:
    """Unpack the 4-bit matrices that no kernel takes bit-packed, so that they become ordinary constants."""
    if unpack_constants(graph.constants, graph.constants):
        fold_constants(graph)


def _evaluate(node: Node, inputs: "list[Array | None]", room: int, time: float) -> "tuple[list[Array], float] | None":
    """Return the node's results and their cost, if they fit in `room` bytes and `time` nanoseconds."""
    operator = ops.create(node)
    if operator.stateful or operator.dynamic or not hasattr(operator, "evaluate"):
        return None
    try:
        tensors = [None if value is None else known(value) for value in inputs]
        inferred = operator.infer(*tensors)
        types = inferred if isinstance(inferred, list) else [inferred]
        if len(types) < len(node.outputs) or sum(prod(shape) * dtype.itemsize for dtype, shape in types) > room:
            return None
        if (cost := operator.cost(*tensors)) > time:
            return None
        with np.errstate(all="ignore"):
            results = as_list(operator.evaluate(*inputs))
            return [_own(result, dtype) for result, (dtype, _) in zip(results, types, strict=False)], cost
    except (WeebillError, MemoryError):
        # The node may be in a branch that never runs. If it does run, it fails then, under its name.
        return None
    except Exception:
        with blaming(node):
            raise


def _own(result: Array, dtype: "np.dtype[np.generic]") -> Array:
    """Return the result as a constant, which must not keep a larger array alive."""
    array = np.asarray(result, dtype, order="C")
    return array.copy() if isinstance(array.base, np.ndarray) and array.base.nbytes > array.nbytes else array
