"""The compiled half of Weebill: the stream, and one module for each family of kernels. It is not public.

All the modules are linked into the stream's library, because a library of its own would cost each about 20 kB of tables
and padding. Each is still initialised only when it is imported.
"""

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder

_STREAM = PathFinder.find_spec(f"{__name__}.stream", __path__)


class _LinkedModules:
    """Finds this package's modules in the stream's library."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.rpartition(".")[0] != __name__ or _STREAM is None or _STREAM.origin is None:
            return None
        return ModuleSpec(name, ExtensionFileLoader(name, _STREAM.origin), origin=_STREAM.origin)


# It comes first, so that no other finder searches the folder in vain.
sys.meta_path.insert(0, _LinkedModules)
