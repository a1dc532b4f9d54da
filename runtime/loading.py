"""`load`: from an ONNX file, or from its entry in a cache folder, to a model."""

import os
from collections.abc import Sequence
from operator import index
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import InputError, MemoryLimitError, ignoring, pass_on
from .model import Model, Settings, engine_of
from .steps.budget import Budget
from .system.huge_pages import Slabs
from .system.threads import thread_count

if TYPE_CHECKING:
    from .cache_dir.entry import FolderEntry

PRECISIONS = ("float32", "float16", "int8")


def load(
    path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    threads: int | None = None,
    memory_limit: int | None = None,
    cache_bytes: int | None = None,
    outputs: Sequence[str] | None = None,
    precision: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Model:
    """Read and optimise an ONNX model.

    `threads` defaults to the cores that the process may use. `memory_limit` bounds weights, arena, cache and outputs,
    in bytes, and defaults to $WEEBILL_MEMORY_LIMIT. `cache_bytes` bounds the cache alone.
    `outputs` names the tensors to return, inner ones included.
    `precision` may be "float16", for CPUs that compute in it, or "int8", which quantizes the large matrices as they are
    read. It defaults to $WEEBILL_PRECISION, or else "float32".
    `cache_dir` is a folder that keeps the model ready for later loads. It defaults to $WEEBILL_CACHE_DIR; "" is none.
    """
    settings = Settings(
        None if threads is None else thread_count(threads),
        _default_memory_limit() if memory_limit is None else _byte_count("memory_limit", memory_limit),
        None if cache_bytes is None else _byte_count("cache_bytes", cache_bytes),
        _precision(precision),
    )
    try:
        entry = _entry(_folder(cache_dir), path_or_bytes, settings, outputs)
        if entry is not None and (found := entry.read()) is not None:
            return Model(found.graph, settings, found.weights, entry)
        return _read(path_or_bytes, settings, outputs, entry)
    except MemoryLimitError:
        raise
    except MemoryError as error:
        pass_on(error)
        raise MemoryLimitError(f"out of memory while loading. {error}".rstrip()) from error


def _entry(folder: str, source: Any, settings: Settings, outputs: Any) -> "FolderEntry | None":
    """Return the model's entry, or None without a folder. A faulty source or output is left for the reader to name."""
    if folder and (outputs is None or isinstance(outputs, list | tuple)):
        from .cache_dir.entry import FolderEntry
        from .cache_dir.folder import Folder

        opened = Folder(folder)
        with ignoring(OSError, TypeError, ValueError, BufferError):
            return FolderEntry(opened, source, (settings.memory_limit, settings.precision, outputs and [*outputs]))
    return None


def _read(source: Any, settings: Settings, outputs: Sequence[str] | None, entry: "FolderEntry | None") -> Model:
    # A model from a cache folder needs none of these.
    from .onnx.reader import read_model
    from .passes import optimize
    from .passes.canonical import normalize

    budget = Budget(settings.memory_limit)
    with budget:
        quantizes = settings.precision == "int8"
        file = read_model(source, settings.memory_limit, bit_packed=outputs is None, unread=quantizes, tables=True)
        graph, external = normalize(file, outputs), file.external
        graph.precision = settings.precision
        del file
        slabs = Slabs(sum([value.nbytes for value in graph.constants.values()]), settings.memory_limit)
        if quantizes:
            from .passes.blockwise import quantize_at_load

            quantize_at_load(graph, slabs)
        elif not all(isinstance(value, np.ndarray) for value in graph.constants.values()):
            from .passes.tables import read_tables

            read_tables(graph)
        if graph.overridable:
            from .passes.overrides import optimize_with_defaults

            graph = optimize_with_defaults(graph)
        else:
            graph = optimize(graph, slabs=slabs)
    model = Model(graph, settings, entry=entry)
    engine_of(model).loading_bytes = budget.peak
    if entry is not None:
        entry.start(graph, external)
        entry.save(engine_of(model).weights)
    return model


def _folder(given: Any) -> str:
    if given is None:
        return os.environ.get("WEEBILL_CACHE_DIR", "")
    if not isinstance(given, str | os.PathLike) or "\0" in os.fsdecode(given):
        raise InputError(f"cache_dir must be the path of a folder, but is {given!r:.40}")
    return os.fsdecode(given)


def _precision(given: str | None) -> str:
    name = "WEEBILL_PRECISION" if given is None else "precision"
    value = (os.environ.get(name) or "float32") if given is None else given
    if not isinstance(value, str) or value not in PRECISIONS:
        raise InputError(f'{name} must be "float32", "float16" or "int8", but is {value!r:.40}')
    return value


def _default_memory_limit() -> int | None:
    text = os.environ.get("WEEBILL_MEMORY_LIMIT")
    if not text:
        return None
    if (count := parse_bytes(text)) is None:
        raise InputError(f"WEEBILL_MEMORY_LIMIT must be bytes, such as 200M or 1GiB, but is {text!r:.40}")
    return count


def parse_bytes(text: str) -> int | None:
    """Return the bytes that a text such as "200M" or "1GiB" stands for, or None if it is no such text."""
    import re

    match = re.fullmatch(r"(\d{1,30}(?:\.\d+)?) ?([kmg]?)(i?)b?", text.lower())
    if match is None:
        return None
    number, prefix, is_binary = match.groups()
    power = {"": 0, "k": 1, "m": 2, "g": 3}[prefix]
    return int(float(number) * (1024 if is_binary else 1000) ** power)


def _byte_count(name: str, value: Any) -> int:
    count = -1
    with ignoring(TypeError):
        count = int(value) if isinstance(value, float) and value.is_integer() else index(value)
    if count < 0 or isinstance(value, bool):
        raise InputError(f"{name} must be a number of bytes, 0 or more, but is {value!r}")
    return count
