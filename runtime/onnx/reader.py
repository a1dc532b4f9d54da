"""Reads an ONNX file as a ModelFile, and rewrites nothing."""

import os
from contextlib import closing
from typing import Any, TypeAlias

from .. import limits
from .._kernels.protobuf import LONG_LIST, Decoder
from ..dtypes import container_type, opaque, read_type
from ..errors import InputError, ModelError, UnsupportedError, WeebillError, blame, printable
from ..graph import Array, Graph, Node, ValueInfo
from ..system.huge_pages import Slabs
from ..system.memory import require
from . import schema
from .file import Function, ModelFile, Reference, Unreadable
from .protobuf import Message
from .source import Source
from .tensors import TensorReader
from .unread import LEAST_TABLE_BYTES, Span

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview"

_FLOAT = 1
_IR_VERSION_TAG, _PRODUCER_TAG = b"\x08", b"\x12"
"""Writers start a model with these two fields."""
_SIGNATURES = (
    (b"version https://git-lfs", "a Git LFS pointer: fetch the file itself with `git lfs pull`"),
    ((b"<!doctype", b"<html", b"<?xml", b"<head"), "an HTML or XML page: download the file itself, not its page"),
    (b"pk\x03\x04", "a zip archive, such as a PyTorch checkpoint: unpack it, or use torch.onnx.export"),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04"), "a pickle, such as a PyTorch checkpoint: export its model to ONNX"),
    (b"\x89hdf", "an HDF5 file, such as a Keras model: convert it with tf2onnx"),
    (b"gguf", "a GGUF file: export the original model to ONNX"),
    (b"\x1f\x8b", "a gzip archive: unpack it"),
    (b"\x93numpy", "a NumPy array"),
    ((b"\x89png", b"\xff\xd8\xff"), "a picture"),
    (b"{", "JSON"),
)
_SIGNATURES_AT_4 = {
    b"TFL3": "a TFLite model: convert it with tf2onnx",
    b"ORTM": "ONNX Runtime's own .ort format: use the .onnx file that it was made from",
    b'\0\0\0\0{"': "a safetensors checkpoint: export its model to ONNX",
}
"""These formats are told by what follows their first four bytes."""
_EMPTY: dict[str, Any] = {"f": 0.0, "i": 0, "s": "", "t": {}, "g": {}, "sparse_tensor": {}}


