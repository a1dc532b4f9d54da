"""The errors that Weebill raises."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any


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


class CancelledError(WeebillError):
    """The run was ended by its `timeout`, or by `Model.cancel`."""


def pass_on(error: BaseException) -> None:
    """Raise `error` again if it is a deadline of the caller's, from a signal handler. Call this in `except OSError`.

    `TimeoutError` is a subclass of `OSError`, but one that the system has raised carries an error number.
    """
    if isinstance(error, TimeoutError) and error.errno is None:
        raise error


class ignoring(suppress):
    """Like `contextlib.suppress`, but a deadline of the caller's gets through: see `pass_on`."""

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        if error is not None:
            pass_on(error)
        return super().__exit__(kind, error, traceback)


def blame(culprit: object, error: WeebillError | MemoryError) -> WeebillError:
    """Return an error of the same kind whose message starts with `culprit`, usually a node."""
    if not isinstance(error, WeebillError):
        error = MemoryLimitError(f"out of memory. {error}".rstrip())
    blamed = type(error)(f"{culprit}: {error}")
    blamed.culprit = str(culprit)
    return blamed


class blaming:
    """Names `culprit`, usually a node, in any error that leaves the `with` block.

    Bad input raises a `WeebillError` or exhausts memory, and gets the name at the start of its message. Any other
    error is a bug, or comes from the caller's own code. It goes on as itself, with the name in a note.

    Code that runs for every node enters the block only once it has failed: `except Exception: with blaming(x): raise`.
    """

    def __init__(self, culprit: object) -> None:
        self._culprit = culprit

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, WeebillError | MemoryError):
            raise blame(self._culprit, error) from error
        # Kernels take their geometry as C integers, and that conversion is the check of its range.
        if isinstance(error, OverflowError) and "ssize_t" in str(error):
            too_large = MemoryLimitError("a size or a stride is more than this system can address")
            raise blame(self._culprit, too_large) from error
        if isinstance(error, Exception):
            error.add_note(f"Weebill was working on {self._culprit}.")


def printable(text: str, limit: int = 200) -> str:
    """Shorten and escape text that came from a model, so that it is safe on a terminal."""
    if len(text) > limit:
        text = text[:limit] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def show_shape(shape: Iterable[int | str | None]) -> str:
    """Format a shape as messages give it: 1x3x640x640, or with names, batch x 3. It is cut off after 64 axes."""
    sizes = list(shape)
    if len(sizes) > 64:
        sizes[64:] = ["..."]
    between = " x " if any(isinstance(size, str) for size in sizes) else "x"
    return between.join("?" if size is None else printable(str(size)) for size in sizes) or "scalar"
