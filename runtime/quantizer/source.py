"""The float model as the quantizer takes it, and the file that it gives back."""

import os
import re
from collections.abc import Iterator
from hashlib import sha256

from ..about import __version__
from ..dtypes import type_code
from ..errors import InputError, UnsupportedError, WeebillError, blame, printable
from ..graph import Graph, Node
from ..onnx.file import ModelFile
from ..onnx.reader import ModelSource, read_model
from ..onnx.writer import model_bytes
from ..ops.contrib import Contrib
from ..passes import PORTABLE, optimize
from ..passes.canonical import normalize
from ..passes.duplicates import merge_duplicates
from ..passes.rewrite import Rewriter
from .opsets import lower

_QUANTIZED = re.compile(r"[qQ]uantize|^Q[A-Z]|Integer|NBits|Bnb4")


class FloatModel:
    """`graph` is in standard operators at `least_opset` or the model's own, with its constant parts folded."""

    def __init__(self, source: ModelSource, least_opset: int) -> None:
        file = read_model(source)
        self.path = os.fsdecode(source) if isinstance(source, str | os.PathLike) else None
        self.name = "the model" if self.path is None else printable(self.path)
        size = memoryview(source).nbytes if isinstance(source, bytes | bytearray | memoryview) else 0
        self.size = size + sum(map(os.path.getsize, file.paths))
        self.paths = file.paths
        imports = [file.opsets, *(function.opsets for function in file.functions.values())]
        opset = max(least_opset, *(part.get("", 0) for part in imports))
        if any(node.op.startswith("com.microsoft.") for node in _nodes(file)):
            opset = max(opset, Contrib.least_opset)
        try:
            _refuse_quantized(file)
            self.graph = optimize(normalize(file, target=opset), PORTABLE)
            if foreign := {node.op for inner in self.graph.walk() for node in inner.nodes if "." in node.op}:
                raise UnsupportedError(f"only standard operators can be written, not {printable(', '.join(foreign))}")
        except WeebillError as error:
            raise blame(self.name, error) from None
        self._file = file._replace(
            graph=self.graph,
            opsets={"": opset},
            functions={},
            ir_version=0,
            producer="weebill",
            producer_version=__version__,
        )

    def to_bytes(self, graph: Graph) -> bytes:
        editor = Rewriter(graph)
        _merge_codes(editor)
        merge_duplicates(editor)
        graph = editor.finish()
        opset = lower(graph, self._file.opsets[""])
        return model_bytes(self._file._replace(graph=graph, opsets={"": opset}))


def _merge_codes(graph: Rewriter) -> None:
    """Weights that nodes shared were quantized once for each."""
    first: dict[object, str] = {}
    for name, value in list(graph.constants.items()):
        if value.dtype.char == "b" and value.ndim > 1:
            twin = first.setdefault((type_code(value.dtype), value.shape, sha256(value.data).digest()), name)
            if twin != name:
                graph.redirect(name, twin)


def _nodes(file: ModelFile) -> Iterator[Node]:
    graphs = (file.graph, *(function.body for function in file.functions.values()))
    return (node for graph in graphs for inner in graph.walk() for node in inner.nodes)


def _refuse_quantized(file: ModelFile) -> None:
    for node in _nodes(file):
        if _QUANTIZED.search(node.op.rpartition(".")[2]):
            raise InputError(f"it is already quantized: it has {node}. Start from the float model")
