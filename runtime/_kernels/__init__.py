"""The compiled half of Weebill: the stream, and one module for each family of kernels. It is not public.

All the modules are linked into the stream's library, because a library of its own would cost each about 20 kB of tables
and padding. Each is still initialised only when it is imported.
"""

import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder


class _LinkedModules:
    """Finds this package's modules in the stream's library."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.rpartition(".")[0] != __name__:
            return None
        stream = PathFinder.find_spec(f"{__name__}.stream", __path__)
        if stream is None or stream.origin is None:
            return None
        return ModuleSpec(name, ExtensionFileLoader(name, stream.origin), origin=stream.origin)


sys.meta_path.append(_LinkedModules)
