"""Strings, sequences, maps and optionals on their way into a run, through it, and out of it.

Inside a run each is an array of Python objects, which never enters the arena: the planner ends a segment at any node
that reads one, and that node is evaluated like a dynamic operator. All but strings are boxed, as dtypes.py describes.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import STRING, boxed, container, is_boxed, type_name, unboxed
from ..errors import InputError, blaming, printable
from ..graph import Array, DType, Graph, Node, ValueInfo
from ..ops import create
from ..ops.base import Operator
from ..steps.builder import Builder
from ..steps.numpy_step import as_list
from ..steps.tensor import FLOAT, known


def fed(info: ValueInfo, value: Any, numbers: Callable[[ValueInfo, Any], Array]) -> Array:
    """Return an input of one of these types as a run holds it. `numbers` makes a tensor of numbers."""
    assert info.dtype is not None
    label, parts = f'input "{printable(info.name)}"', container(info.dtype)
    if parts is None:
        tensor = _strings(label, value) if info.dtype.hasobject else numbers(info, value)
        return tensor.astype(FLOAT) if tensor.dtype == np.float16 else tensor
    kind, *dtypes = parts
    inner = [info._replace(dtype=dtype) for dtype in dtypes]
    if kind == "optional":
        return boxed(None) if value is None else fed(inner[0], value, numbers)
    if not isinstance(value, list | tuple if kind == "seq" else Mapping):
        wanted = "a list" if kind == "seq" else "a dict"
        raise InputError(
            f"{label} must be {wanted}, for {type_name(info.dtype)}, but is of type {type(value).__name__}"
        )
    if kind == "seq":
        return boxed([unboxed(fed(inner[0], item, numbers)) for item in value], info.dtype)
    entries = dict(value)
    keys, values = (
        fed(side, [*items], numbers) for side, items in zip(inner, (entries, entries.values()), strict=True)
    )
    return boxed(dict(zip(keys.tolist(), values.tolist(), strict=True)), info.dtype)


def _strings(label: str, value: Any) -> Array:
    """As in ONNX Runtime, an object that is no string counts as its text: a missing category is "nan" or "None"."""
    array = np.asarray(value, STRING)
    items = array.ravel().tolist()
    numeric = isinstance(value, np.ndarray) and value.dtype.kind not in "OSUT"
    if numeric or value is None or any(isinstance(item, list | tuple | dict | np.ndarray) for item in items):
        raise InputError(f"{label} must be a regular array of strings")
    texts = [item.decode(errors="backslashreplace") if isinstance(item, bytes) else str(item) for item in items]
    return np.array(texts, STRING).reshape(array.shape)


def evaluate(op: Operator, arguments: list[Any]) -> list[Array]:
    """Run an operator that is not dynamic, on inputs of which some hold objects."""
    if op.node.op == "Identity":
        return arguments
    if any(x is not None and is_boxed(x) for x in arguments):
        raise InputError("it takes tensors, not a sequence, a map or an absent optional")
    if not op.takes_strings:
        raise InputError("it takes numbers, not strings")
    tensors = [None if x is None else known(x) for x in arguments]
    types = op.infer(*tensors)
    types = types if isinstance(types, list) else [types]
    for dtype, shape in types:
        Builder.check_size(dtype, shape)
    results = as_list(op.evaluate(*(arguments if op.reads_data else tensors)))
    return [np.asarray(result, dtype) for result, (dtype, _) in zip(results, types, strict=False)]


class Presenter:
    """Gives the outputs that may hold objects their form for the caller.

    A last node that only names or lists its input, such as ZipMap, is taken out of `graph` and applied here. A tabular
    model is then one native segment, which matters when a call has one row.
    """

    def __init__(self, graph: Graph) -> None:
        producers = {name: node for node in graph.nodes for name in node.outputs}
        self.functions: list[tuple[int, Callable[[Array], Any], Node | None]] = []
        outputs = list(graph.outputs)
        for index, info in enumerate(graph.outputs):
            node = producers.get(info.name)
            while node is not None and node.op == "Identity":
                node = producers.get(node.inputs[0])
            if node is not None and hasattr(op := create(node), "present"):
                outputs[index] = ValueInfo(node.inputs[0], None, None)
                self.functions.append((index, op.present, node))
            elif info.dtype is None or info.dtype.hasobject:
                self.functions.append((index, partial(_released, info.dtype), None))
        needed, nodes = {info.name for info in outputs}, []
        for node in reversed(graph.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.reads())
                nodes.append(node)
        self.graph = Graph(nodes[::-1], graph.inputs, outputs)

    def __call__(self, results: list[Any]) -> list[Any]:
        for index, function, node in self.functions:
            try:
                results[index] = function(results[index])
            except Exception:
                with blaming(node or "an output"):
                    raise
        return results


def _released(dtype: "DType | None", value: Any) -> Any:
    """Return a result that shares no array with the feed or the model. `dtype` is the declared one."""
    parts = None if dtype is None else container(dtype)
    if parts is not None and parts[0] == "optional":
        return _released(parts[1], value)
    value = unboxed(value) if isinstance(value, np.ndarray) else value
    if isinstance(value, list):
        return [_released(parts[1] if parts else None, item) for item in value]
    if isinstance(value, np.ndarray) and dtype == np.float16:
        with np.errstate(all="ignore"):
            return value.astype(dtype, "C")
    return value.copy() if isinstance(value, np.ndarray) else value
