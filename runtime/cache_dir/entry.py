"""One model in a cache folder, for one build of Weebill, one instruction set and one set of options."""

import mmap
import os
import sys
import zlib
from _thread import allocate_lock
from collections.abc import Mapping
from pickle import UnpicklingError
from typing import Any, cast

from .._kernels.stream import ISAS, current_isa
from .._source import DIGEST
from ..about import __version__
from ..errors import InputError, ModelError, ignoring, pass_on
from ..graph import Graph
from ..ops import CUSTOM
from ..records import NamedTuple
from ..steps.weights import WeightStore
from .contents import DIGEST_BYTES, Contents, SealedGraph, read_contents
from .folder import Folder, open_regular, signature

DAMAGE = (
    OSError,
    EOFError,
    UnpicklingError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ImportError,
    ModelError,
)
"""Reading an entry raises these if it is missing, or is not what Weebill wrote."""


class Saved(NamedTuple):
    """An optimised graph, and its weights, which stay in the file."""

    graph: Graph
    weights: WeightStore


class FolderEntry:
    """An entry is named after its model's contents, so a copy finds it too. Raises OSError if those are unreadable."""

    def __init__(self, folder: Folder, source: Any, options: tuple[Any, ...]) -> None:
        self.folder = folder
        self.problem: str | None = None
        """If the entry could not be written, this says why."""
        self._path = os.fsdecode(source) if isinstance(source, str | os.PathLike) else None
        self._beside = getattr(source, "folder", None) if self._path is None else os.path.dirname(self._path)
        if self._path is None:
            from hashlib import sha256

            digest, self._signature = sha256(source).hexdigest(), ""
        else:
            digest, self._signature = folder.digest_of(self._path)
        build = __version__, DIGEST, ISAS, current_isa().name, sys.byteorder, sys.maxsize, sorted(CUSTOM)
        self._key = ascii((digest, build, options))
        self._stem = f"{digest[:24]}-{zlib.crc32(self._key.encode()):08x}"
        self._facts: dict[str, Any] = {}
        self._writing = allocate_lock()

    def read(self) -> Saved | None:
        """Return the saved model, if there is an entry for it that is whole and current."""
        with ignoring(*DAMAGE):
            # Any entry of this ONNX file tells which files of external data it has, and their digests give the name.
            for name in self.folder.entries(self._stem):
                if (contents := self._open(name)) is None:
                    continue
                data = {location: self._data(location)[0] for location in contents[0]["data"]}
                if name != self._name(data):
                    contents = self._open(self._name(data))
                if contents is None or contents[0]["data"] != data:
                    return None
                self._facts, held = contents
                self.folder.note_use(self._name(data))
                return Saved(self._facts["graph"], WeightStore(held))
        return None

    def _open(self, name: str) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """Return an entry's facts and weights, if it is whole and was made with this key."""
        with ignoring(*DAMAGE), open_regular(self.folder / f"{name}.entry") as file:
            digest = self.folder.digest(file, name, DIGEST_BYTES)
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if memory[-DIGEST_BYTES:].hex() == digest:
                facts, held = read_contents(memory)
                return (facts, held) if facts["key"] == self._key else None
        return None

    def _name(self, data: Mapping[str, str]) -> str:
        """Return the entry's name. `data` holds the digest of each file of external data."""
        return f"{self._stem}-{zlib.crc32(ascii(sorted(data.items())).encode()):08x}" if data else self._stem

    def _data(self, location: str) -> tuple[str, str]:
        from ..onnx.source import resolve

        return self.folder.digest_of(resolve(location, self._beside, self._path))

    def start(self, graph: Graph, data: Mapping[str, os.stat_result]) -> None:
        """Take over the graph that was just made from the model, and from external `data` as it was then."""
        self.problem = "the model changed while it was being loaded"
        with ignoring(OSError, ModelError):
            digests = {location: self._data(location) for location in data}
            unchanged = all(digests[location][1] == signature(status) for location, status in data.items())
            if unchanged and (self._path is None or signature(os.stat(self._path)) == self._signature):
                graph.constants = {}
                if graph.unfused is not None:  # Only pickling reads it.
                    graph.unfused = cast(Graph, SealedGraph.of(graph.unfused))
                found = {location: digest for location, (digest, _) in digests.items()}
                model = os.path.abspath(self._path) if self._path else ""
                self._facts = {"key": self._key, "model": model, "data": found, "graph": graph}
                self.problem = None

    def save(self, weights: WeightStore) -> None:
        """Write the entry with the weights prepacked so far. After a failure, the model goes on without it."""
        if self._writing.acquire(blocking=False):
            try:
                weights.unsaved = False
                if self.problem is None:
                    self.folder.write(self._name(self._facts["data"]), Contents([self._facts, weights.held()]))
            except (InputError, MemoryError, TypeError, ValueError) as error:
                pass_on(error)
                self.problem = str(error) or "out of memory"
            finally:
                self._writing.release()


def model_of(path: str) -> str | None:
    """Return the path of an entry's model: "" for bytes, and None if the entry is damaged."""
    with ignoring(*DAMAGE, OverflowError, MemoryError), open_regular(path) as file:  # Its digest is not checked.
        return str(read_contents(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[0]["model"])
    return None
