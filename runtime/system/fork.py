"""Makes a fork safe while another thread is importing a module on need, as a first load or run does.

Python does not reset a module's import lock in the child, which would wait for ever for a thread that it lacks. So a
fork first lets such imports finish. If one does not, the child forgets it, and imports that module from the start.
"""

import sys
import time
from _thread import get_ident
from importlib import _bootstrap

from .platform import at_fork

PATIENCE_SECONDS = 2.0
"""The import may itself be waiting for the thread that forks."""

_locks = vars(_bootstrap)["_module_locks"]  # there is no public way to ask who is importing what


def _imports_of_other_threads() -> list[str]:
    """Return the modules that other threads are importing, among those that Weebill could need."""
    names = []
    for name, reference in list(_locks.items()):
        package, lock = name.partition(".")[0], reference()
        is_ours = package in ("weebill", "numpy") or package in sys.stdlib_module_names
        if is_ours and lock is not None and lock.owner not in (None, get_ident()):
            names.append(name)
    return names


def _await_imports() -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _imports_of_other_threads() and time.monotonic() < deadline:
        time.sleep(0.001)


def _forget_imports() -> None:
    for name in _imports_of_other_threads():
        del _locks[name]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


at_fork(before=_await_imports, after_in_child=_forget_imports)
