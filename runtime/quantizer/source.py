"""The float model as the quantizer takes it, and the file that it gives back."""

import os
import re
from collections.abc import Iterator
from hashlib import sha256

from ..about import __version__
from ..dtypes import type_code
from ..errors import InputError, WeebillError, blame, printable
from ..graph import Graph, Node
from ..onnx.file import ModelFile
from ..onnx.reader import ModelSource, read_model
from ..onnx.writer import model_bytes
from ..ops.contrib import Contrib
from ..passes import PORTABLE, run_passes
from ..passes.blockwise import expose_matrices
from ..passes.canonical import normalize
from ..passes.duplicates import merge_duplicates
from ..passes.identity import remove_identities
from ..passes.rewrite import Rewriter
from ..pickles.version3 import standard_form
from .opsets import lower

_QUANTIZED = re.compile(r"[qQ]uantize|^Q[A-Z]|Integer|NBits|Bnb4")
_LEAST_OPSETS = {"ai.onnx.ml": 2}
"""A classifier's string labels are written as a LabelEncoder of this opset."""


class FloatModel:
    """A model that is to be quantized. Its `graph` is simplified, and follows `least_opset` or the model's own.

    With `unread`, its large matrices stay in the file, and the graph cannot run until they have been replaced.
    """

    def __init__(self, source: ModelSource, least_opset: int, unread: bool = False) -> None:
        file = read_model(source, unread=unread)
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
            editor = Rewriter(normalize(file, target=opset))
            editor.graph.overridable = ()
            expose_matrices(editor)
            self.graph = run_passes(editor, PORTABLE)
        except WeebillError as error:
            raise blame(self.name, error) from None
        self._file = file._replace(
            graph=self.graph,
            opsets={domain: max(part.get(domain, 0) for part in imports) for part in imports for domain in part}
            | {"": opset},
            functions={},
            ir_version=0,
            producer="weebill",
            producer_version=__version__,
        )

    def to_bytes(self, graph: Graph) -> bytes:
        """Return the file of a quantized copy of `graph`. That copy is used up."""
        editor = Rewriter(graph)
        remove_identities(editor)
        _merge_quantized_weights(editor)
        merge_duplicates(editor)
        graph = editor.finish()
        opset = lower(graph, self._file.opsets[""])
        used = standard_form(graph).opsets
        opsets = {domain: max(self._file.opsets.get(domain, 1), _LEAST_OPSETS.get(domain, 1)) for domain in used}
        return model_bytes(self._file._replace(graph=graph, opsets=opsets | {"": opset}))


def _merge_quantized_weights(graph: Rewriter) -> None:
    """Store equal quantized weights once: weights that nodes shared were quantized for each of them."""
    first: dict[object, str] = {}
    for name, value in list(graph.constants.items()):
        if value.dtype.char == "b" and value.ndim > 1:
            earlier = first.setdefault((type_code(value.dtype), value.shape, sha256(value.data).digest()), name)
            if earlier != name:
                graph.redirect(name, earlier)


def _nodes(file: ModelFile) -> Iterator[Node]:
    graphs = (file.graph, *(function.body for function in file.functions.values()))
    return (node for graph in graphs for inner in graph.walk() for node in inner.nodes)


def _refuse_quantized(file: ModelFile) -> None:
    for node in _nodes(file):
        if _QUANTIZED.search(node.op.rpartition(".")[2]):
            raise InputError(f"it is already quantized: it has {node}. Start from the float model")
