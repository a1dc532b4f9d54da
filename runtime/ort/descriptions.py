"""What a session tells about its model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import WeebillError, ignoring
from ..graph import ValueInfo
from ..model import Model, engine_of
from ..onnx.reader import ModelSource, read_header
from .values import type_string


@dataclass(eq=False)
class NodeArg:
    """An input or an output. A free size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def node_arg(info: ValueInfo, sizes: Mapping[str, int]) -> NodeArg:
    """Describe an input or an output. `sizes` gives values to some of its free sizes."""
    shape = [sizes.get(size, size) if isinstance(size, str) else size for size in info.shape or ()]
    return NodeArg(info.name, type_string(info.dtype), shape)


def output_args(model: Model, sizes: Mapping[str, int]) -> list[NodeArg]:
    """Describe the outputs. Where the inputs have fixed shapes, planning tells those of the outputs."""
    shapes: dict[str, Any] = {
        info.name: tuple(node_arg(info, sizes).shape) for info in model.inputs if _is_fixed(info, sizes)
    }
    planned: dict[str, Any] = {}
    if len(shapes) == len(model.inputs) and not all(_is_fixed(info, {}) for info in model.outputs):
        with ignoring(WeebillError):
            planned = engine_of(model).output_shapes(shapes)
    return [
        node_arg(info if _holds_objects(info) else info._replace(shape=planned.get(info.name, info.shape)), sizes)
        for info in model.outputs
    ]


def _holds_objects(info: ValueInfo) -> bool:
    return info.dtype is not None and info.dtype.hasobject


def _is_fixed(info: ValueInfo, sizes: Mapping[str, int]) -> bool:
    return (
        not _holds_objects(info)
        and info.shape is not None
        and all(size in sizes or (type(size) is int and size >= 0) for size in info.shape)
    )


class ModelMetadata:
    def __init__(self, custom: Mapping[str, str], source: ModelSource) -> None:
        self.custom_metadata_map = dict(custom)
        self._fill(read_header(source))

    def _fill(self, header: Mapping[str, Any]) -> None:
        self.producer_name: str = header.get("producer_name", "")
        self.domain: str = header.get("domain", "")
        self.description: str = header.get("doc_string", "")
        self.version: int = header.get("model_version", 0)
        self.graph_name: str = header.get("graph", {}).get("name", "")
        self.graph_description: str = header.get("graph", {}).get("doc_string", "")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of version 1 has the model's source, and what it had read from there, in place of the fields."""
        source, file = state.pop("_source", None), state.pop("_file", None)
        self._fill({})
        if file is not None:
            graph = {"name": file.graph_name, "doc_string": file.graph_doc}
            self._fill(
                {
                    "producer_name": file.producer,
                    "doc_string": file.doc,
                    "model_version": file.version,
                    "domain": file.domain,
                    "graph": graph,
                }
            )
        elif source is not None:
            with ignoring(WeebillError):
                self._fill(read_header(source))
        vars(self).update(state)
