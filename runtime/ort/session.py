"""ONNX Runtime's InferenceSession over a Weebill model."""

import os
import sys
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

from .. import load
from ..engine.core import Engine
from ..errors import ModelError, WeebillError
from ..graph import Array
from ..model import engine_of
from ..onnx.reader import read_model
from ..onnx.source import BytesInFolder
from ..pickles import Stamped
from . import errors
from .binding import IOBinding
from .clones import LEAST_STREAMS, Clones
from .descriptions import ModelMetadata, NodeArg, node_arg, output_args
from .left_out import Partial
from .options import RunOptions, SessionOptions
from .process import CPU
from .values import OrtValue

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None
Names = Sequence[str] | None

EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"


class InferenceSession(Stamped, Partial):
    """A model, loaded from its path or its bytes. It can be subclassed, pickled, and called from several threads."""

    _enable_fallback = True
    _fallback_providers = (CPU,)
    _profiling_start_time_ns = 0
    _read_config_from_model = False
    __sizes: dict[str, int] = {}
    __outputs: list[NodeArg] | None = None

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"expected a model's path or its bytes, got {type(path_or_bytes).__name__}")
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._sess_options = options = sess_options or SessionOptions()
        self._providers = [CPU]
        _warn_of_others(providers)
        if options.enable_profiling:
            warnings.warn("Weebill's stand-in writes no profile: use `weebill profile --trace`", stacklevel=2)
        if isinstance(source, bytes) and EXTERNAL_FOLDER in options._entries:
            source = BytesInFolder(source)
            source.folder = os.fsdecode(options._entries[EXTERNAL_FOLDER])
        try:
            self.__model = load(source, threads=max(options.intra_op_num_threads, 0) or None)
            self.__metadata = ModelMetadata(self.__model.metadata, source)
            if options.optimized_model_filepath:
                _save(source, options.optimized_model_filepath)
        except ModelError as error:
            raise _load_error(source)(str(error)) from error
        except WeebillError as error:
            raise errors.translated(error) from error
        self.__scalars = [info.name for info in self.__model.inputs if info.shape == ()]
        self.__clones = Clones(engine_of(self.__model))
        self.__sizes = dict(options._free_sizes)
        self.__outputs = None

    @cached_property
    def __clones(self) -> Clones:
        return Clones(engine_of(self.__model))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if not isinstance(value, Clones)}

    def run(
        self, output_names: Names, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Return the named outputs in that order; for None or no names, all of them."""
        if isinstance(input_feed, dict) and OrtValue in map(type, input_feed.values()):
            input_feed = {name: x._value if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        results = self.__run(input_feed, run_options)
        if not output_names:
            return results
        positions = self.__clones.first.output_positions
        try:
            return [results[positions[name]] for name in output_names]
        except KeyError as error:
            raise errors.InvalidArgument(f"the model has no output {error}; its outputs are {[*positions]}") from None

    __run_named = run  # a subclass may override `run`

    def __run(
        self,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Mapping[str, Array] | None = None,
        optional: Collection[str] = (),
        shared: Mapping[str, str] | None = None,
    ) -> list[Any]:
        """Return all the outputs. `out` and `optional` are as in `Engine.run`, and `shared` as in `run_in_place`."""
        # ONNX Runtime does not check the rank of a scalar input, and apps give Silero its rate as [16000].
        for name in self.__scalars:
            value = feed.get(name) if isinstance(feed, dict) else None
            if (isinstance(value, list) and len(value) == 1) or getattr(value, "shape", ()) == (1,):
                feed = {**feed, name: feed[name][0]}
        cancellation = None if options is None else options._cancellation
        try:
            if shared and out:
                from ..engine.variants import run_in_place

                return self.__clones.run(partial(run_in_place, shared), feed, out, cancellation, optional)
            return self.__clones.run(Engine.run, feed, out, cancellation, optional)
        except WeebillError as error:
            raise errors.translated(error) from error

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Mapping[str, OrtValue], run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return [*map(OrtValue, self.__run_named(output_names, dict(input_dict_ort_values), run_options))]

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Return at once. Another thread calls `callback(outputs, user_data, error)`, where the error is "" if none."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.__run_named(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error) or type(error).__name__
            try:
                callback(results, user_data, message)
            except Exception as error:
                sys.excepthook(type(error), error, error.__traceback__)

        _workers(os.getpid()).submit(work)

    def _output_positions(self) -> dict[str, int]:
        return self.__clones.first.output_positions

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._outputs:
            raise errors.BindingError("no output is bound")
        shared = iobinding._shared
        if shared is None:
            shared = iobinding._find_shared_buffers(self.__clones.first)
        try:
            results = self.__run(iobinding._inputs, run_options, iobinding._buffers, iobinding._unplaced, shared)
        except (errors.InvalidArgument, errors.Fail) as error:
            raise errors.BindingError(str(error)) from error
        if iobinding._unplaced:
            iobinding._keep(results)

    create_ortvalue_from_shape_and_type = staticmethod(OrtValue.ortvalue_from_shape_and_type)

    def get_inputs(self) -> list[NodeArg]:
        return [node_arg(info, self.__sizes) for info in self.__model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        if self.__outputs is None:
            self.__outputs = output_args(self.__model, self.__sizes)
        return [NodeArg(arg.name, arg.type, [*arg.shape]) for arg in self.__outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [node_arg(info, {}) for info in engine_of(self.__model).overridable.values()]

    def get_modelmeta(self) -> ModelMetadata:
        return self.__metadata

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        if providers and provider_options and len(provider_options) != len(providers):
            raise errors.InvalidArgument(f"there are {len(providers)} providers, but {len(provider_options)} options")
        _warn_of_others(providers)

    def get_profiling_start_time_ns(self) -> int:
        return 0

    def end_profiling(self) -> str:
        """No profile is written, and this is ONNX Runtime's answer when it has none."""
        return ""

    def enable_fallback(self) -> None:
        """With one provider there is nothing to fall back to."""

    disable_fallback = enable_fallback

    # Private in ONNX Runtime, but apps read them. As there, a subclass may set them.
    _inputs_meta = cached_property(get_inputs)
    _outputs_meta = cached_property(get_outputs)
    _overridable_initializers = cached_property(get_overridable_initializers)
    _model_meta = cached_property(get_modelmeta)
    _provider_options = cached_property(get_provider_options)
    _sess_options_initial = cached_property(get_session_options)


Session = InferenceSession


@cache
def _workers(process: int) -> Any:
    """Return the threads of `run_async`. A forked process has none of its parent's, and so gets its own."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(LEAST_STREAMS, "weebill")


def _warn_of_others(providers: Providers) -> None:
    """As in ONNX Runtime, a provider that is not available gets a warning, and the CPU does the work."""
    for provider in providers if isinstance(providers, list | tuple) else [providers or CPU]:
        name = provider[0] if isinstance(provider, list | tuple) and provider else provider
        if name != CPU:
            warnings.warn(f"the provider {name!r} is not available: Weebill runs on the CPU", stacklevel=3)


def _save(source: str | bytes, path: str) -> None:
    """Weebill's optimised forms are its own, so it saves the model as it came, in one file."""
    from pathlib import Path

    from ..onnx.writer import model_bytes
    from ..system.atomic import replacing

    if os.fspath(path).endswith(".ort"):
        raise errors.NotImplemented("optimized_model_filepath must name an ONNX file: Weebill writes no .ort files")
    file = read_model(source)
    own_files = 1 if isinstance(source, str) else 0
    if len(file.paths) > own_files:
        data = model_bytes(file)
    else:
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
    with replacing(path) as output:
        output.write(data)


def _load_error(source: str | bytes) -> type[WeebillError]:
    """Return the class that ONNX Runtime raises for a model that is at fault."""
    if isinstance(source, str) and not os.path.exists(source):
        return errors.NoSuchFile
    try:
        read_model(source)
    except WeebillError:
        return errors.UnreadableModel
    return errors.FaultyModel
