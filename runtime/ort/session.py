"""ONNX Runtime's InferenceSession over a Weebill model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .. import load
from ..dtypes import type_name
from ..errors import InputError, MemoryLimitError, ModelError, UnsupportedError, WeebillError
from ..graph import Array, Graph, ValueInfo
from ..onnx.file import ModelFile
from ..onnx.reader import read_model
from ..pickles import Stamped
from .capi import onnxruntime_pybind11_state as errors
from .options import RunOptions, SessionOptions

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None

_ERRORS: dict[type[WeebillError], type[WeebillError]] = {
    InputError: errors.InvalidArgument,
    ModelError: errors.InvalidGraph,
    UnsupportedError: errors.NotImplemented,
    MemoryLimitError: errors.OutOfMemory,
}


def _translated(error: WeebillError) -> WeebillError:
    return next((theirs for ours, theirs in _ERRORS.items() if isinstance(error, ours)), errors.Fail)(str(error))


@dataclass(eq=False)
class NodeArg:
    """An input or an output. A free size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(info: ValueInfo) -> NodeArg:
    kind = "undefined" if info.dtype is None else type_name(info.dtype)
    kind = {"float32": "float", "float64": "double"}.get(kind, kind)
    return NodeArg(info.name, f"tensor({kind})", list(info.shape or ()))


class ModelMetadata:
    """`custom_metadata_map` is at hand. The other fields are seldom wanted, so they are read on first use."""

    def __init__(self, custom: Mapping[str, str], source: str | bytes) -> None:
        self.custom_metadata_map = dict(custom)
        self._source = source

    @cached_property
    def _file(self) -> ModelFile:
        return read_model(self._source)._replace(graph=Graph([], [], []), functions={})

    producer_name = property(lambda self: self._file.producer)
    graph_name = property(lambda self: self._file.graph_name)
    graph_description = property(lambda self: self._file.graph_doc)
    domain = property(lambda self: self._file.domain)
    description = property(lambda self: self._file.doc)
    version = property(lambda self: self._file.version)


class InferenceSession(Stamped):
    """A model, loaded from its path or its bytes. It can be subclassed, pickled, and called from several threads."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"expected a model's path or its bytes, got {type(path_or_bytes).__name__}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._providers = [CPU]
        _check_providers(providers, provider_options)
        try:
            self.__model = load(source, threads=max(self._sess_options.intra_op_num_threads, 0) or None)
        except ModelError as error:
            raise _load_error(source)(str(error)) from error
        except WeebillError as error:
            raise _translated(error) from error
        self.__scalars = [info.name for info in self.__model.inputs if info.shape == ()]
        self.__metadata = ModelMetadata(
            self.__model.metadata, os.path.abspath(source) if isinstance(source, str) else source
        )

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Array]:
        """Return the named outputs in that order; for None or no names, all of them."""
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the run was cancelled: `terminate` is set in its options")
        # ONNX Runtime does not check the rank of a scalar input, and apps give Silero its rate as [16000].
        for name in self.__scalars if isinstance(input_feed, dict) else ():
            value = input_feed.get(name)
            if (isinstance(value, list) and len(value) == 1) or getattr(value, "shape", ()) == (1,):
                input_feed = {**input_feed, name: input_feed[name][0]}
        try:
            results = self.__model.run(input_feed)
        except WeebillError as error:
            raise _translated(error) from error
        try:
            return [results[name] for name in output_names or [info.name for info in self.__model.outputs]]
        except KeyError as error:
            raise errors.InvalidArgument(f"the model has no output {error}; its outputs are {list(results)}") from None

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.__model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.__model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.__model._overridable.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return self.__metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _check_providers(providers, provider_options)

    def end_profiling(self) -> str:
        """No profile is written, and this is ONNX Runtime's answer when it has none."""
        return ""

    def enable_fallback(self) -> None:
        """With one provider there is nothing to fall back to."""

    disable_fallback = enable_fallback


def _check_providers(providers: Providers, options: Sequence[Mapping[str, Any]] | None) -> None:
    """As in ONNX Runtime, a provider that is not available gets a warning, and the CPU does the work."""
    names = [providers] if isinstance(providers, str) else [p if isinstance(p, str) else p[0] for p in providers or ()]
    if names and options and len(options) != len(names):
        raise errors.InvalidArgument(f"there are {len(names)} providers, but {len(options)} provider_options")
    for name in names:
        if name != CPU:
            warnings.warn(f"the provider {name!r} is not available: Weebill runs on the CPU", stacklevel=3)


def _load_error(source: str | bytes) -> type[WeebillError]:
    """The class that ONNX Runtime raises for a model that is at fault."""
    if isinstance(source, str) and not os.path.exists(source):
        return errors.NoSuchFile
    try:
        read_model(source)
    except WeebillError:
        return errors.InvalidProtobuf
    return errors.InvalidGraph
