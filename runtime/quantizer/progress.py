"""Tells the caller how far each stage of a quantization has come."""

from collections.abc import Callable, Collection, Iterator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
ProgressCallback: TypeAlias = Callable[[str, int, int | None], None]
"""The callback takes a stage's name, the steps that are done, and the number of all of them where that is known."""


class Progress:
    def __init__(self, callback: ProgressCallback | None = None) -> None:
        self._callback = callback

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        if self._callback is not None:
            self._callback(stage, done, total)

    def track(self, stage: str, items: Collection[T]) -> Iterator[T]:
        """Yield the items, and report each as a step once the caller is done with it."""
        for index, item in enumerate(items):
            yield item
            self(stage, index + 1, len(items))
