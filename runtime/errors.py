"""The errors that Weebill raises."""

from collections.abc import Iterable


class WeebillError(Exception):
    """Base of every error that a model, a feed or an argument causes."""


class ModelError(WeebillError):
    """The model file is missing, damaged or not ONNX."""


class UnsupportedError(WeebillError):
    """The model is valid, but uses something that Weebill does not implement."""


class InputError(WeebillError, ValueError):
    """An input or an argument is wrong."""


class MemoryLimitError(WeebillError, MemoryError):
    """The work needs more memory than `memory_limit` allows, or than the system gives."""


def blame(culprit: object, error: Exception, default: type[WeebillError] = InputError) -> WeebillError:
    """Return `error` as a WeebillError whose message starts with `culprit`, usually a node."""
    if isinstance(error, WeebillError):
        return type(error)(f"{culprit}: {error}")
    if isinstance(error, MemoryError):
        return MemoryLimitError(f"{culprit}: out of memory. {error}".rstrip())
    if isinstance(error, OverflowError) and "ssize_t" in str(error):
        return MemoryLimitError(f"{culprit}: a size or a stride is more than this system can address")
    return default(f"{culprit}: {printable(str(error), 400) or type(error).__name__}")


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
