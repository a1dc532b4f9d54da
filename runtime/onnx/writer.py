"""Writes a ModelFile as an ONNX file."""

from array import array as compact_list
from typing import Any

import numpy as np

from ..dtypes import container, is_4bit, type_code
from ..errors import UnsupportedError
from ..graph import Array, Graph, Node, ValueInfo
from . import schema
from .file import Function, ModelFile, Reference
from .protobuf import Message, encode

_ATTRIBUTE_TYPES = {field: code for code, field in schema.ATTRIBUTE_FIELDS.items()}
# The first opset of each IR version. Version 4 is the first whose initializers need not be inputs.
_IR_VERSIONS = {0: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}


def model_bytes(file: ModelFile) -> bytes:
    lowest = max(version for opset, version in _IR_VERSIONS.items() if opset <= file.opsets.get("", 0))
    graph = _graph(file.graph, nested=False) | {"name": file.graph_name or "main", "doc_string": file.graph_doc or None}
    message = {
        "ir_version": max(file.ir_version, lowest, 10 if file.functions else 0),
        "producer_name": file.producer or None,
        "producer_version": file.producer_version or None,
        "domain": file.domain or None,
        "model_version": file.version or None,
        "doc_string": file.doc or None,
        "graph": graph,
        "opset_import": _opsets(file.opsets),
        "metadata_props": [{"key": key, "value": value} for key, value in file.graph.metadata.items()],
        "functions": [_function(op, function) for op, function in file.functions.items()],
    }
    pieces = encode(schema.MODEL, message)
    if sum(map(len, pieces)) >= 1 << 31:
        raise UnsupportedError("a model of 2 GiB or more does not fit one ONNX file")
    return b"".join(pieces)


def _opsets(opsets: dict[str, int]) -> list[Message]:
    return [{"domain": domain, "version": version} for domain, version in opsets.items()]


def _graph(graph: Graph, nested: bool = True) -> Message:
    nodes, outputs = list(graph.nodes), list(graph.outputs)
    if nested:
        # In a file, a subgraph cannot return a name from outside, nor one name twice.
        made = {name for node in nodes for name in node.outputs}
        for index, info in enumerate(outputs):
            if info.name not in made:
                outputs[index] = info._replace(name=f"{info.name}/returned{index}")
                nodes.append(Node("Identity", [info.name], [outputs[index].name]))
            made.discard(info.name)
    return {
        "name": "body",
        "node": _nodes(nodes),
        "initializer": [_tensor(array, name) for name, array in graph.constants.items()],
        "input": [_value_info(info) for info in graph.inputs],
        "output": [_value_info(info) for info in outputs],
    }


def _function(op: str, function: Function) -> Message:
    return _op(op, "name") | {
        "input": [info.name for info in function.body.inputs],
        "output": [info.name for info in function.body.outputs],
        "attribute": [name for name, value in function.attributes.items() if value is None],
        "attribute_proto": [_attribute(*pair) for pair in function.attributes.items() if pair[1] is not None],
        "node": _nodes(function.body.nodes),
        "opset_import": _opsets(function.opsets),
    }


def _op(op: str, field: str) -> Message:
    op, _, overload = op.partition(":")
    domain, _, name = op.rpartition(".")
    return {field: name, "domain": domain or None, "overload": overload or None}


def _nodes(nodes: list[Node]) -> list[Message]:
    messages, names = [], set()
    for index, node in enumerate(nodes):
        # ONNX Runtime refuses two nodes of one name, which a rewrite of one node into several leaves.
        name = node.name if node.name not in names else f"{node.name}#{index}"
        names.add(name)
        attributes = [_attribute(*pair) for pair in node.attrs.items() if pair[1] is not None]
        fields = {"input": node.inputs, "output": node.outputs, "name": name, "attribute": attributes}
        messages.append(_op(node.op, "op_type") | fields)
    return messages


def _attribute(name: str, value: Any) -> Message:
    if isinstance(value, Reference):
        return {"name": name, "ref_attr_name": value.name}
    if isinstance(value, Graph):
        field, value = "g", _graph(value)
    elif isinstance(value, np.ndarray):
        field, value = "t", _tensor(value)
    elif isinstance(value, ValueInfo):
        field, value = "tp", _value_info(value).get("type", {})
    elif isinstance(value, compact_list):
        field = "floats" if value.typecode == "f" else "ints"
    elif not isinstance(value, tuple | list):
        field = "s" if isinstance(value, str) else "f" if isinstance(value, float | np.floating) else "i"
    elif any(isinstance(item, np.ndarray) for item in value):
        field, value = "tensors", [_tensor(item) for item in value]
    elif any(isinstance(item, str) for item in value):
        field = "strings"
    else:
        field = "floats" if any(isinstance(item, float | np.floating) for item in value) else "ints"
    return {"name": name, "type": _ATTRIBUTE_TYPES[field], field: value}


def _tensor(array: Array, name: str | None = None) -> Message:
    if array.dtype.hasobject:
        return {"dims": array.shape, "data_type": type_code(array.dtype), "name": name, "string_data": [*array.flat]}
    data: Array = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    if is_4bit(array.dtype):
        data, odd = data[0::2] & 15, data[1::2]
        data[: odd.size] |= odd << 4
    return {"dims": array.shape, "data_type": type_code(array.dtype), "name": name, "raw_data": data.data}


def _value_info(info: ValueInfo) -> Message:
    if info.dtype is None:
        return {"name": info.name}
    if parts := container(np.dtype(info.dtype)):
        element = _value_info(info._replace(dtype=parts[-1]))["type"]
        key = type_code(parts[1]) if parts[0] == "map" else None
        return {"name": info.name, "type": {parts[0]: {"key": key, "element": element}}}
    dims = [{"param" if isinstance(size, str) else "value": size} for size in info.shape or ()]
    tensor = {"elem_type": type_code(np.dtype(info.dtype)), "shape": None if info.shape is None else {"dim": dims}}
    return {"name": info.name, "type": {"tensor": tensor}}