def read_model(
    source: ModelSource,
    memory_limit: int | None = None,
    bit_packed: bool = False,
    unread: bool = False,
    tables: bool = False,
) -> ModelFile:
    """Read a model from its path or its bytes. The result shares no memory with either.

    With `bit_packed`, the result is for `optimize` alone: its large 4-bit matrices stay bit-packed, as pairs.py says.
    With `unread`, large float matrices are left in the source, as unread.py says. With `tables`, only large
    embedding tables are.
    """
    try:
        opened = Source(source)
        try:
            return _Reader(opened, memory_limit, unread, tables).model(bit_packed)
        finally:
            opened.close()
    except InputError:
        raise
    except (WeebillError, MemoryError) as error:
        name = printable(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else "the model's bytes"
        raise blame(name, error) from None


def read_header(source: ModelSource) -> Message:
    """Read the fields that describe a model. Its nodes and its weights are passed over."""
    with closing(Source(source)) as opened:
        return Decoder(opened.read, require).message(schema.HEADER, 0, opened.size)


def read_node_metadata(source: ModelSource) -> dict[str, dict[str, str]]:
    """Read the metadata of each named node, in subgraphs too. The weights are passed over."""
    with closing(Source(source)) as opened:
        graphs = [Decoder(opened.read, require).message(schema.NODE_METADATA, 0, opened.size).get("graph", {})]
    found = {}
    while graphs:
        for node in graphs.pop().get("node", ()):
            graphs += [attribute["g"] for attribute in node.get("attribute", ()) if "g" in attribute]
            if "name" in node and "metadata_props" in node:
                found[node["name"]] = {entry.get("key", ""): entry.get("value", "") for entry in node["metadata_props"]}
    return found


class _Reader:
    def __init__(self, source: Source, memory_limit: int | None, unread: bool, tables: bool) -> None:
        self._source, self._unread, self._leaves_tables = source, unread, tables
        source.slabs = Slabs(source.size, memory_limit)
        self._tensors = TensorReader(source, memory_limit)
        self._listed = 0

    def model(self, bit_packed: bool) -> ModelFile:
        model = self._decode()
        graph = self._graph(model["graph"], bit_packed)
        graph.metadata = {entry.get("key", ""): entry.get("value", "") for entry in model.get("metadata_props", ())}
        return ModelFile(
            graph,
            _opsets(model),
            {_op(function, "name"): self._function(function) for function in model.get("functions", ())},
            model.get("ir_version", 0),
            model.get("producer_name", ""),
            model.get("producer_version", ""),
            model.get("domain", ""),
            model.get("model_version", 0),
            model.get("doc_string", ""),
            model["graph"].get("name", ""),
            model["graph"].get("doc_string", ""),
            self._tensors.external.paths(),
            self._tensors.external.statuses,
        )

    def _decode(self) -> Message:
        source = self._source
        if not source.size:
            raise ModelError("expected an ONNX model, but it is empty")
        try:
            may_halve = self._leaves_tables and source.size >= LEAST_TABLE_BYTES
            self._tensors.reserve(0 if self._unread else source.size // 2 if may_halve else source.size)
            model = Decoder(source.read, require, self._data).message(schema.MODEL, 0, source.size)
            if "graph" not in model:
                raise ModelError("it has no graph")
            if "opset_import" not in model:
                raise ModelError("it names no opset")
        except WeebillError as error:
            head = source.read(0, min(source.size, 64)).tobytes()
            if what := _other_format(head):
                raise ModelError(f"expected an ONNX model, got {what}") from None
            if not isinstance(error, ModelError):
                raise
            if head.startswith(_IR_VERSION_TAG):
                raise ModelError(f"expected a whole ONNX model, but it is truncated or damaged: {error}") from None
            raise ModelError(f"expected an ONNX model, got {source.size:,} bytes that start {head[:16]!r}") from None
        source.check_unchanged()
        return model

    def _data(self, offset: int, size: int) -> Array | Span:
        """Return a tensor's bytes; or only their place, if it may turn out to be a matrix that stays unread."""
        waits = self._unread or (self._leaves_tables and size >= LEAST_TABLE_BYTES)
        return self._source.span(offset, size) if waits else self._source.read(offset, size)

    def _graph(self, message: Message, bit_packed: bool = False) -> Graph:
        constants: dict[str, Array] = {}
        for tensor in message.pop("initializer", ()):
            unread = self._unread or (self._leaves_tables and _is_table(tensor, message))
            constants[tensor.get("name", "")] = self._tensors.dense(tensor, bit_packed, unread)
        for tensor in message.pop("sparse_initializer", ()):
            constants[tensor.get("values", {}).get("name", "")] = self._tensors.sparse(tensor)
        inputs, outputs = ([_value_info(info) for info in message.get(side, ())] for side in ("input", "output"))
        return Graph(self._nodes(message), inputs, outputs, constants)

    def _nodes(self, message: Message) -> list[Node]:
        nodes: list[Any] = message.pop("node", [])
        # In place, so that each message is freed as its node is made.
        for index, node in enumerate(nodes):
            op = _op(node, "op_type")
            attrs = self._attributes(node["attribute"], op.startswith("ai.onnx.ml.")) if "attribute" in node else {}
            nodes[index] = Node(op, node.get("input", []), node.get("output", []), attrs, node.get("name", ""))
        return nodes

    def _attributes(self, messages: list[Message], compact: bool = False) -> dict[str, Any]:
        return {message.get("name", ""): self._attribute(message, compact) for message in messages}

    def _attribute(self, message: Message, compact: bool) -> Any:
        """Return an attribute's value. With `compact`, a long list stays as it was decoded, as for a forest."""
        if message.get("ref_attr_name"):
            return Reference(message["ref_attr_name"])
        field = schema.ATTRIBUTE_FIELDS.get(message.get("type", 0))
        if field is None:
            field = next((name for name in schema.ATTRIBUTE_FIELDS.values() if name in message), None)
            if field is None:
                return Unreadable()
        value = message[field] if field in message else _EMPTY.get(field, ())
        if field == "t":
            return self._tensors.dense(value)
        if field == "g":
            return self._graph(value)
        if field == "sparse_tensor":
            return self._tensors.sparse(value)
        if field == "tensors":
            return tuple(map(self._tensors.dense, value))
        if field == "tp":
            return _value_info({"type": value or {}})
        if field not in ("floats", "ints", "strings") or (compact and len(value) > LONG_LIST):
            return value
        self._listed += len(value)
        if self._listed > limits.FIELDS:
            raise UnsupportedError(f"the model has more than {limits.FIELDS:,} fields")
        return tuple(value)

    def _function(self, message: Message) -> Function:
        inputs, outputs = ([ValueInfo(name, None, None) for name in message.get(s, ())] for s in ("input", "output"))
        defaults = dict.fromkeys(message.get("attribute", ())) | self._attributes(message.get("attribute_proto", []))
        return Function(Graph(self._nodes(message), inputs, outputs), defaults, _opsets(message))


def _is_table(tensor: Message, graph: Message) -> bool:
    """Return whether an initializer is a large float32 matrix that a Gather of its own graph reads."""
    sizes = tensor.get("dims", ())
    if len(sizes) != 2 or tensor.get("data_type") != _FLOAT or 4 * sizes[0] * sizes[1] < LEAST_TABLE_BYTES:
        return False
    nodes = graph.get("node", ())
    return any(node.get("op_type") == "Gather" and tensor.get("name") in node.get("input", ()) for node in nodes)


def _other_format(head: bytes) -> str | None:
    """Name the format of a file that could not be decoded, by its first bytes."""
    if head[:1] == _IR_VERSION_TAG and head[2:3] == _PRODUCER_TAG:  # A producer's name may look like a signature.
        return None
    for signature, what in _SIGNATURES_AT_4.items():
        if head.startswith(signature, 4):
            return what
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((what for signature, what in _SIGNATURES if text.startswith(signature)), None)


def _op(message: Message, field: str) -> str:
    op: str = message.get(field, "")
    if message.get("domain", "") not in ("", "ai.onnx"):
        op = f"{message['domain']}.{op}"
    return f"{op}:{message['overload']}" if message.get("overload") else op


def _opsets(message: Message) -> dict[str, int]:
    """Of a domain that is imported twice, the higher version counts."""
    versions: dict[str, int] = {}
    for opset in message.get("opset_import", ()):
        domain = "" if opset.get("domain") == "ai.onnx" else opset.get("domain", "")
        versions[domain] = max(versions.get(domain, 0), opset.get("version", 0))
    return versions


def _value_info(message: Message) -> ValueInfo:
    name, kind = message.get("name", ""), message.get("type", {})
    for form in {"seq", "map", "optional"}.intersection(kind):
        element = _value_info({"name": name, "type": kind[form].get("element", {})})
        keys = [read_type(kind[form].get("key", 0))] if form == "map" else []
        dtype = container_type(form, *keys, read_type(0) if element.dtype is None else element.dtype)
        return ValueInfo(name, dtype, element.shape if form == "optional" else None)
    if "tensor" not in kind:
        return ValueInfo(name, opaque(next(iter(kind))) if kind else None, None)
    tensor = kind["tensor"]
    element_type = read_type(tensor["elem_type"]) if tensor.get("elem_type") else None
    if "shape" not in tensor:
        return ValueInfo(name, element_type, None)
    dims = tensor["shape"].get("dim", ())
    if len(dims) > limits.RANK:
        raise UnsupportedError(f'"{printable(name)}" has {len(dims):,} dimensions, and the limit is {limits.RANK}')
    sizes = (dim["value"] if dim.get("value", -1) >= 0 else dim.get("param") or None for dim in dims)
    return ValueInfo(name, element_type, tuple(sizes))
