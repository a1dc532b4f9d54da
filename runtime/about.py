"""What this installation is, and how it runs here."""

from typing import Any

from ._kernels.stream import ISAS, OPENMP, current_isa
from .system.threads import default_threads

__version__ = "0.1.0"


def info() -> dict[str, Any]:
    """Return the version, the instruction set in use and those available, the default threads and why, and OpenMP."""
    threads, reason = default_threads()
    return {
        "version": __version__,
        "isa": current_isa().name,
        "isas": list(ISAS),
        "threads": threads,
        "threads_reason": reason,
        "openmp": bool(OPENMP),
    }
