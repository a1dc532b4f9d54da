"""The errors that Weebill raises."""

import sys
from collections.abc import Iterable
from types import FrameType


class WeebillError(Exception):
    """Base of every error that a model, a feed or an argument causes."""

    culprit: str | None = None
    """What `blame` has put at the start of the message."""


class ModelError(WeebillError):
    """The model file is missing, damaged or not ONNX."""


class UnsupportedError(WeebillError):
    """The model is valid, but uses something that Weebill does not implement."""


class InputError(WeebillError, ValueError):
    """An input or an argument is wrong."""


class MemoryLimitError(WeebillError, MemoryError):
    """The work needs more memory than `memory_limit` allows, or than the system gives."""


def pass_on(error: BaseException) -> None:
    """Raise `error` again if it is the caller's own. Any `except` that would change or swallow it calls this first.

    A signal handler can raise any class at any point, so the traceback tells: it has come through the handler. What
    another thread injects has no such frame, and is told by a class that neither Weebill nor its libraries raise.
    """
    foreign, trace = [], error.__traceback__
    while trace is not None:
        frame = trace.tb_frame
        compiled = frame.f_code.co_filename.endswith((".pyx", ".pxi", ".pxd"))  # its frame names no module
        if not compiled and _is_foreign(frame.f_globals.get("__name__")):
            foreign.append(frame)
        trace = trace.tb_next
    injected = _is_foreign(type(error).__module__) or (type(error) is TimeoutError and error.errno is None)
    if any(map(_is_handler, foreign)) if foreign else injected:
        raise error


def _is_foreign(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package not in ("weebill", "numpy") and package not in sys.stdlib_module_names


def _is_handler(frame: FrameType) -> bool:
    """Whether it is installed for a signal, or has been handed the frame that it interrupted."""
    import signal

    installed = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    values = list(frame.f_locals.values())
    values += [item for value in values if type(value) is tuple for item in value[:3]]
    return frame.f_code in installed or any(type(value) is FrameType for value in values)


class ignoring:
    """Like `contextlib.suppress`, but for the caller's own errors."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, self._kinds):
            pass_on(error)
        return isinstance(error, self._kinds)


def blame(culprit: object, error: Exception, default: type[WeebillError] = InputError) -> WeebillError:
    """Return `error` as a WeebillError whose message starts with `culprit`, usually a node."""
    pass_on(error)
    if isinstance(error, WeebillError):
        kind, text = type(error), str(error)
    elif isinstance(error, MemoryError):
        kind, text = MemoryLimitError, f"out of memory. {error}".rstrip()
    elif isinstance(error, OverflowError) and "ssize_t" in str(error):
        kind, text = MemoryLimitError, "a size or a stride is more than this system can address"
    else:
        kind, text = default, printable(str(error), 400) or type(error).__name__
    blamed = kind(f"{culprit}: {text}")
    blamed.culprit = str(culprit)
    return blamed


def printable(text: str, limit: int = 200) -> str:
    """Shorten and escape text that came from a model, so that it is safe on a terminal."""
    if len(text) > limit:
        text = text[:limit] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show_shape(shape: Iterable[int | str | None]) -> str:
    """Format a shape as messages give it: 1x3x640x640, or with names, batch x 3."""
    sizes = list(shape)
    between = " x " if any(isinstance(size, str) for size in sizes) else "x"
    return between.join("?" if size is None else printable(str(size)) for size in sizes) or "scalar"
