"""The formats of pickles.

Format 3 holds a model as an ONNX file, simplified but not fused, so a change of the runtime's own forms needs no new
format. Formats 1 and 2 held the fused graph, and are migrated to format 3.
"""

from typing import Any

from ..errors import UnsupportedError

VERSION = 3
"""New pickles have this format. Those of format 1 carry no version stamp."""


def readable(version: int) -> int:
    if version > VERSION:
        raise UnsupportedError(f"the pickle has format {version}, but this release of Weebill reads up to {VERSION}")
    return version


class Stamp:
    """Unpickles as the version. Put first, it refuses a later format before any unknown class in it is looked for."""

    def __reduce__(self) -> tuple[Any, ...]:
        return readable, (VERSION,)


class Stamped:
    """An object that is pickled as its attributes, after a stamp."""

    def __getstate__(self) -> dict[str, Any]:
        return {"__version__": Stamp(), **self.__dict__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__dict__.pop("__version__", None)
